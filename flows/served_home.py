"""How `serve` tells its deployments' runs which home, settings and sources to use.

They travel in an environment variable and not as flow parameters, because Prefect stores parameters, and a source's
address can hold a secret.
"""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.loading import load_settings

_VARIABLE = "FLYWHEEL_SERVED"


@dataclass(frozen=True)
class ServedHome:
    """The options that `serve` was started with. Paths are absolute."""

    home: str
    config: str | None
    sandbox: str | None
    sources: list[str]

    @classmethod
    def from_environment(cls) -> Self:
        """Read what the parent process stored with `export`."""
        return cls(**json.loads(os.environ[_VARIABLE]))

    def export(self) -> None:
        """Store this in the environment, for child processes."""
        os.environ[_VARIABLE] = json.dumps(asdict(self))

    def open(self) -> Home:
        """Open the home. The settings are read afresh each time, so a change needs no restart of `serve`."""
        settings = load_settings(Path(self.config) if self.config else None, self.sandbox)
        return Home(Path(self.home), settings)
