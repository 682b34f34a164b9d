"""Walking a person through the review queue."""

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from swe_flywheel.api import Flywheel

_ANSWERS = {name[:length]: name for name in ("correct", "wrong", "skip", "quit") for length in (1, len(name))}


def walk(flywheel: "Flywheel", result: dict[str, Any]) -> dict[str, Any]:
    """Each label is stored as it is given."""
    from swe_flywheel.cli.views import rollout

    labelled = 0
    for number, one in enumerate(result["queue"], 1):
        print(f"\n{'=' * 30} {number} of {result['waiting']} {'=' * 30}")
        rollout(one)
        answer, note = _ask()
        if answer == "quit":
            break
        if answer != "skip":
            labelled += 1
            for name in (one["id"], *one["same_patch"]):
                flywheel.label(name, answer, note=note)
    return result | {"labelled": labelled}


def _ask() -> tuple[str, str]:
    while True:
        print("[c]orrect, [w]rong, [s]kip or [q]uit, and a note if you like: ", end="", flush=True)
        word, *note = (sys.stdin.readline() or "quit").lstrip("\ufeff").split(maxsplit=1) or ["skip"]
        if word.lower() in _ANSWERS:
            return _ANSWERS[word.lower()], "".join(note).strip()
