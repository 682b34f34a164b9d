"""What this layer stores."""

from typing import Literal

from swe_flywheel.infra.settings import Kind, Split
from swe_flywheel.infra.store import Record, Value, table


class Source(Record):
    table = table("sources")
    location: str
    """Without credentials."""
    repository: str
    """The project's name, which is the same for its git URL, a clone and each release."""
    split: Split | Literal["by function"]


class Declaration(Value):
    """All that a build depends on. Trees with equal declarations share one."""

    installable: bool
    requirements: list[str]
    roots: list[str]
    """Folders of the tree that go on the import path."""
    modules: list[str]
    """Top-level modules that the tree provides."""
    build_inputs: str
    """A hash of the packaging metadata and of sources that get compiled."""


class Environment(Record):
    table = table("environments", "declaration")
    declaration: str
    recipe: Declaration
    snapshot: str
    version: str | None
    """With `snapshot` and `lock`, what it takes to build again for another runtime."""
    lock: list[str]
    installed: list[str]
    """Top-level modules of the dependencies."""
    products: str
    """A blob of the files that the build generated inside the tree."""


class Candidate(Value):
    """A task that has yet to be admitted."""

    source: str
    kind: Kind
    snapshot: str
    """A blob of the tree with the fix and the hidden tests."""
    delta: str
    """A blob of the changes that turn the snapshot into the starting tree."""
    change: str
    """The commit's message, or the kind of mutation."""
    focus: str
    """The first function that gold changes, as `path::name`."""
    fingerprint: str
    """A hash of what gold changes, wherever in history it does so."""
    commit: str | None = None
    version: str | None = None


class Task(Record, Candidate):
    table = table("tasks", "source", "kind", "split", "fingerprint")
    environment: str
    gold_patch: str
    split: Split
    leaky: bool
    """Other splits hold code from the same repository."""
    overlays: tuple[str, ...] = ()


class Member(Record):
    table = table("members", "set")
    set: str
    task: str


class Rejection(Record):
    table = table("rejections", "source", "reason")
    source: str
    kind: Kind
    commit: str | None
    focus: str
    reason: str
    detail: str


class Publication(Record):
    table = table("publications", "set")
    set: str
    content: str
    rows: int


class Rejected(Exception):
    """A candidate cannot become a task. `reason` is one of a few phrases, so that it can be counted."""

    def __init__(self, reason: str, detail: str = "", lasting: bool = True) -> None:
        """A rejection that may be the network's or the machine's doing is not `lasting`, and is tried again."""
        super().__init__(reason, detail, lasting)
        self.reason, self.detail, self.lasting = reason, detail, lasting
