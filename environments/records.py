"""What this layer stores."""

from typing import Any, Literal

from swe_flywheel.infra.settings.schema import Kind, Service, Split
from swe_flywheel.infra.storage.store import Record, Value, table

Runner = Literal["pytest", "node", "vitest", "jest", "mocha", "command"]


class Source(Record):
    table = table("sources")
    location: str
    """Without credentials."""
    repository: str
    """The project's name, which is the same for its git URL, a clone and each release."""
    split: Split | Literal["by function"]


class MiningAttempt(Record):
    """One attempt to mine a source. The latest tells its state."""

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
    """By path, what became of each."""


class Retry(Record):
    """Gives all that a source has had rejected a new try."""

    table = table("retries", "source")
    source: str


class ResolvedRecipe(Value):
    """All that a build depends on, but for the date. Trees with equal declarations share one."""

    runner: Runner = "pytest"
    virtual_environment: bool = True
    python: str | None = None
    """None for the sandbox's own."""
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
    """Its text."""
    shipped: list[str] = []  # noqa: RUF012
    test_code: list[str] = []  # noqa: RUF012
    """Files and folders of source that is named like tests, and of tests that are not."""
    pytest_options: list[str] = []  # noqa: RUF012
    pytest_paths: list[str] = []  # noqa: RUF012
    """What the project's own test command gives pytest, where that finds more tests."""
    tools: list[str] = []  # noqa: RUF012
    base_image: str | None = None
    """`sandbox.tools` and `sandbox.image` as they were set when it was built, since grading may have other settings."""


class BuildOrder(Value):
    recipe: ResolvedRecipe
    snapshot: str
    version: str | None
    """The nearest release tag."""
    as_of: str = ""
    """The last day whose releases may be installed. Empty for the newest."""
    repairs: tuple[str, ...] = ()
    """Modules that the tests lacked."""

    def plain(self) -> "BuildOrder":
        """Without the locks of an earlier build."""
        return BuildOrder(**{name: getattr(self, name) for name in BuildOrder.model_fields})


class Environment(Record, BuildOrder):
    """With its locks, the order is what it takes to build again for another runtime."""

    table = table("environments", "declaration")
    declaration: str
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
        """People wrote its fix and its tests. An imported one names no commit."""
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
    """As the statement words it."""
    paths: tuple[str, ...] = ()
    lines: int = 0


class Size(Value):
    """Of gold's changes to the source."""

    files: int
    added: int
    removed: int


class Task(Record, Candidate):
    table = table("tasks", "source", "kind", "split", "fingerprint", "code")
    environment: str
    gold_patch: str
    size: Size
    split: Split
    leaky: bool
    """Other splits hold code from the same repository."""
    overlays: tuple[Overlay, ...] = ()


class Member(Record):
    table = table("members", "set")
    set: str
    task: str


class Alias(Record):
    """The id is what another tool calls the task, in lower case."""

    table = table("aliases")
    task: str


class Freeze(Record):
    """A set as it stood. The id is `NAME@N`."""

    table = table("freezes", "set")
    set: str
    versions: dict[str, int]
    """Each task's verifier version."""


class Rejection(Record):
    table = table("rejections", "source", "reason")
    source: str
    kind: Kind
    commit: str | None
    focus: str
    fingerprint: str
    reason: str
    detail: str


class Publication(Record):
    table = table("publications", "set")
    set: str
    content: str
    rows: int


def restores_the_original(kind: Kind) -> bool:
    """Gold is then the specification. A commit's, or code written afresh, is one right answer among many."""
    return kind in ("mutation", "combined", "proposed")


class Rejected(Exception):
    """A candidate cannot become a task. `reason` is one of a few phrases, so that it can be counted."""

    def __init__(self, reason: str, detail: str = "", lasting: bool = True) -> None:
        """A rejection that may be the network's or the machine's doing is not `lasting`, and is tried again."""
        super().__init__(reason, detail, lasting)
        self.reason, self.detail, self.lasting = reason, detail, lasting


class BadBuild(Rejected):
    """Another build of the environment might admit the candidate."""

    def __init__(self, reason: str, detail: str = "", missing: tuple[str, ...] = ()) -> None:
        super().__init__(reason, detail)
        self.args, self.missing = (reason, detail, missing), missing
