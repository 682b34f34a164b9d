"""Turn repositories into RL tasks with rewards you can trust, and train on them."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Flywheel": "swe_flywheel.api",
    "FlywheelError": "swe_flywheel.infra.errors",
    "InputError": "swe_flywheel.infra.errors",
}
__all__ = ["Flywheel", "FlywheelError", "InputError"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from swe_flywheel.api import Flywheel
    from swe_flywheel.infra.errors import FlywheelError, InputError


def __getattr__(name: str) -> Any:
    # Lazy, so that the training job can be imported on a node that has only torch.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
