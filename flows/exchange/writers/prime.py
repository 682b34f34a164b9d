"""A set as a package for Prime Intellect's `verifiers`."""

import json
import re
from collections.abc import Iterator, Sequence

from swe_flywheel.flows.exchange.image_names import task_image
from swe_flywheel.flows.exchange.verifier_archive import COLLECT, GRADE, SUBMISSION, checks_archive, wall_seconds
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case

_PROJECT = """[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{name}"
version = "1"
requires-python = ">=3.11"
dependencies = ["verifiers>=0.4,<0.5"]
"""
_MODULE = f'''"""Tasks that `flywheel export` wrote. Each is scored in a new container, on the agent's files."""

import json
from pathlib import Path

import verifiers.v1 as vf
from verifiers.v1.envs.isolated_verifier import IsolatedVerifierEnv, IsolatedVerifierEnvConfig

__all__ = ["FlywheelEnv", "FlywheelTaskset"]
HERE = Path(__file__).parent


class FlywheelData(vf.TaskData):
    split: str
    forgeable: bool
    """A patch that forges the test report can pass, so do not train on this task."""


class FlywheelTask(vf.Task[FlywheelData]):
    NEEDS_CONTAINER = True

    async def finalize(self, trace, runtime):
        await runtime.run(["sh", "-c", {COLLECT!r}], {{}})

    @vf.reward
    async def solved(self, runtime) -> float:
        return float(await self._passes(runtime, "$([ -f {SUBMISSION} ] && echo {SUBMISSION})"))

    async def validate(self, runtime):
        await runtime.write("/tmp/gold.patch", (HERE / "hidden" / f"{{self.data.id}}.patch").read_bytes())
        applied = await runtime.run(["sh", "-c", "git -C /work apply /tmp/gold.patch && rm /tmp/gold.patch"], {{}})
        return applied.exit_code == 0 and await self._passes(runtime, "")

    async def _passes(self, runtime, submission):
        # The checks are no part of the task's data, which is saved in every trace.
        await runtime.write("/flywheel/checks", (HERE / "hidden" / f"{{self.data.id}}.tar.gz").read_bytes())
        line = f"chmod 600 /flywheel/checks || exit 2; {GRADE} /flywheel/checks {{submission}}"
        done = await runtime.run(["sh", "-c", line], {{}})
        if done.exit_code not in (0, 1):
            raise RuntimeError(f"the verifier could not run: {{done.stdout[-300:]}}{{done.stderr[-300:]}}")
        return done.exit_code == 0


class FlywheelConfig(vf.TasksetConfig):
    split: str | None = None
    """train, promotion or test. By default, all."""


class FlywheelTaskset(vf.Taskset[FlywheelTask, FlywheelConfig]):
    def load(self):
        for line in (HERE / "tasks.jsonl").read_text().splitlines():
            data = FlywheelData(**json.loads(line), workdir="/work", network_allow=[])
            if self.config.split in (None, data.split):
                yield FlywheelTask(data, self.config.task)


class FlywheelEnv(IsolatedVerifierEnv, vf.Env[IsolatedVerifierEnvConfig]):
    pass
'''


def taskset_id(set_name: str) -> str:
    return "flywheel-" + re.sub(r"[^a-z0-9]+", "-", set_name.lower()).strip("-")


def package(home: Home, set_name: str, cases: Sequence[Case]) -> Iterator[tuple[str, File]]:
    module, lines = taskset_id(set_name).replace("-", "_"), []
    yield "pyproject.toml", File(_PROJECT.format(name=taskset_id(set_name)).encode())
    yield f"{module}/__init__.py", File(_MODULE.encode())
    for case in cases:
        yield f"{module}/hidden/{case.task.id}.tar.gz", File(checks_archive(home, case))
        yield f"{module}/hidden/{case.task.id}.patch", File(home.blobs.get(case.verifier.reference))
        data: dict[str, object] = {
            "id": case.task.id,
            "prompt": case.verifier.statement,
            "image": task_image(home, case),
        }
        data |= {"split": case.task.split, "forgeable": case.verifier.forgeable}
        lines.append(json.dumps(data | {"timeout": {"scoring": wall_seconds(case)}}) + "\n")
    yield f"{module}/tasks.jsonl", File("".join(lines).encode())
