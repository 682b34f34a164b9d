"""The format `verifiers`: a Python package with a taskset for Prime Intellect's library of that name."""

import json
import re

from swe_flywheel.environments.files.trees import write_tree
from swe_flywheel.flows.exchange.grader_runtime import GRADE_COMMAND
from swe_flywheel.flows.exchange.harness_commands import COLLECT_COMMAND, SUBMISSION_ARCHIVE, grading_timeout
from swe_flywheel.flows.exchange.image_specs import task_image, task_image_name
from swe_flywheel.flows.exchange.writers.protocol import ExportFormat, ExportJob, Written
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.standalone.checks import checks_archive

_PYPROJECT = """[build-system]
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
        await runtime.run(["sh", "-c", {COLLECT_COMMAND!r}], {{}})

    @vf.reward
    async def solved(self, runtime) -> float:
        return float(await self._passes(runtime, "$([ -f {SUBMISSION_ARCHIVE} ] && echo {SUBMISSION_ARCHIVE})"))

    async def validate(self, runtime):
        await runtime.write("/tmp/gold.patch", (HERE / "hidden" / f"{{self.data.id}}.patch").read_bytes())
        applied = await runtime.run(["sh", "-c", "git -C /work apply /tmp/gold.patch && rm /tmp/gold.patch"], {{}})
        return applied.exit_code == 0 and await self._passes(runtime, "")

    async def _passes(self, runtime, submission):
        # The checks are no part of the task's data, which is saved in every trace.
        await runtime.write("/flywheel/checks", (HERE / "hidden" / f"{{self.data.id}}.tar.gz").read_bytes())
        line = f"chmod 600 /flywheel/checks || exit 2; {GRADE_COMMAND} /flywheel/checks {{submission}}"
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


def write(job: ExportJob) -> Written:
    """Write the package: its code, a line of data for each task, and each task's checks and gold patch."""
    home = job.home
    taskset = "flywheel-" + re.sub(r"[^a-z0-9]+", "-", job.set_name.lower()).strip("-")
    module = taskset.replace("-", "_")
    package = {
        "pyproject.toml": File(_PYPROJECT.format(name=taskset).encode()),
        f"{module}/__init__.py": File(_MODULE.encode()),
        f"{module}/tasks.jsonl": File("".join(_data_line(home, case) for case in job.cases).encode()),
    }
    write_tree(package, job.out)
    for case in job.cases_with_progress():
        hidden = {
            f"{module}/hidden/{case.task.id}.tar.gz": File(checks_archive(home, case)),
            f"{module}/hidden/{case.task.id}.patch": File(home.blobs.get(case.verifier.reference)),
        }
        write_tree(hidden, job.out)
    return Written(job.cases, details={"taskset": taskset})


def _data_line(home: Home, case: Case) -> str:
    """Return the task's line of `tasks.jsonl`, which holds nothing that an agent may not see."""
    data = {
        "id": case.task.id,
        "prompt": case.verifier.statement,
        "image": task_image_name(home, case),
        "split": case.task.split,
        "forgeable": case.verifier.forgeable,
        "timeout": {"scoring": grading_timeout(case)},
    }
    return json.dumps(data) + "\n"


FORMAT = ExportFormat(write, is_folder=True, image=task_image)
