"""Finding or building the environment for a tree, and choosing the next one to try if that does not work."""

import datetime
from collections.abc import Sequence

from swe_flywheel.environments.builds.builder import PRIVATE_INDEX_ADVICE, BuildError, build, declaration_key
from swe_flywheel.environments.builds.guest_files import with_sandbox_settings
from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.files.trees import Tree, load_tree
from swe_flywheel.environments.records import BuildOrder, Environment, ResolvedRecipe
from swe_flywheel.environments.requirements.declared import names_in
from swe_flywheel.environments.requirements.missing_modules import requirements_for_modules
from swe_flywheel.environments.requirements.package_names import lacking_indexes, withheld_names
from swe_flywheel.environments.requirements.python_version import choose_python
from swe_flywheel.infra.clients.package_index import index_urls
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.infra.text import join_first_few

_SHARED_DAYS = 366


def build_environment(home: Home, order: BuildOrder) -> Environment | BuildError:
    """Build on a worker, and return a failure as a value so that it does not end the other builds."""
    try:
        return build(home, order)
    except BuildError as error:
        return error


class Provisioner:
    """Provides the environments of one source. Trees with the same recipe within a year of each other share a build."""

    def __init__(self, home: Home, fanout: Fanout, recipe: Recipe) -> None:
        self._home = home
        self._fanout = fanout
        self._recipe = recipe
        self._built: dict[str, Environment | BuildError] = {}
        self._ordered: list[BuildOrder] = []
        self._missing_modules: set[str] = set()
        self._unavailable_pythons: set[str] = set()
        self._reported_indexes: set[str] = set()

    def orders(self, snapshot: str, version: str | None, date: str) -> list[BuildOrder]:
        """List the builds to try in turn for a tree: one that it can share, one as of its date, and one as of today."""
        tree = load_tree(self._home.blobs, snapshot)
        recipe = with_sandbox_settings(
            self._home, detect_recipe(tree, self._recipe, index_urls(self._home.settings.build))
        )
        repairs = self._known_repairs(tree, recipe)
        python = self._choose_python(tree, date) if recipe.virtual_environment else None
        dated = BuildOrder(
            recipe=recipe.but(python=python), snapshot=snapshot, version=version, as_of=date, repairs=repairs
        )
        newest = dated.but(as_of="")  # Newer packages may help old code, and a newer Python seldom does.
        shared = self._shareable(dated, tree, recipe)
        if not shared:
            self._ordered.append(dated)
            self._report_lacking_indexes(tree, recipe)
        best = max(shared, key=lambda order: (order.as_of == date, len(order.repairs)), default=dated)
        return _distinct([best, dated, newest])

    def repaired(self, order: BuildOrder, missing: Sequence[str]) -> BuildOrder:
        """Return the order with modules added that its tests lacked, and remember them for this source's next trees."""
        if not self._missing_modules.issuperset(missing):
            say(f"The tests lack {', '.join(missing)}; building again with that")
        self._missing_modules.update(missing)
        return order.without_locks().but(repairs=tuple(sorted({*order.repairs, *missing})))

    def provide(self, orders: Sequence[BuildOrder]) -> list[Environment | BuildError]:
        """Return each order's environment or failure. Those that are not stored are built in parallel, each once."""
        for order in orders:
            for stored in self._home.store.find(Environment, declaration=declaration_key(order.recipe)):
                self._built.setdefault(_order_key(stored), stored)
        # Reversed, so that the first of several orders with one key is the one that is built.
        by_key = {_order_key(order): order for order in reversed(orders)}
        unbuilt = {key: order.without_locks() for key, order in by_key.items() if key not in self._built}
        results = self._fanout(self._home, build_environment, list(unbuilt.values()))
        for key, result in zip(unbuilt, results, strict=True):
            self._built[key] = result
            if isinstance(result, Environment):
                self._home.store.add(result)
        return [self._built[_order_key(order)] for order in orders]

    def _report_lacking_indexes(self, tree: Tree, recipe: ResolvedRecipe) -> None:
        """Tell the user, once for each private index that is not configured, what the build leaves out."""
        urls = index_urls(self._home.settings.build)
        lacking = lacking_indexes(tree, recipe.projects, urls)
        if not recipe.virtual_environment or self._reported_indexes.issuperset(lacking):
            return
        self._reported_indexes.update(lacking)
        withheld = sorted(withheld_names(tree, recipe.projects, urls) - names_in(recipe.requirements))
        left_out = f" That leaves out {join_first_few(withheld, 8)}." if withheld else ""
        say(
            f"The project looks for packages in {join_first_few(lacking)}, which is not configured, so only packages "
            f"that are known to be public are installed.{left_out} {PRIVATE_INDEX_ADVICE}"
        )

    def _known_repairs(self, tree: Tree, recipe: ResolvedRecipe) -> tuple[str, ...]:
        """List the modules that other trees' tests lacked and that this tree mentions too."""
        if not self._missing_modules:
            return ()
        code = b"".join(file.data for path, file in tree.items() if path.endswith(".py"))
        mentioned = {name for name in self._missing_modules if name.encode() in code}
        return tuple(sorted(self._installable(mentioned, tree, recipe)))

    def _shareable(self, dated: BuildOrder, tree: Tree, recipe: ResolvedRecipe) -> list[BuildOrder]:
        """List the builds, ordered or stored, that have the same recipe as `dated` and a date near its own."""
        earlier = [*self._ordered, *self._home.store.find(Environment, declaration=declaration_key(dated.recipe))]
        similar = [order for order in earlier if order.recipe == dated.recipe and _are_near(order.as_of, dated.as_of)]
        # A build by an earlier version may have been repaired with a stranger's package.
        allowed = self._installable({name for order in similar for name in order.repairs}, tree, recipe)
        return [order for order in similar if allowed.issuperset(order.repairs)]

    def _installable(self, modules: set[str], tree: Tree, recipe: ResolvedRecipe) -> set[str]:
        """Keep the modules whose packages may be installed from an index."""
        if not modules:
            return set()
        return set(requirements_for_modules(modules, tree, recipe, index_urls(self._home.settings.build)))

    def _choose_python(self, tree: Tree, date: str) -> str | None:
        """Choose the version of Python for a tree as of a date. None stands for the sandbox's or the image's own."""
        sandbox, recipe = self._home.sandbox, self._recipe
        if recipe.image or recipe.dockerfile:
            return None
        if recipe.python:
            sandbox.variant(recipe.python)  # This raises if the version that the user asked for cannot be had.
            return recipe.python
        for version in choose_python(tree, date, sandbox.version, sandbox.versions()):
            if version in self._unavailable_pythons:
                continue
            try:
                return None if sandbox.variant(version) is sandbox else version
            except SandboxError:  # Its image cannot be pulled.
                self._unavailable_pythons.add(version)
        return None


def _order_key(order: BuildOrder) -> str:
    return stable_id(declaration_key(order.recipe), order.as_of, order.repairs)


def _distinct(orders: list[BuildOrder]) -> list[BuildOrder]:
    """Keep only the first of any orders that differ in nothing but their repairs."""
    firsts: dict[tuple[str, str], BuildOrder] = {}
    for order in orders:
        firsts.setdefault((declaration_key(order.recipe), order.as_of), order)
    return list(firsts.values())


def _are_near(first: str, second: str) -> bool:
    """Say whether two dates are close enough to share a build. The empty date, for today, is near only itself."""
    if not (first and second):
        return first == second
    return abs((datetime.date.fromisoformat(first) - datetime.date.fromisoformat(second)).days) <= _SHARED_DAYS
