"""Finding or making the environment for a tree, and the next one to try if that will not do."""

import datetime
from collections.abc import Sequence

from swe_flywheel.environments.builds.builder import BuildError, build, declaration_key
from swe_flywheel.environments.builds.guest_files import with_host_needs
from swe_flywheel.environments.builds.recipe_detection import declare
from swe_flywheel.environments.files.trees import Tree, load_tree
from swe_flywheel.environments.records import BuildOrder, Environment, ResolvedRecipe
from swe_flywheel.environments.requirements.missing_modules import requirements_for
from swe_flywheel.environments.requirements.python_version import choose_python
from swe_flywheel.infra.clients.package_index import index_urls
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.schema import Recipe

_SHARED_DAYS = 366


def build_environment(home: Home, order: BuildOrder) -> Environment | BuildError:
    try:
        return build(home, order)
    except BuildError as error:
        return error


class Provisioner:
    """For one source. Trees that declare the same dependencies within a year of each other share a build."""

    def __init__(self, home: Home, fanout: Fanout, recipe: Recipe) -> None:
        self._home, self._fanout, self._recipe = home, fanout, recipe
        self._built: dict[str, Environment | BuildError] = {}
        self._ordered: list[BuildOrder] = []
        self._repairs: set[str] = set()
        self._unavailable: set[str] = set()

    def orders(self, snapshot: str, version: str | None, date: str) -> list[BuildOrder]:
        """To try in turn: a build that is there, one as of the very day, and the newest of everything."""
        tree = load_tree(self._home.blobs, snapshot)
        recipe = with_host_needs(self._home, declare(tree, self._recipe, index_urls(self._home.settings.build)))
        text = b"".join(file.data for path, file in tree.items() if path.endswith(".py")) if self._repairs else b""
        mentioned = {name for name in self._repairs if name.encode() in text}
        repairs = tuple(sorted(self._installable(mentioned, tree, recipe)))
        dated, newest = (
            BuildOrder(
                recipe=recipe.but(python=self._python(tree, day) if recipe.virtual_environment else None),
                snapshot=snapshot,
                version=version,
                as_of=day,
                repairs=repairs,
            )
            for day in (date, "")
        )
        key = declaration_key(dated.recipe)
        earlier = [*self._ordered, *self._home.store.find(Environment, declaration=key)]
        shared = [one for one in earlier if one.recipe == dated.recipe and _near(one.as_of, date)]
        # A build by an earlier version may have been repaired with a stranger's package.
        allowed = self._installable({name for build in shared for name in build.repairs}, tree, recipe)
        shared = [build for build in shared if allowed.issuperset(build.repairs)]
        first = max(shared, key=lambda one: (one.as_of == date, len(one.repairs)), default=dated)
        if not shared:
            self._ordered.append(dated)
        return _distinct([first, dated, newest])

    def repaired(self, order: BuildOrder, missing: Sequence[str]) -> BuildOrder:
        if not self._repairs.issuperset(missing):
            say(f"The tests lack {', '.join(missing)}; building again with that")
        self._repairs.update(missing)
        return order.plain().but(repairs=tuple(sorted({*order.repairs, *missing})))

    def provide(self, orders: Sequence[BuildOrder]) -> list[Environment | BuildError]:
        """Each distinct order is built once."""
        for order in orders:
            for stored in self._home.store.find(Environment, declaration=declaration_key(order.recipe)):
                self._built.setdefault(_order_key(stored), stored)
        due = {key: order.plain() for order in reversed(orders) if (key := _order_key(order)) not in self._built}
        for key, result in zip(due, self._fanout(self._home, build_environment, list(due.values())), strict=True):
            self._built[key] = result
            if isinstance(result, Environment):
                self._home.store.add(result)
        return [self._built[_order_key(order)] for order in orders]

    def _installable(self, modules: set[str], tree: Tree, recipe: ResolvedRecipe) -> set[str]:
        return set(requirements_for(modules, tree, recipe, index_urls(self._home.settings.build)) if modules else ())

    def _python(self, tree: Tree, date: str) -> str | None:
        sandbox, recipe = self._home.sandbox, self._recipe
        if recipe.image or recipe.dockerfile:
            return None
        if recipe.python:
            sandbox.variant(recipe.python)
            return recipe.python
        for version in choose_python(tree, date, sandbox.version, sandbox.versions()):
            try:
                if version not in self._unavailable:
                    return version if sandbox.variant(version) is not sandbox else None
            except SandboxError:  # Its image cannot be pulled.
                self._unavailable.add(version)
        return None


def _order_key(order: BuildOrder) -> str:
    return stable_id(declaration_key(order.recipe), order.as_of, order.repairs)


def _distinct(orders: list[BuildOrder]) -> list[BuildOrder]:
    """Of those that differ only in their repairs, the first."""
    firsts: dict[tuple[str, str], BuildOrder] = {}
    for order in orders:
        firsts.setdefault((declaration_key(order.recipe), order.as_of), order)
    return list(firsts.values())


def _near(one: str, other: str) -> bool:
    if not (one and other):
        return one == other
    return abs((datetime.date.fromisoformat(one) - datetime.date.fromisoformat(other)).days) <= _SHARED_DAYS
