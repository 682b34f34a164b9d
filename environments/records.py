"""The records that this layer stores, and the exceptions that reject a candidate task."""

from typing import Any, Literal

from pydantic import Field

from swe_flywheel.infra.settings.sections import Kind, Service, Split
from swe_flywheel.infra.storage.records import Record, Value, table

LanguageName = Literal["python", "javascript", "unknown"]
"""`roles.languages` says what can be done with each. A plain test command may run any, so its language is unknown."""


class Source(Record):
    """A repository, folder or release that tasks are mined from."""

    table = table("sources")
    location: str
    """Without credentials."""
    repository: str
    """The project's name, which is the same for its git URL, a clone and each release."""
    split: Split | Literal["by function"]


class MiningAttempt(Record):
    """One attempt to mine a source. The latest attempt gives the source's state."""

    table = table("visits", "source")
    source: str
    settings: dict[str, Any]
    """Its entry of `[[sources]]`, without credentials."""
    request: dict[str, Any]
    """The set, kinds, limit and overlays that were asked for."""
    license: str | None = None
    error: str | None = None
    log: str | None = None
    """A blob of its build's output."""
    credentials: dict[str, str] = {}  # noqa: RUF012
    """What was done with each credential that was found, by path."""
    finished: bool = True
    """False in the record that is made when it starts."""


class Retry(Record):
    """A request to try again all the candidates of a source that were rejected before it."""

    table = table("retries", "source")
    source: str


def _default_language(fields: dict[str, Any]) -> LanguageName:
    """Give the language of a recipe that was stored without one. Only six runners wrote such recipes."""
    if fields.get("runner") in ("node", "vitest", "jest", "mocha"):
        return "javascript"
    return "python" if fields.get("runner") == "pytest" else "unknown"


class ResolvedRecipe(Value):
    """Everything that a build depends on, except the date. Trees with equal recipes share a build."""

    runner: str = "pytest"
    """The name of a runner in `runners.registry`."""
    language: LanguageName = Field(default_factory=_default_language)
    """The runner's language. It is copied here for the code that the runners themselves depend on."""
    virtual_environment: bool = True
    python: str | None = None
    """The version, as `3.N`. None stands for the sandbox's own."""
    projects: list[str]
    """Folders of the tree that are installed, as links."""
    requirements: list[str]
    build_requirements: list[str] = []  # noqa: RUF012
    node_packages: dict[str, str] = {}  # noqa: RUF012
    roots: list[str]
    """Folders of the tree that go on the import path."""
    build_inputs: str
    """A hash of the packaging metadata and of sources that get compiled."""
    install: list[str] = []  # noqa: RUF012
    setup: list[str] = []  # noqa: RUF012
    test: str | None = None
    junit: str | None = None
    test_files: list[str] = []  # noqa: RUF012
    variables: dict[str, str] = {}  # noqa: RUF012
    system_packages: list[str] = []  # noqa: RUF012
    services: list[Service] = []  # noqa: RUF012
    image: str | None = None
    dockerfile: str | None = None
    """The Dockerfile's text."""
    shipped: list[str] = []  # noqa: RUF012
    """Files and folders of source that is named like tests."""
    test_code: list[str] = []  # noqa: RUF012
    """Files and folders of tests that are not named like tests."""
    pytest_options: list[str] = []  # noqa: RUF012
    pytest_paths: list[str] = []  # noqa: RUF012
    """What the project's own test command gives pytest, where that finds more tests."""
    tools: list[str] = []  # noqa: RUF012
    base_image: str | None = None
    """`sandbox.tools` and `sandbox.image` as they were set when it was built, since grading may have other settings."""


class BuildOrder(Value):
    """A request to build an environment: a recipe, a tree and a date."""

    recipe: ResolvedRecipe
    snapshot: str
    version: str | None
    """The nearest release tag."""
    as_of: str = ""
    """The last day whose releases may be installed. Empty for the newest."""
    repairs: tuple[str, ...] = ()
    """Modules that the tests lacked."""

    def without_locks(self) -> "BuildOrder":
        """Return only the order's own fields. For an `Environment`, that drops the locks of its build."""
        return BuildOrder(**{name: getattr(self, name) for name in BuildOrder.model_fields})


class Environment(Record, BuildOrder):
    """A finished build. Its order and its locks are enough to build it again for another runtime."""

    table = table("environments", "declaration")
    declaration: str
    """A hash of the recipe."""
    lock: list[str]
    build_lock: list[str]
    installed: list[str]
    """Top-level modules of the dependencies."""
    products: str
    """A blob of the files that the build generated inside the tree."""
    log: str


class Candidate(Value):
    """A task that has yet to be admitted."""

    source: str
    kind: Kind
    snapshot: str
    """A blob of the tree with the fix and the hidden tests."""
    delta: str
    """A blob of the edits that turn the snapshot into the starting tree."""
    change: str
    """The commit's message, the kind of mutation, or else the task's kind."""
    focus: str
    """The first function that gold changes, as `path::name`."""
    fingerprint: str
    """A hash of what gold changes, wherever in history it does so."""
    code: str = ""
    """A hash of the focus as gold has it. Tasks that share it share a split."""
    lines: tuple[str, ...] = ()
    """Short hashes of the lines that gold changes, to tell near-duplicates by."""
    commit: str | None = None
    version: str | None = None
    date: str = ""
    notes: str = ""
    """What a commit added to the changelog, or the name of what is to be written again."""
    leads: tuple[str, ...] = ()
    """For each of several bugs, a call that shows it."""

    @property
    def is_historical(self) -> bool:
        """Whether people wrote its fix and its tests. That holds for an imported task too, which names no commit."""
        return self.kind == "commit"


OverlayName = Literal[
    "only-files",
    "keep-signatures",
    "no-new-dependency",
    "diff-budget",
    "regression-test",
    "changelog",
    "annotate",
    "document",
]


class Overlay(Value):
    """A requirement beyond the fix, which a program decides."""

    name: OverlayName
    requirement: str
    """The requirement as the statement words it."""
    paths: tuple[str, ...] = ()
    lines: int = 0


class Size(Value):
    """The size of gold's changes to the source, in files and lines."""

    files: int
    added: int
    removed: int


class CpuCost(Value):
    """The CPU seconds that it took to decide a candidate, without its builds."""

    sandboxes: float = 0
    host: float = 0

    def __add__(self, other: "CpuCost") -> "CpuCost":
        return CpuCost(sandboxes=round(self.sandboxes + other.sandboxes, 2), host=round(self.host + other.host, 2))


class Task(Record, Candidate):
    """An admitted candidate, with its environment, gold patch and split."""

    table = table("tasks", "source", "kind", "split", "fingerprint", "code")
    environment: str
    gold_patch: str
    size: Size
    split: Split
    leaky: bool
    """Other splits hold code from the same repository."""
    overlays: tuple[Overlay, ...] = ()
    cost: CpuCost | None = None


class Member(Record):
    """A task's membership of a set."""

    table = table("members", "set")
    set: str
    task: str


class Alias(Record):
    """Another tool's name for a task. The id is that name in lower case."""

    table = table("aliases")
    task: str


class Freeze(Record):
    """A frozen set: its tasks and their verifiers at one moment. The id is `NAME@N`."""

    table = table("freezes", "set")
    set: str
    versions: dict[str, int]
    """Each task's verifier version."""


class Rejection(Record):
    """A candidate that did not become a task, and why."""

    table = table("rejections", "source", "reason")
    source: str
    kind: Kind
    commit: str | None
    focus: str
    fingerprint: str
    reason: str
    """The value of a `RejectionReason`."""
    detail: str
    cost: CpuCost | None = None


class Publication(Record):
    """One publication of a set as a dataset."""

    table = table("publications", "set")
    set: str
    content: str
    rows: int


def restores_the_original(kind: Kind) -> bool:
    """Say whether gold only undoes a bug that we planted, and so is the specification.

    A commit's fix, or code that is written afresh, is one right answer among many.
    """
    return kind in ("mutation", "combined", "proposed")


class Rejected(Exception):
    """A candidate cannot become a task. `reason` is a `RejectionReason`, so that it can be counted."""

    def __init__(self, reason: str, detail: str = "", lasting: bool = True) -> None:
        """Reject for good, or, if the network or the machine may be the cause, with `lasting=False` to try again."""
        super().__init__(reason, detail, lasting)
        self.reason = str(reason)
        self.detail = detail
        self.lasting = lasting


class BadBuild(Rejected):
    """A rejection that another build of the environment might avoid. `missing` names modules that the tests lack."""

    def __init__(self, reason: str, detail: str = "", missing: tuple[str, ...] = ()) -> None:
        super().__init__(reason, detail)
        self.args = (reason, detail, missing)  # So that it survives pickling.
        self.missing = missing
