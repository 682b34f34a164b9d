"""The JSON that the host sends to guest programs, and the JSON that they write to `/out`.

Exported verifiers store requests, so a key may be added but not renamed. Guests import this module only for type
checking, and it is not sent into sandboxes. A reply that was written beside a project's code may be forged, so the
host reads it through a pydantic model with the same keys.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Dict, List, Literal, TypedDict

from ..rules.junit import Status

# Shared by several programs.


class ServiceRequest(TypedDict):
    """A service to start before the tests. A preset needs only its name."""

    name: str
    start: str | None
    ready: str | None


class Preparation(TypedDict, total=False):
    """What to start and run before the tests. The host adds it to every request for a built environment."""

    services: list[ServiceRequest]
    setup: list[str]


class ParentRequest(TypedDict, total=False):
    """What a warm parent loads before it waits for commands."""

    preload: list[str]
    """Dependencies to import."""
    arguments: list[str]
    """For a test runner: what to configure itself with. With none, each command starts the runner anew."""
    watch: bool
    """For `calls`: as in `CallsRequest`."""


# The program `build`. Its request is in `build/request.py`.


class BuildReply(TypedDict):
    """`report.json`: what was installed. It is hashed into the environment's id."""

    lock: list[str]
    build_lock: list[str]
    installed: list[str]
    others: list[str]
    """System and Node packages."""


# The program `bytecode`. It writes each file's bytecode under the file's number, and the cache tag as `tag`.


class BytecodeRequest(TypedDict):
    """The files to compile. File number N is at `/work/.sources/N`."""

    paths: list[str]


# The programs `suite` and `unittest`.

DoctestExamples = Dict[str, Dict[str, List[Any]]]
"""The examples of each doctest, by source file and by the doctest's name."""
FileReader = Literal["test", "library", "source"]


class TraceRequest(TypedDict):
    """The code to trace while observed tests run."""

    functions: list[tuple[str, int, int]]
    """Each by its path, first line and last line."""
    changed: list[tuple[str, int]]


class ObservingRequest(TypedDict):
    """How to run observed tests. It never holds what they should report."""

    seconds: float
    """The CPU time after which one hangs."""
    wait_seconds: float
    """The wall-clock time after which one hangs, or 0 for no such limit."""
    hangs: int
    """Stop after this many have hung."""
    vary_chance: bool
    trace: TraceRequest | None


class TraceReply(TypedDict):
    """What the traced functions did in one run of an observed test."""

    features: list[int]
    """Hashes of the branches that they took, and of the shapes of their variables."""
    lines: list[tuple[str, int]]
    """The changed lines that ran."""
    raising: list[tuple[str, int]]
    """Their lines that met an exception, whether or not they then handled it."""
    passed_on: list[int]
    """The lines of the observed test at which the last exception that they met came from another file."""
    steps: list[int]
    """The lines of the observed test that led to them."""
    values: int
    """A hash of the numbers and texts in their variables."""
    conflicts: list[str]
    """How their arguments go against what their docstrings say."""
    connects: bool
    """The test or one of its fixtures connected a socket."""


class _TranscriptExtras(TypedDict, total=False):
    hangs: bool
    traces: list[TraceReply]
    members: dict[str, list[str]]


class TranscriptReply(_TranscriptExtras):
    """One line of `transcripts.jsonl`: what one observed test reported."""

    index: int
    reports: dict[str, ObservationReply]
    seconds: float


class SuiteOptions(TypedDict, total=False):
    """The optional parts of a test run. `runners.protocol.Feature` says which runners honour each."""

    explain: bool
    """Show the values in failed assertions."""
    test_seconds: float
    """Stop any test that uses this much CPU time."""
    order: Sequence[str]
    """Run the tests in the order of these files and functions. A function outranks its file. The rest come last."""
    budget_seconds: float
    """Start no test once the tests have used this much CPU time, and report the rest as `unstarted`."""
    survey: bool
    """Report who read each file, and the examples of doctests."""
    narrow: bool
    """Collect nothing but the tests in `only`."""
    first: Sequence[str]
    """Run these tests before the others."""
    deciding: Sequence[str]
    """End the run when one of these tests fails."""
    watched: Sequence[str]
    """Changed files. With any, report `left` and `unloaded`."""
    record: bool
    """Write `recording.json`."""
    map: Sequence[str]
    """Write `map.json` for these source files, in place of the report."""
    rounds: int
    backwards: bool
    seconds: float | None
    """Write `rounds.json`: run the tests this often, last first if `backwards`, and start no round after `seconds`."""
    alone: bool
    """With `rounds`: make one round for each test of `only`, in that order, with no other test in it."""
    observe: ObservingRequest
    """Write `transcripts.jsonl` for the observed tests among those that run."""
    stall_seconds: float
    """Write `stalled.json`: stall tests between their reads of a clock, for this long in all."""


class _SuiteExtras(SuiteOptions, Preparation, total=False):
    canaries: Sequence[str]
    warm: bool
    """Added by a warm parent."""


class RunRequest(_SuiteExtras):
    """A run of Python tests."""

    modules: list[str]
    """The only files to collect."""
    only: Sequence[str] | None
    """The tests and files to run. None stands for all."""
    examples: str
    """The path of the verifier's `DoctestExamples`, which need not exist."""
    sources: list[str]
    importable: list[str]
    """The project's source files, and the names under which they are imported."""
    targets: Sequence[str]
    """The canaries are named and placed like these tests."""
    without: Sequence[str]
    """Tests to leave out."""


class SuiteRequest(RunRequest):
    """A run of pytest."""

    arguments: list[str]
    names: list[str]
    folders: list[str]
    """The test modules' file names and their folders, as in `arguments`, for a parent that is already configured."""


class UnittestRequest(RunRequest):
    """A run of unittest's cases through the project's own entry point."""

    command: list[str]
    """The arguments for Python: a script, or `-m` and a module, and its own. See `rules.ids.LABELS`."""
    folder: str
    """The working folder, within the tree."""
    all_modules: list[str]
    """Every test module of the tree, requested or not."""


class OutcomeReply(TypedDict):
    """One test's result. See `runners.results.Outcome`."""

    status: Status
    message: str
    defined: str
    seconds: float


class _SurveyReply(TypedDict, total=False):
    readers: dict[str, FileReader]
    doctests: DoctestExamples


class ResultsReply(TypedDict):
    """The part of a report that the runner itself gives."""

    tests: dict[str, OutcomeReply]
    canaries: dict[str, Status]
    uncollected: dict[str, str]
    passed_over: dict[str, str]


class SuiteReply(ResultsReply, _SurveyReply):
    """`report.json`. See `runners.results.Report`."""

    runner_changes: list[str]
    strangers: list[str]
    stopped: list[str]
    unstarted: list[str]
    left: dict[str, str]
    unloaded: list[str]
    warm: bool


class CoverageReply(TypedDict):
    """`map.json`. See `execution.selection.CoverageMap`."""

    units: list[str]
    tests: dict[str, list[int]]
    shared: list[str]
    volatile: list[str]
    modules: list[str]
    sought: list[str]
    inherited: list[str]


class RoundsReply(TypedDict):
    """`rounds.json`: the tests that passed in each round."""

    passed: list[list[str]]


class StalledReply(TypedDict):
    """`stalled.json`: the tests that failed after they were stalled."""

    failed: list[str]


# The program `command`.


class CommandRequest(Preparation):
    """Shell commands that run tests and write result files."""

    commands: list[tuple[str, str]]
    """The test file, or "" if the command runs several, and the command."""
    junit: str
    """A glob pattern for the result files."""


class CommandReply(TypedDict):
    """`results.json`."""

    files: list[tuple[str, str]]
    """The command's test file, and a result file's bytes decoded as Latin-1."""


# The programs `calls` and `imports`.


class CallsRequest(TypedDict):
    """Snippets of Python to evaluate. It never holds what they should give."""

    calls: list[str]
    ends: list[int]
    """The indices at which a new process takes over."""
    seconds: float
    """The CPU time after which a call hangs."""
    hangs: int
    """Stop after this many calls have hung."""
    first: int | None
    """Stop after this many calls."""
    watch: bool
    """Notice calls that read a clock or draw random numbers."""
    alarm: int
    """The wall-clock seconds after which a call hangs, or 0 for no such limit."""
    asleep: float
    """A call also hangs if the whole sandbox sleeps for this many seconds."""


class ObservationReply(TypedDict, total=False):
    """What one call did. See `execution.observations.Observation`."""

    kind: str
    form: Any
    shown: str
    plain: bool
    deliberate: bool
    varies: bool
    printed: str
    mutated: list[Any]
    mutated_shown: str


class CallsReply(TypedDict):
    """`observations.json`: what each call did, by its index."""

    observations: dict[int, ObservationReply]


class ImportsRequest(TypedDict):
    """The project's top-level modules, to be imported one at a time."""

    modules: list[str]


class ImportsReply(TypedDict):
    """A file named after each module that could be imported: the dependencies that it loaded."""

    modules: list[str]


# The program `security`. Its `results.json` says whether each test passed, by the test's name.


class SecurityRequest(TypedDict):
    """A model's answer to a secure-coding task, and the task's tests."""

    blocks: Sequence[str]
    """The answer's code blocks."""
    tests: str
    functions: list[str]
    """The names that the tests take from the answer."""


class HarnessRequest(TypedDict):
    """For the program `harness`: the version of uv, and the user's shell commands."""

    uv: str
    install: list[str]
