"""The commands that take tasks and rollouts to other tools, and from them."""

from pathlib import Path
from typing import TYPE_CHECKING

from swe_flywheel.api.base import Base, Json, PathLike, Sources
from swe_flywheel.environments.sets.membership import DEFAULT_SET, check_set_name
from swe_flywheel.environments.sources.fetch import locate
from swe_flywheel.flows.source_lookup import named_locations
from swe_flywheel.infra.text import choice
from swe_flywheel.verifiers.grading.cases import active_cases

if TYPE_CHECKING:
    from swe_flywheel.flows.exchange.images import ImageRequest


class Exchanging(Base):
    def export(self, format: str, out: PathLike, *, set: str = DEFAULT_SET, as_is: bool = False) -> Json:
        from swe_flywheel.flows.exchange.exporting import FORMATS, export_set

        return export_set(self._home, set, choice(format, FORMATS, "format"), Path(out).expanduser().resolve(), as_is)

    def import_(self, path: PathLike, *, set: str = DEFAULT_SET, sources: Sources = ()) -> Json:
        """`sources`, and those of the settings, stand in for the GitHub repositories that rows name."""
        from swe_flywheel.flows.exchange.importing import import_path

        locations = named_locations(sources)
        locations += [locate(one, must_exist=False) for one in self._home.settings.sources]
        return import_path(self._home, Path(path).expanduser(), check_set_name(set), locations)

    def images_build(self, *, set: str = DEFAULT_SET, format: str = "swebench", check: bool = True) -> Json:
        from swe_flywheel.flows.exchange.images import build_images

        return build_images(self._home, [one._replace(check=check) for one in self._images(set, format)])

    def images_push(self, *, set: str = DEFAULT_SET, format: str = "swebench") -> Json:
        from swe_flywheel.flows.exchange.images import push_images

        return push_images([one.name for one in self._images(set, format)])

    def _images(self, set_name: str, format: str) -> list["ImageRequest"]:
        from swe_flywheel.flows.exchange.images import orders_for

        branches = choice(format, ("swebench", "swesmith", "harbor", "verifiers"), "format with images") == "swesmith"
        return orders_for(self._home, active_cases(self._home.store, set_name), branches)
