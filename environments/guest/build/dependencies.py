"""Installing what a tree's Python projects and their tests depend on, and the test runner."""

from __future__ import annotations

import re
from collections.abc import Collection
from email.message import Message
from typing import TYPE_CHECKING

from .index_gate import package_name
from .installer import ONLY_WHEELS, Installer, write_list

if TYPE_CHECKING:
    from .request import BuildRequest

# The names of extras, groups and requirement files that tests need.
FOR_TESTS = re.compile(
    r"(^|[^a-z])test(s|ing|env)?($|[^a-z])|^requirements([/_-](base|common|main|prod\w*))?\.(txt|in)$"
)
# Tools that only report, or that would reorder, repeat or scatter the tests.
UNWANTED = re.compile(
    r"pytest(-(cov|xdist|randomly|random-order|sugar|rerunfailures|runner|flake8|flakes|pep8|black|mypy.*|ruff|pylint"
    r"|checkdocs|enabler|cache|watch|isort|pycodestyle|pydocstyle|html|github-actions.*|codspeed|perf))?"
    r"|coverage.*|(python-)?coveralls|codecov|covdefaults|tox.*|nox|flake8.*|black|isort|mypy|pyright|pylint|ruff"
    r"|pre-commit|sphinx.*|twine|types-.*"
)
_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']*)["']""")
# A project's pin may be for an older Python than any that we have.
_WORKING_PYTEST = [
    "pytest>=4.6.6",
    'pytest>=6.2.5; python_version >= "3.10"',
    'pytest>=7.4; python_version >= "3.12"',
]


def install_dependencies(
    request: BuildRequest, installer: Installer, projects: list[Message], excluded: Collection[str]
) -> None:
    """Install the projects' dependencies and what their tests need, and then the runner and its plugins."""

    def allowed(lines: list[str]) -> list[str]:
        wanted = [line for line in dict.fromkeys(lines) if package_name(line) not in excluded]
        return [line for line in wanted if installer.gate.admits(package_name(line))]

    needed, for_tests = _declared_by(projects)
    optional = allowed([*request["requirements"], *for_tests])
    of_pytest = [line for line in optional if package_name(line).partition("-")[0] == "pytest"]
    optional = [line for line in optional if line not in of_pytest]
    # Whatever the tests import is of the commit's date, but old releases are compiled with tools that can do it.
    installer.try_install(allowed(request["preinstalled"]), request["runner_dates"])
    tool_date = request["tool_dates"][0]
    tools = [f"--exclude-newer-package={tool}={tool_date}" for tool in ("setuptools", "wheel") if tool_date]
    # The project's own dependencies may be older than the interpreter. Tools for tests of that age often fail on it.
    dates = [date for date in request["dates"] if not date or date >= request["runner_dates"][0]]
    if dates != request["dates"]:
        _install_with_optional(installer, allowed(needed), [], request["dates"], ONLY_WHEELS, *tools)
    _install_with_optional(installer, allowed(needed), optional, dates, ONLY_WHEELS, *tools)
    working = f"--constraints={write_list('runner', _WORKING_PYTEST)}"
    runner = allowed(request["runner_requirements"])
    _install_with_optional(installer, runner, of_pytest, request["runner_dates"], working, *tools)


def _declared_by(projects: list[Message]) -> tuple[list[str], list[str]]:
    """Return the requirements that the projects always have, and those of their extras for tests."""
    needed, for_tests = [], []
    for header in [header for project in projects for header in project.get_all("Requires-Dist", [])]:
        line = " ".join(str(header).split())
        extras = _EXTRA.findall(line)
        if not extras:
            needed.append(line)
        elif any(map(FOR_TESTS.search, extras)) and not UNWANTED.fullmatch(package_name(line)):
            for_tests.append(_EXTRA.sub('python_version >= "3"', line))
    return needed, for_tests


def _install_with_optional(
    installer: Installer, needed: list[str], optional: list[str], dates: list[str], *options: str
) -> None:
    """Install all of `needed`, and as many of `optional` as can be had, at another version if need be.

    If they cannot all be had as of the first date, each is taken on its own. A test dependency that fails then costs
    only the tests that need it. One that has to be of a later date must fit what is installed, or it would drag the
    rest to that date.
    """
    if installer.try_install([*needed, *optional], dates[:1], *options):
        return
    without_extras = [re.sub(r"\[.*?]", "", line) for line in needed]
    as_needed = f"--constraints={write_list('needed', without_extras)}"

    def try_later(line: str, later_dates: list[str]) -> bool:
        others = [pin for pin in installer.installed() if package_name(pin) != package_name(line)]
        as_installed = f"--constraints={write_list('installed', others)}"
        return installer.try_install([line], later_dates, as_needed, as_installed, *options)

    def install_each(lines: list[str]) -> list[str]:
        late = [line for line in lines if not installer.try_install([line], dates[:1], as_needed, *options)]
        return [line for line in late if not try_later(line, dates[1:])]

    if not installer.try_install(needed, dates[:1], *options) and install_each(needed):
        installer.install(needed, dates, *options)
    for line in install_each(optional):
        if line != package_name(line) and ";" not in line:
            try_later(package_name(line), dates)
