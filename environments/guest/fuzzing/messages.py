"""What the host sends to the input search, and what the search writes to `/out/explored.json`."""

from __future__ import annotations

from typing import Literal, TypedDict

SeedGroup = Literal["target", "near", "around"]
"""A seed comes from a target test, or else it runs a changed function, or else it only runs a changed file."""


class _OptionalExplorationKeys(TypedDict, total=False):
    tries: int
    """How many random variations to draw. Needed unless `shrink` is set."""


class ExplorationRequest(_OptionalExplorationKeys):
    """One search. Wherever a file is given as a number, that is its index in `paths`."""

    seeds: list[tuple[str, bool]]
    """The calls to start from, each with whether it comes from a target test."""
    shrink: bool
    """Look for smaller forms of the first seed, and not for new inputs."""
    seed: int
    """For the random draws."""
    effort: int
    """The budget for variations, in traced events. The other stages each get a fraction of it besides."""
    paths: list[str]
    """The files to trace."""
    focus: list[tuple[int, int, int]]
    """The file, first line and last line of each changed function."""
    changed: list[tuple[int, int]]
    """The file and number of each changed line."""
    mutants: list[tuple[int, int, int, str]]
    """For each mutant of gold: its file, its function's first line, the mutated line and the function's new source."""
    numbers: list[float]
    """The numbers in the changed code."""
    words: list[str]
    """The short strings and words in the changed code."""
    options: list[str]
    """Every short string in the files."""
    zero: bool
    """The changed code compares a variable with zero."""


class InputReport(TypedDict):
    """One input that the search kept."""

    call: str
    seed: int
    """The index of the seed that it is, or was varied from."""
    group: SeedGroup
    distance: int
    """How far it strays from the tests. See `input_validity`."""
    novel: bool
    """It was the first to take some branch."""
    pointed: bool
    """It tries a constant of the changed code, or a function that no test calls."""
    runs_the_change: bool
    cost: int
    """In traced events."""
    path: int
    """A hash of the branches that it takes through the changed functions."""
    kills: list[int]
    """The indices of the mutants that it tells from gold."""


class ExplorationReply(TypedDict):
    """The inputs that the search kept, in the order in which it found them."""

    found: list[InputReport]
