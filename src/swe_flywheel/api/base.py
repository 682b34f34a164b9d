"""What every group of commands shares."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from swe_flywheel.infra.errors import positive as positive
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.schema import load_settings
from swe_flywheel.verifiers.grading.cases import Case, find_case

PathLike = str | os.PathLike[str]
Json = dict[str, Any]
Sources = PathLike | Sequence[PathLike]


class Base:
    def __init__(
        self, home: PathLike | None = None, *, config: PathLike | None = None, sandbox: str | None = None
    ) -> None:
        self._config, self._sandbox = Path(config) if config else None, sandbox
        settings = load_settings(self._config, sandbox)
        self._home = Home(Path(home or os.environ.get("FLYWHEEL_HOME") or ".flywheel"), settings)

    def _case(self, task: str, set_name: str | None = None) -> Case:
        return find_case(self._home.store, task, set_name)
