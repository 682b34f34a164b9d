"""Walks a person through the review queue at the terminal."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Literal

from swe_flywheel.cli.views.output import print_text
from swe_flywheel.cli.views.verifying import print_rollout

if TYPE_CHECKING:
    from swe_flywheel.api.flywheel import Flywheel
    from swe_flywheel.api.results import ReviewQueue

_Answer = Literal["correct", "wrong", "skip", "quit"]
_ANSWERS: tuple[_Answer, ...] = ("correct", "wrong", "skip", "quit")


def review_interactively(flywheel: Flywheel, review: ReviewQueue) -> None:
    """Show each undecided rollout and ask for its label, which is stored at once, also for equal patches."""
    if not review["waiting"]:
        print_text("Nothing is undecided.")
        return
    labelled = 0
    for number, rollout in enumerate(review["queue"], 1):
        print(f"\n{'=' * 30} {number} of {review['waiting']} {'=' * 30}")
        print_rollout(rollout)
        answer, note = _ask()
        if answer == "quit":
            break
        if answer != "skip":
            labelled += 1
            for rollout_id in (rollout["id"], *rollout["same_patch"]):
                flywheel.label(rollout_id, answer, note=note)
    advice = " Run `flywheel harden` to act on the labels." if labelled else ""
    print_text(f"\nLabelled {labelled}; {review['waiting'] - labelled} still undecided.{advice}")


def _ask() -> tuple[_Answer, str]:
    """Ask until there is an answer, and return it with its note. An empty line skips, and the end of input quits."""
    while True:
        print("[c]orrect, [w]rong, [s]kip or [q]uit, and a note if you like: ", end="", flush=True)
        line = sys.stdin.readline()
        if not line:
            return "quit", ""
        words = line.lstrip("\ufeff").split(maxsplit=1)
        if not words:
            return "skip", ""
        note = words[1].strip() if len(words) > 1 else ""
        for answer in _ANSWERS:
            if words[0].lower() in (answer, answer[0]):
                return answer, note
