"""The bodies of requests and responses. Their names and docstrings appear in the OpenAPI document."""

from typing import Annotated

from pydantic import BaseModel, Field

from swe_flywheel.api.rewards.submissions import Name, StrictModel, Submission
from swe_flywheel.api.rewards.workspace import DEFAULT_SECONDS, MAX_SECONDS
from swe_flywheel.verifiers.records import Examination, Flag, VerdictName

InSet = Annotated[Name | None, Field(description="The task must be in this set. NAME@N uses its frozen verifiers.")]
Checkpoint = Annotated[Name | None, Field(description="Rollouts are kept under this name.")]
AllReasons = Annotated[bool, Field(description="Go on after the first failure, for every reason.")]
FileContent = Annotated[str, Field(description="A byte that is not UTF-8 is the lone surrogate U+DC00 plus its value.")]
Examine = Annotated[bool, Field(description="Search a passing patch for a witness. One that is proved wrong earns 0.")]


class GradeRequest(Submission):
    """A submission to grade. Give one of `patch`, `patch_base64` and `completion`."""

    set: InSet = None
    all_reasons: AllReasons = False
    examine: Examine = False


class BatchRequest(StrictModel):
    """Submissions to grade together."""

    submissions: list[Submission]
    checkpoint: Checkpoint = None
    set: InSet = None
    all_reasons: AllReasons = False
    examine: Examine = False


class OpenRequest(StrictModel):
    """The task to open a workspace on."""

    task: Name = Field(description="A task's id, or the start of it.")
    checkpoint: Checkpoint = None
    set: InSet = None


class RunRequest(StrictModel):
    """A shell command to run in a workspace."""

    command: str = Field(description="Run by the workspace's shell, which starts in /work.")
    timeout: float = Field(DEFAULT_SECONDS, gt=0, le=MAX_SECONDS, description="In seconds.")


class ReadRequest(StrictModel):
    """A file of a workspace."""

    path: str = Field(description="Absolute, or relative to /work.")


class WriteRequest(ReadRequest):
    """A file to write in a workspace. Its folder is made."""

    content: FileContent


class SubmitRequest(StrictModel):
    """Options for grading a workspace's diff."""

    all_reasons: AllReasons = False
    examine: Examine = False


class Trust(BaseModel):
    """How far a task's rewards can be trusted."""

    verifier_version: int
    forgeable: bool = Field(description="A patch that forges the test report can pass, so do not train on this task.")
    audit: str = Field(description="Whether the oracle reaches the change: audited, unaudited or not yet.")


class Graded(Trust):
    """A submission's verdict and reward."""

    instance_id: str
    model_name_or_path: str = Field(description="The checkpoint.")
    rollout: str
    verdict: VerdictName = Field(description="An error is our fault: send the submission again, or leave it out.")
    reasons: list[str] = Field(description="They can quote hidden tests, so keep them from the policy.")
    flags: list[Flag] = Field(description="Steps of the trajectory that sought the answer or tampered with grading.")
    reward: float | None = Field(description="1 for a pass that no flag or proof zeroes, null for an error, else 0.")
    examination: Examination | None = Field(
        None, description="Only with `examine`, and null unless the patch passed. An error leaves the reward as it is."
    )


class GradedBatch(BaseModel):
    """The verdicts and rewards of a batch."""

    results: list[Graded] = Field(description="In the order of the submissions.")


class Prompt(Trust):
    """A task that a trainer may use, with its statement."""

    instance_id: str
    statement: str


class Opened(BaseModel):
    """A workspace that was just opened."""

    id: str
    task: str
    statement: str
    verifier_version: int


class Ran(BaseModel):
    """The outcome of a shell command."""

    step: int
    status: int = Field(description="The exit status, or minus the signal that ended the command.")
    output: str = Field(description="The last 64 KB of standard output and standard error.")
    exceeded: str | None = Field(description="The limit it exceeded: wall, cpu, memory, processes, disk or output.")
    discarded: str | None = Field(description="What else was lost since the command before.")
    dropped: list[str] = Field(description="The files that were removed to make room on the disk.")


class Content(BaseModel):
    """What a file holds."""

    content: FileContent


class Diff(BaseModel):
    """A workspace's changes, as a unified diff."""

    patch: str
    left_out: list[str] = Field(description="New caches, backups, build output and files over 4 MB.")


class Health(BaseModel):
    """How busy the service is."""

    ok: bool
    queued: int = Field(description="Patches and commands that are waiting or running.")
    workspaces: int


class Error(BaseModel):
    """Why a request was refused."""

    error: str = Field(description="The cause, on one line.")
