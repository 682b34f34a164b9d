"""What is asked of the mining stage. Apart from it, so that short commands need not import its parsers."""

from swe_flywheel.environments.sets.membership import DEFAULT_SET
from swe_flywheel.environments.sets.quotas import DEFAULT_WEIGHTS
from swe_flywheel.infra.settings.schema import Kind
from swe_flywheel.infra.storage.store import Value


class MiningRequest(Value):
    set: str = DEFAULT_SET
    kinds: list[Kind]
    limit: int
    """Tasks for each source."""
    overlays: int | None = 0
    """For each task. None gives one to three to a share of them."""
    weights: dict[Kind, float] = DEFAULT_WEIGHTS
    more: bool = False
    """The limit counts only tasks that the set does not have yet."""
    members: int | None = None
    """How many the set had when this was first asked, so that asking again after a kill adds no others."""
