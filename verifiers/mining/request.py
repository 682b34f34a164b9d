"""What is asked of the mining stage. It is apart from the stage, so that short commands need not import its parsers."""

from swe_flywheel.environments.sets.membership import DEFAULT_SET
from swe_flywheel.environments.sets.quotas import DEFAULT_WEIGHTS
from swe_flywheel.infra.settings.sections import Kind
from swe_flywheel.infra.storage.records import Value


class MiningRequest(Value):
    """How many tasks of which kinds to mine from each source, and which set to put them in."""

    set: str = DEFAULT_SET
    kinds: list[Kind]
    limit: int
    """The number of tasks for each source."""
    overlays: int | None = 0
    """The number of overlays for each task. None gives one to three to `mining.overlay_share` of the tasks."""
    weights: dict[Kind, float] = DEFAULT_WEIGHTS
    """The proportions in which the kinds share the limit."""
    more: bool = False
    """If set, the limit counts only tasks that the set does not have yet."""
    members: int | None = None
    """How many tasks the set had when this was first asked, so that asking again after a kill adds no others."""
