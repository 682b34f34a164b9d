"""The JSON that an export writes for the verifier in an image, as `checks.json`.

An image only ever reads the exports of its own release, but users keep both, so the keys do not change.
"""

from __future__ import annotations

from typing import Any, TypedDict

from ..runtime.messages import ObservationReply
from ..runtime.programs import Program


class ProgramRun(TypedDict):
    """One run of a guest program on the graded tree."""

    program: Program
    request: dict[str, Any]
    """That program's request, from `runtime.messages`."""
    output: str
    """The name of the file in `/out` that holds the reply."""
    python: list[str]
    """The interpreter, with its options."""
    cpu_seconds: int
    wall_seconds: float


class OwnershipSpec(TypedDict):
    """The fields of `rules.paths.Ownership`."""

    python: bool
    patterns: list[str]
    scripts: list[str]
    shipped: list[str]
    tested: list[str]
    withheld: list[str]


class SealedCheckSpec(TypedDict):
    """The fields of the host's `SealedCheck`."""

    call: str
    expected: ObservationReply | None
    unlike: ObservationReply | None
    may_refuse: bool
    lenient: bool


class ChecksSpec(TypedDict):
    """One version of a task's verifier. Its files lie beside it in the archive, under `files/`."""

    tests: list[str]
    """The tests that must pass."""
    suite: ProgramRun
    canaries: list[str]
    """The canaries' names. Where the request carries them, only their number counts, and new names are drawn."""
    runner_changes: list[str]
    """The parts of the test runner that gold changes too."""
    waivers: dict[str, list[str]]
    removed: list[str]
    """The verifier's paths that the starting tree has and gold does not."""
    gold_adds: list[str]
    """The paths that gold has and the starting tree does not."""
    known: list[str]
    """Gold's Python files. Any other is the submission's, and is added to the request's `sources`."""
    roots: list[str]
    """The folders that are on the import path."""
    taken: list[str]
    """The top-level modules of the standard library and of the dependencies."""
    ownership: OwnershipSpec
    sealed: list[list[SealedCheckSpec]]
    """The sealed checks, in the groups that are judged together."""
    calls: ProgramRun
    """The run that evaluates their calls."""
