"""Names that are defined in `gold_context`, `plan` and `plan_cache`. Delete this file once nothing imports it."""

from swe_flywheel.verifiers.baselines.gold_context import GoldContext
from swe_flywheel.verifiers.baselines.plan import Plan
from swe_flywheel.verifiers.baselines.plan_cache import COLD_USES

__all__ = ["COLD_USES", "GoldContext", "Plan"]
