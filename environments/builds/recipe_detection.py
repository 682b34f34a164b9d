"""What a tree needs installed for its tests to run, read without running any of it."""

import ast
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatch
from pathlib import Path

from packaging.utils import canonicalize_name

from swe_flywheel.environments.analysis.syntax import nodes
from swe_flywheel.environments.files.config_files import dig, option_words, read_ini, read_toml
from swe_flywheel.environments.files.trees import Tree, content, subtree, tree_digest
from swe_flywheel.environments.guest.build.python import FOR_TESTS, UNWANTED
from swe_flywheel.environments.records import ResolvedRecipe, Runner
from swe_flywheel.environments.requirements.declared import parsed, requirement_lists, tox_environment
from swe_flywheel.environments.requirements.known_packages import WELL_KNOWN, package_of
from swe_flywheel.environments.requirements.package_names import barred_names, declared_names, own_name
from swe_flywheel.environments.roles import path_kinds as layout
from swe_flywheel.environments.roles.code_roles import code_roles
from swe_flywheel.environments.runners.node import (
    RESULTS,
    manifest,
    node_command,
    node_packages,
    node_runner,
    script_tests,
)
from swe_flywheel.environments.runners.project_command import OwnCommand, own_command
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.settings.schema import Recipe
from swe_flywheel.infra.text import read_user_text

# A missing plugin is no missing module, so its use is looked for beforehand.
_PLUGIN_SIGNS = {
    "pytest-mock": rb"[(, ]mocker[,):]",
    "pytest-asyncio": rb"mark\.asyncio",
    "pytest-benchmark": rb"def test\w*\((.*, )?benchmark[,):]",
    "pytest-django": rb"mark\.django_db",
    "pytest-xdist": rb"def pytest_(configure_node|xdist_|testnode)|def \w+\((.*, )?worker_id[,):]",
    "pytest-httpbin": rb"def test\w*\((.*, )?httpbin[,):]",
}
_PLUGIN_OPTIONS = {"--asyncio-mode": "pytest-asyncio", "--ds": "pytest-django", "--doctest-plus": "pytest-doctestplus"}
_DESCRIPTIVE = re.compile(r"version|classifiers|.*description.*|.*url.*|author.*|maintainer.*|keywords|licen.*", re.I)
_MANIFESTS = re.compile(r"go\.mod|Cargo\.toml|pom\.xml|build\.gradle.*|Gemfile|composer\.json|mix\.exs|cpanfile")
_SERVICE_PACKAGES = {"postgresql": "postgresql", "redis": "redis-server"}


def declare(tree: Tree, recipe: Recipe, indexes: Collection[str] = ()) -> ResolvedRecipe:
    """`indexes` are the URLs of those that the user has configured."""
    projects, runner = _projects(tree), _runner(tree, recipe)
    in_python = runner == "pytest" or (runner == "command" and bool(projects or recipe.requirements))
    in_python |= runner == "command" and any(path.endswith(".py") for path in tree if layout.is_test(path))
    roots = layout.import_roots(tree, projects) if in_python else []
    parts = [subtree(tree, folder) for folder in dict.fromkeys(["", *projects])] if in_python else []
    barred = barred_names(tree, projects, indexes) if in_python else set()
    found = [line for part in parts for line in _test_requirements(part, barred)]
    manifests = {path: file for path, file in tree.items() if _MANIFESTS.fullmatch(path) and not in_python}
    presets = [_SERVICE_PACKAGES[one.name] for one in recipe.services if not one.start]
    detected = runner not in ("pytest", "command")
    shipped, test_code = code_roles(tree, roots or [""])
    command = own_command(tree, test_code) if runner == "pytest" else OwnCommand([], [])
    found += _plugins_for([*option_words(tree, "addopts"), *command.options], tree) if runner == "pytest" else []
    return ResolvedRecipe(
        **recipe.model_dump(include={"install", "setup", "test_files", "services", "image", "python"}),
        runner=runner,
        shipped=[place for place in shipped if not any(fnmatch(place, pattern) for pattern in recipe.test_files)],
        test_code=test_code,
        pytest_options=command.options,
        pytest_paths=command.paths,
        virtual_environment=in_python,
        projects=projects if in_python else [],
        requirements=_overridden(found, recipe.requirements),
        build_requirements=sorted({line for folder in projects for line in _build_tools(subtree(tree, folder))}),
        node_packages=_node_packages(tree) if runner != "pytest" else {},
        roots=roots,
        build_inputs=stable_id([_build_inputs(part) for part in parts], tree_digest(manifests)),
        test=node_command(tree, runner) if detected else recipe.test,
        junit=RESULTS if detected else recipe.junit,
        variables=(_tox_variables(tree) if in_python else {}) | recipe.variables,
        system_packages=sorted({*recipe.system_packages, *presets}),
        dockerfile=recipe.dockerfile and read_user_text(Path(recipe.dockerfile), "Dockerfile", 1 << 20),
    )


def _runner(tree: Tree, recipe: Recipe) -> Runner:
    if recipe.test:
        return "command"
    in_python, runner = layout.runnable_tests(tree), node_runner(tree)
    if not runner or (in_python and (_is_project(tree, "") or len(in_python) >= len(script_tests(tree, runner)))):
        return "pytest"
    return runner


def _is_project(tree: Tree, folder: str) -> bool:
    prefix = f"{folder}/" if folder else ""
    text = content(tree, f"{prefix}pyproject.toml")
    document = read_toml(text)
    unreadable = bool(text.strip()) and not document  # The build will say why.
    unpackaged = dig(document, "tool", "poetry").get("package-mode"), dig(document, "tool", "uv").get("package")
    declared = f"{prefix}setup.py" in tree or "project" in document or "build-system" in document or unreadable
    return declared and False not in unpackaged


def _projects(tree: Tree) -> list[str]:
    """The top one with its workspace's members and the subprojects that it needs, or else each subproject."""
    folders = {path.rpartition("/")[0] for path in tree if path.endswith(("/pyproject.toml", "/setup.py"))}
    inner = [f for f in sorted(folders) if f.count("/") < 3 and layout.is_source(f"{f}/_.py") and _is_project(tree, f)]
    inner = [folder for folder in inner if f"{folder}/__init__.py" not in tree]
    if not _is_project(tree, ""):
        return inner
    members = dig(read_toml(content(tree, "pyproject.toml")), "tool", "uv", "workspace").get("members", [])
    chosen = ["", *(folder for folder in inner if any(fnmatch(folder, str(pattern)) for pattern in members))]
    # On the index, a subproject's name may be a stranger's. One that has to be compiled could fail the whole build.
    parts = {folder: subtree(tree, folder) for folder in inner if folder not in chosen}
    plain = [folder for folder, part in parts.items() if not any(path.endswith(layout.COMPILED) for path in part)]
    others = {own_name(parts[folder]): folder for folder in plain}
    for folder in chosen if others else ():  # It grows as it is read.
        needed = (declared_names(subtree(tree, folder)) - WELL_KNOWN) & others.keys()
        chosen += sorted(others.pop(name) for name in needed)
    return chosen


def _node_packages(tree: Tree) -> dict[str, str]:
    """A private package of the same repository is linked, since one of its name in the registry is a stranger's."""
    packages = node_packages(tree)
    for folder in sorted(path.rpartition("/")[0] for path in tree if path.endswith("/package.json")):
        inner = manifest({"package.json": tree[f"{folder}/package.json"]})
        is_ours = inner.get("private") is True and layout.is_source(f"{folder}/_.py")
        if is_ours and not re.search("[:/]", packages.get(name := str(inner.get("name")), ":")):
            packages[name] = f"file:{folder}"
    return packages


def _build_tools(tree: Tree) -> Iterator[str]:
    listed = dig(read_toml(content(tree, "pyproject.toml")), "build-system").get("requires", ["setuptools", "wheel"])
    return map(str, parsed(listed if isinstance(listed, list) else []))


def _build_inputs(tree: Tree) -> str:
    """A new version or description needs no new build."""
    pyproject, config = read_toml(content(tree, "pyproject.toml")), read_ini(content(tree, "setup.cfg"))
    setup = list(nodes(content(tree, "setup.py")))
    named = [(n.arg or "", n.value) for n in setup if isinstance(n, ast.keyword)]
    named += [(ast.unparse(n.targets[0]).strip("_"), n.value) for n in setup if isinstance(n, ast.Assign)]
    ignored = {id(part) for name, value in named if _DESCRIPTIVE.fullmatch(name) for part in ast.walk(value)}
    metadata = [
        pyproject.get("build-system"),
        [dig(pyproject, "project").get(key) for key in ("name", "dependencies", "scripts", "entry-points")],
        dig(pyproject, "tool", "poetry", "dependencies"),
        config.get("options"),
        [node.value for node in setup if isinstance(node, ast.Constant) and id(node) not in ignored],
        tree_digest({p: file for p, file in tree.items() if p.endswith(layout.COMPILED) and not layout.is_test(p)}),
    ]
    return repr(metadata)


def _test_requirements(tree: Tree, barred: set[str]) -> Iterator[str]:
    """All that is listed for testing, and from other lists what the tests import."""
    tests = b"\n".join(content(tree, path) for path in tree if layout.is_test(path) and path.endswith(".py"))
    modules = {name.decode() for name in re.findall(rb"^\s*(?:from|import) +(\w+)", tests, re.M)}
    imported = {canonicalize_name(name) for module in modules for name in (module, package_of(module))}
    for title, lines in requirement_lists(tree):
        for requirement in parsed(lines):
            name = canonicalize_name(requirement.name)
            used = not imported.isdisjoint({name, re.sub("^py(thon-)?", "", name)}) or name.startswith("pytest-")
            if not (UNWANTED.fullmatch(name) or name in barred) and (used or FOR_TESTS.search(title.lower())):
                yield str(requirement)
    yield from (plugin for plugin, sign in _PLUGIN_SIGNS.items() if re.search(sign, tests))
    yield from ["pytest-asyncio"] if option_words(tree, "asyncio_mode") else []


def _plugins_for(options: list[str], tree: Tree) -> list[str]:
    """Those without which the tests that these options are for would be skipped."""
    given = {word.partition("=")[0] for word in options}
    given |= {"--ds"} if option_words(tree, "DJANGO_SETTINGS_MODULE") else set()
    return [plugin for option, plugin in _PLUGIN_OPTIONS.items() if option in given]


def _overridden(found: list[str], given: list[str]) -> list[str]:
    """The recipe's word on a package replaces the project's."""
    names = {canonicalize_name(one.name) for one in parsed(given)}
    return sorted({*(str(one) for one in parsed(found) if canonicalize_name(one.name) not in names), *given})


def _tox_variables(tree: Tree) -> dict[str, str]:
    """Those that are set outright, and do not steer the interpreter or the runner."""
    settings = tox_environment(tree, read_toml(content(tree, "pyproject.toml")))
    given = settings.get("setenv", settings.get("set_env", ""))
    pairs = dig(given).items() or re.findall(r"^\s*(\w+)\s*=\s*(.*?)\s*$", str(given), re.M)
    steering = re.compile(r"PYTHON.*|PYTEST.*|COVERAGE.*|PIP_.*|UV_.*|PATH|HOME|LANG|LC_.*|TZ")
    return {k: v for k, v in pairs if isinstance(v, str) and "{" not in v and not steering.fullmatch(k)}
