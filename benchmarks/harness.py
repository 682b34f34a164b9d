"""Take one training step through each of three harnesses, with the default small model.

The harnesses are mini-swe-agent as in `examples/harness.toml`, a loop on the `anthropic` client, and that loop when it
cuts its history. The sampler's replies are recorded apart from the gateway, and compared with what the job trains on.
"""

import shlex
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from support.lab import MODEL, Lab, add_folder_option, new_lab
from support.reporting import Target, at_least, at_most, figure, make_parser, report

from swe_flywheel.api.machine import stop_background_work
from swe_flywheel.flows import commands
from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.modeling.packing import sampled_only
from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler
from swe_flywheel.trainer.sampling.protocol import Completion, Request

SETTINGS = {
    "mining": {"kinds": ["mutation"]},
    "model": {"name": MODEL, "agent": "command", "turns": 3, "output_tokens": 600},
    "sampler": {"backend": "transformers"},
    "training": {"groups": 1, "samples": 4, "calibration_tasks": 0, "audit_every": 0, "include_forgeable": True},
}
LOOP = """
import anthropic, os, subprocess, sys
client, messages = anthropic.Anthropic(), [{"role": "user", "content": os.environ["FLYWHEEL_TASK"]}]
while True:
    with client.messages.stream(model="policy", system="Reply with a command.", messages=messages, max_tokens=48) as it:
        reply = it.get_final_text()
    ran = subprocess.run(reply, shell=True, capture_output=True, text=True, errors="replace")
    messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": (ran.stdout + ran.stderr)[:200]}]
    if "--cut" in sys.argv:
        del messages[1:-2]
"""


def harnesses() -> dict[str, dict[str, Any]]:
    """Return the table `[harness]` for each."""
    example = tomllib.loads((Path(__file__).parents[1] / "examples/harness.toml").read_text())
    loop = {"install": ["pip install anthropic"], "command": shlex.join(["/harness/bin/python", "-c", LOOP])}
    return {
        "mini-swe-agent": example["harness"],
        "anthropic": loop,
        "cut history": loop | {"command": f"{loop['command']} --cut"},
    }


def measure(name: str, lab: Lab) -> Iterator[Target]:
    """Train for one step, and yield how the batch compares with the replies."""
    sampled: list[list[int]] = []
    sample = TransformersSampler.sample

    def recording(self: Any, requests: Sequence[Request], temperature: float) -> Iterator[list[Completion]]:
        for request, replies in zip(requests, sample(self, requests, temperature), strict=True):
            if request.messages:  # The sampler's trial has none.
                sampled.extend(request.prompt + reply.tokens for reply in replies)
            yield replies

    home = lab.home()
    with patch.object(TransformersSampler, "sample", recording):
        result = commands.train(home, "train", "base", 1, True)
    stop_background_work(home)
    folder = JobFolder(home.path / "jobs" / result["checkpoint"])
    batch = folder.batch(1)
    assert batch
    trained = []  # For each reply: all that precedes it in its sequence, and itself.
    for group in batch["groups"]:
        for each in group["samples"]:
            places = set(sampled_only(each, list(range(len(each["tokens"])))))
            trained += [group["prompt"] + each["tokens"][: end + 1] for end in places if end + 1 not in places]
    sequences = sum(len(group["samples"]) for group in batch["groups"])
    yield figure(f"{name}: sequences for each rollout", sequences / len(batch["notes"]), 2)
    same = sum(map(list.__eq__, sorted(sampled), sorted(trained))) / max(len(sampled), len(trained))
    yield at_least(f"{name}: % of {len(sampled)} replies trained on with their own ids and prompt", 100 * same, 100)
    yield at_most(f"{name}: KL between sampler and trainer", folder.metrics(1)["kl"], 0.01, 5)
    yield figure(f"{name}: the gradient's norm", folder.metrics(1)["gradient_norm"], 3)


def main() -> None:
    parser = make_parser(__doc__)
    add_folder_option(parser)
    options = parser.parse_args()
    targets: list[Target] = []
    with new_lab(options.folder, SETTINGS) as lab:
        lab.mine("train", "train", options.source or ["pypi:inflection==0.5.1"], 2)
        for name, harness in harnesses().items():
            with lab.but(harness=harness).branch("run") as branch:
                targets += measure(name, branch)
    report(targets, options.json)


if __name__ == "__main__":
    main()
