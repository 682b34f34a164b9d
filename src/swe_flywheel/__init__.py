"""Turn repositories into RL tasks with rewards you can trust, and train on them.

`Flywheel` has one method for each command, and `swe_flywheel.api.results` has the types that they return.
"""

from typing import TYPE_CHECKING

from swe_flywheel.infra.errors import FlywheelError, InputError

if TYPE_CHECKING:
    from swe_flywheel.api.flywheel import Flywheel

__all__ = ["Flywheel", "FlywheelError", "InputError"]

if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

    def __getattr__(name: str) -> object:
        """Import `Flywheel` on first use, so that the training job can be imported on a node that has only torch."""
        if name == "Flywheel":
            from swe_flywheel.api.flywheel import Flywheel

            return Flywheel
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
