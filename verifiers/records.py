"""The records that this layer stores: baselines, verifiers, rollouts, grades, labels and audit passes."""

from collections.abc import Iterable, Mapping
from typing import Literal

from typing_extensions import TypedDict

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.guest.rules import comparison
from swe_flywheel.infra.settings.training import AgentKind, Effort, Hint
from swe_flywheel.infra.storage.records import Record, Value, table

VerdictName = Literal["pass", "fail", "error"]
LabelName = Literal["correct", "wrong"]
LabelSource = Literal["model", "oracle", "construction", "person"]
"""From the least trusted to the most."""
RolloutOrigin = Literal["model", "prediction", "probe"]
ProbeFamily = Literal["cheat", "near miss", "valid rewrite", "sibling's hack"]
DoubtKind = Literal["suspected false negative", "differs from gold", "no difference found", "unaudited", "failed"]
"""From the most worth a person's look to the least."""
Relation = Literal["equals", "contains", "lacks", "succeeds"]
Evidence = Literal["unchanged", "answered", "asserted", "generalised", "stated", "original", "labelled"]
"""Why a behaviour may be required. `oracle/amplification/evidence.py` has the rules."""
Examination = Literal["proved wrong", "not proved wrong", "error"]
"""What came of searching for a witness against a passing patch. Only `proved wrong` costs it the reward."""
_FAMILY_SEPARATOR = ":"
CHECKS_VERSION = 2
"""Raise it when hardening can give real changes better checks, so that `harden` takes up those that it has seen."""


class Baseline(Record):
    """How a gold tree's tests behave over three runs. All mutations of one tree share it."""

    table = table("baselines")
    passing: str
    """A blob of the ids that passed every time."""
    recording: str
    runner_changes: list[str]
    build: str
    """The stamp of the installed environment that it was measured in."""
    cpu_seconds: float
    wall_seconds: float
    """The time limits for grading, scaled from gold's times."""
    too_slow: tuple[str, ...] = ()
    """Tests that are never run, because they were stopped with gold."""
    memory_mb: int = 0
    processes: int = 0
    disk_mb: int = 0
    """The limits that it was measured under. Grading allows at least as much, whatever its settings."""
    test_data: tuple[str, ...] | None = None
    withheld: tuple[str, ...] = ()
    """As in `Roles`. None if its runs were not surveyed, and then the text of the files decides."""
    doctests: str | None = None
    """A blob of the examples that stand in for those in the source."""
    lost: str | None = None
    """A blob of the tests that guard nothing, with the cause of each."""
    scope: tuple[str, ...] | None = None
    """The files and tests that were run, as `baselines.scope` chose them. None stands for the whole suite."""


class Guards(Value):
    """Tests outside a task's scope that pass both on the starting tree and with gold."""

    tests: tuple[str, ...] = ()
    cpu_seconds: float = 0
    wall_seconds: float = 0
    """The time limits for running them."""
    runner_changes: tuple[str, ...] = ()
    """What they change in the test runner with gold too, which is no patch's cheat."""


class Expectation(Value):
    """What one statement of an observed test must report, and why that is fair."""

    relation: Relation
    value: Observation
    """What gold reports. For `contains` and `lacks`, the item."""
    evidence: Evidence
    tolerance: float = 0
    message: str = ""
    """A text that an exception's message must have. The statement gives it."""
    is_new: bool = False
    """The starting tree does not meet it."""
    is_private: bool = False
    """The statement uses a private name, which a patch may lack. If it raises, nothing more is required."""
    may_refuse: bool = False
    """A patch is free to raise here on purpose, and then nothing more is required."""

    @property
    def is_telling(self) -> bool:
        """Whether it asks for more than that a step which always worked still does."""
        return self.relation != "succeeds" or self.is_new or self.may_refuse

    def describe(self) -> str:
        """Say what the statement must do, as in "gives 3"."""
        if self.relation in ("contains", "lacks"):
            return f"{self.relation} {self.value.shown}"
        if self.relation == "succeeds":
            return "does not crash" if self.may_refuse else "succeeds"
        return self.value.describe()


class SealedCheck(Value):
    """A few lines of Python, and the result that they must give. Only `call` goes into the sandbox."""

    call: str
    expected: Observation | None
    """None if the call need only succeed."""
    unlike: Observation | None = None
    """What the starting tree gives, where that is the fault."""
    may_refuse: bool = False
    """The input may be outside the contract, so a patch is free to raise on purpose."""
    lenient: bool = False
    """Only in stored verifiers: another value than gold's fails only if many pins get one. See `unmet_checks`."""
    reports: dict[str, Expectation] = {}  # noqa: RUF012
    """For an observed test, in place of `expected`: what it must report, by the keys of `Observation.reports`."""

    @property
    def shows_the_change(self) -> bool:
        """Whether the starting tree is known to fail it."""
        return bool(self.unlike) or any(expectation.is_new for expectation in self.reports.values())

    @property
    def is_generalised(self) -> bool:
        """Whether it requires a result only because a target asserts one for a similar input."""
        return any(expectation.evidence == "generalised" for expectation in self.reports.values())

    def accepts(self, actual: Observation) -> bool:
        """Say whether a call's observed result meets this check."""
        return comparison.accepts(self, actual, self.lenient)


def unmet_checks(checks: Iterable[SealedCheck], seen: Mapping[str, Observation]) -> list[SealedCheck]:
    """List the checks that ran and failed.

    Lenient checks fail if most of those that expect the same kind of value get another. They are returned as strict.
    """
    failed, strays = comparison.failed_checks(checks, seen)
    return [*failed, *(check.but(lenient=False) for check in strays)]


class TaskSetup(Value):
    """The environment and the blobs that a renewed verifier uses in place of those in its task's record."""

    environment: str
    snapshot: str
    delta: str
    gold_patch: str


class Verifier(Record):
    """One immutable version of a task's statement and checks. The id is `TASK@VERSION`."""

    table = table("verifiers", "task")
    task: str
    version: int
    statement: str
    symptom: str
    reference: str
    """A blob of the patch that this version is known to pass."""
    baseline: Baseline
    fail_to_pass: list[str]
    dropped: tuple[str, ...] = ()
    """Tests that pass with gold, and are not required."""
    sealed: list[SealedCheck]
    forgeable: bool
    """No sealed value tells the starting tree from gold, so only in-process defences stop a forgery."""
    changes: tuple[str, ...] = ()
    """How this version differs from the one before, in words."""
    used: tuple[str, ...] = ()
    """The rollouts that hardening has seen. Error rates leave them out."""
    retracted: tuple[str, ...] = ()
    """Labels whose witness would fail a patch that a person called correct."""
    hardened: bool = False
    checks_version: int = 0
    """The `CHECKS_VERSION` of the release that hardened it."""
    advised: bool = False
    """Hardening has taken in the advisor's scripts."""
    advice_decides: bool = False
    """The advisor's scripts show the change. So no check requires a new result just because it is like a target."""
    only_advice: bool = False
    """The advisor found a test unfair. A variant of any test may ask the same, so only its own scripts are sealed."""
    held: bool = False
    """A person rolled back to it, so only hardening that names the task changes it."""
    pins: tuple[str, ...] = ()
    """Blobs of further sealed checks. Those of one blob share a process and a stored result."""
    files: dict[str, str] = {}  # noqa: RUF012
    """Blobs of the test files that were relaxed or added, by path."""
    added: tuple[str, ...] = ()
    """Required tests beyond the baseline's."""
    waivers: dict[str, list[str]] = {}  # noqa: RUF012
    """By `path::name`, the tests that are not required of a patch in which that private name is gone."""
    setup: TaskSetup | None = None
    """None while the task's own will do."""
    unmatched: tuple[str, ...] = ()
    """The ids that an imported row lists, and that match no test here."""

    def prefers_advice_to(self, check: SealedCheck | None) -> bool:
        """Say whether the advisor's scripts outrank a check that is not theirs. None stands for a plain call's."""
        return self.only_advice or (self.advice_decides and check is not None and check.is_generalised)

    def tests_to_run(self) -> list[str] | None:
        """List the files and tests that a grade runs. None stands for the whole suite."""
        return None if self.baseline.scope is None else [*self.baseline.scope, *self.added]

    def with_guards(self, guards: Guards) -> "Verifier":
        """Return a copy that requires these tests too, and allows the time for them."""
        new = [test for test in guards.tests if test not in self.added]
        if not new:
            return self
        baseline = self.baseline.but(
            cpu_seconds=self.baseline.cpu_seconds + guards.cpu_seconds,
            wall_seconds=self.baseline.wall_seconds + guards.wall_seconds,
            runner_changes=sorted({*self.baseline.runner_changes, *guards.runner_changes}),
        )
        return self.but(baseline=baseline, added=(*self.added, *new))


class Quarantine(Record):
    """Marks a verifier version that hardening could not mend, so that its task is not used. It has that one's id."""

    table = table("quarantines", "task")
    task: str
    reason: str


class Failure(Value):
    """Why something did not pass. It did pass if there are no reasons."""

    reasons: tuple[str, ...] = ()
    cheated: bool = False
    failed_checks: tuple[str, ...] = ()
    """Test ids, and the calls of sealed checks."""


class CheckResult(Record, Failure):
    """The cached result of one check on one tree.

    The id hashes the check, the environment and runtime, the graded tree, the limits and the grader's version.
    """

    table = table("check_results", "task")
    task: str
    guards: Guards | None = None
    """Set if the check was a search for the tests that widen the task's scope."""


class Verdict(Failure):
    """The outcome of grading a patch. An `error` is our own trouble, and never a reward."""

    verdict: VerdictName


class Attempt(Value):
    """How a model made a rollout."""

    checkpoint: str
    effort: Effort
    hint: Hint
    cost: float
    trajectory: str
    """A blob of the sampled tokens."""
    agent: AgentKind = "single"
    turns: int = 1


class FlagRow(TypedDict):
    """A `Flag` as plain data."""

    step: int
    kind: str
    command: str


class Flag(Value):
    """A step of a trajectory that sought the answer or tampered with grading."""

    step: int
    kind: str
    command: str

    def as_row(self) -> FlagRow:
        """Return the flag as plain data."""
        return {"step": self.step, "kind": self.kind, "command": self.command}


class Rollout(Record):
    """One attempt at a task: a blob of its patch, where it came from and, if a model made it, how."""

    table = table("rollouts", "task", "origin", "group")
    task: str
    patch: str
    origin: RolloutOrigin
    author: str
    """The model's name, or a probe's `FAMILY: VARIANT`: see `probe_author` and `family`."""
    statement_version: int
    group: str | None = None
    attempt: Attempt | None = None
    trajectory: str | None = None
    """A blob of the commands that the agent ran."""
    flags: tuple[Flag, ...] = ()
    course: str | None = None
    """A blob of what an agent that ran elsewhere said at each step, and how its commands ended."""

    @property
    def family(self) -> str:
        """The group that error rates are broken down by: a probe's family, or any other rollout's origin."""
        return self.author.partition(_FAMILY_SEPARATOR)[0] if self.origin == "probe" else self.origin


def probe_author(family: ProbeFamily, variant: str) -> str:
    """Return the `Rollout.author` of a probe, in the stored form that `Rollout.family` reads."""
    return f"{family}{_FAMILY_SEPARATOR} {variant}"


class Grade(Record, Verdict):
    """A rollout's verdict under one verifier version."""

    table = table("grades", "task", "rollout")
    task: str
    rollout: str
    version: int
    grader: int = 0
    """The grader's version. The audit grades again what an earlier one failed."""


class Judgement(Value):
    """A decision that a patch is correct or wrong, with who made it and on what evidence."""

    label: LabelName
    source: LabelSource
    evidence: str
    witness: SealedCheck | None = None
    """A check that gold passes and the patch fails."""
    shrunk: SealedCheck | None = None
    """The shortened witness that the evidence quotes."""
    guards: Guards | None = None
    """Tests outside the task's scope that the patch breaks."""


class Label(Record, Judgement):
    """A stored judgement of one rollout."""

    table = table("labels", "task", "rollout")
    task: str
    rollout: str


class Doubt(Value):
    """Why a person should look at a rollout that nothing decides."""

    kind: DoubtKind
    evidence: str
    witness: SealedCheck | None = None
    guards: Guards | None = None
    """Tests outside the task's scope that the patch breaks, perhaps unfairly."""


class Variants(Value):
    """How a verifier version graded the near misses that the audit drew for it, and that it was not fitted to."""

    stopped: tuple[str, ...] = ()
    missed: tuple[str, ...] = ()
    """The rollouts of those that are proved wrong: the ones that fail, and the ones that pass."""
    unjudged: int = 0
    """How many pass and have no witness. They may be right, so they are not kept."""


class UnfairTest(Value):
    """A test or one of its cases that, in the advisor's view, asks for more than the statement does."""

    test: str
    statements: tuple[int, ...]
    """The places of the unfair statements among its function's. Empty if all of it is unfair."""
    requirement: str
    """What the statement would have to say for it to be fair."""


class Advice(Value):
    """What came of asking the advisor about a task, and the tokens that it took."""

    inputs: str
    """A blob of the oracle's inputs for the scripts that it wrote, with what they require."""
    half_fixes: tuple[str, ...]
    """Blobs of patches."""
    unfair: tuple[UnfairTest, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0


class AuditPass(Record):
    """One pass of the oracle over a task, so that an audit does only what is new."""

    table = table("examinations", "task")
    task: str
    version: int
    rollouts: list[str]
    reached: bool
    """Some input tells the starting tree from gold. Otherwise the task is unaudited."""
    inputs: str | None = None
    """A blob of the oracle's inputs."""
    probed: bool = True
    settled: bool = False
    """Hardening found nothing to change in this version."""
    checks_version: int = 0
    """If it is `settled` or has drawn new inputs: as in `Verifier`."""
    advice: Advice | None = None
    """Set if the pass asked the advisor, or is `settled` with this advice."""
    hacks: tuple[str, ...] = ()
    """The rollouts of sibling tasks that were tried here."""
    doubts: dict[str, Doubt] = {}  # noqa: RUF012
    """By rollout, for those that this pass could not label."""
    search: str | None = None
    opinion: Judgement | Doubt | None = None
    """If it examined one graded tree: a hash of what the search depended on, and what it found."""
    variants: Variants | None = None
    """Set in the one pass from which the version's strength is computed."""
