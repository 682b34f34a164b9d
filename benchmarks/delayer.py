"""Simulate the prefill delayer on H100s: on one engine, and on data-parallel engines that step together.

The traffic is generated. A client is an agent, which sends its next turn to the same engine once its command has run.
Only that turn's new tokens are read, since the rest are in the prefix cache.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import product
from random import Random
from statistics import median
from typing import NamedTuple

from support.reporting import Target, figure, make_parser, report

from swe_flywheel.trainer.sampling.vllm.plugin.flywheel_delayer import DelayLimits, SchedulerState, should_delay_prefill

CLIENTS_PER_ENGINE = 32
ENGINES = (1, 8)
SIMULATED_SECONDS = 120
TOKENS_PER_STEP = 8192
# For Llama-3.1-8B on one H100 with vLLM 0.8.4, from `coefficients.yaml` of inference-sim/inference-sim.
SECONDS_PER_STEP = 5753e-6
SECONDS_PER_PROMPT_TOKEN = 17.25e-6
SECONDS_PER_DECODED_TOKEN = 6.0e-6
LIMITS = DelayLimits(seconds=0.2, prompts=4)
INTERVAL = 16


class Traffic(NamedTuple):
    """The bounds between which each is drawn, log-uniformly."""

    new_tokens: tuple[float, float]
    reply_tokens: tuple[float, float]
    command_seconds: tuple[float, float]


TRAFFIC = {
    "one-line edits": Traffic((100, 200), (8, 30), (0.001, 0.002)),
    "shell agent": Traffic((50, 2000), (50, 1000), (0.01, 2)),
}


class Turn(NamedTuple):
    """One request of a client."""

    sent_at: float
    new_tokens: int
    reply_tokens: int


@dataclass
class Engine:
    """One engine's queues."""

    coming: list[Turn]
    """A heap of the turns whose commands are still running."""
    waiting: deque[Turn] = field(default_factory=deque)
    last_steps: list[int] = field(default_factory=list)
    """A heap with the last step of each turn that is being decoded."""

    def state(self, now: float) -> SchedulerState:
        """Take in the turns that have been sent, and describe the queues."""
        while self.coming and self.coming[0].sent_at <= now:
            self.waiting.append(heappop(self.coming))
        tokens = sum(turn.new_tokens for turn in self.waiting)
        longest_wait = now - self.waiting[0].sent_at if self.waiting else 0
        return SchedulerState(len(self.last_steps), 0, len(self.waiting), tokens, longest_wait, TOKENS_PER_STEP)

    def admit(self, step: int) -> list[Turn]:
        """Begin as many of the waiting turns as one step reads."""
        admitted: list[Turn] = []
        while self.waiting and sum(turn.new_tokens for turn in admitted) < TOKENS_PER_STEP:
            admitted.append(turn := self.waiting.popleft())
            heappush(self.last_steps, step + turn.reply_tokens - 1)
        return admitted


def _together(states: Sequence[SchedulerState], step: int) -> list[bool]:
    """Release every engine's prompts as soon as one engine's delay ends."""
    return [all(should_delay_prefill(state, LIMITS) for state in states if state.prompts)] * len(states)


Policy = Callable[[Sequence[SchedulerState], int], list[bool]]
"""Says, for each engine, whether it only decodes in this step."""
POLICIES: dict[str, Policy] = {
    "off": lambda states, step: [False] * len(states),
    "our delayer": lambda states, step: [should_delay_prefill(state, LIMITS) for state in states],
    "our delayer, if engines released together": _together,
    f"vLLM's interval of {INTERVAL}": lambda states, step: [bool(each.decoding and step % INTERVAL) for each in states],
}


def simulate(traffic: Traffic, count: int, policy: Policy) -> tuple[float, float]:
    """Return the tokens a second, and the median seconds to a first token. A step waits for its slowest engine."""
    rng = Random(0)

    def next_turn(now: float) -> Turn:
        new_tokens, reply_tokens, seconds = (low * (high / low) ** rng.random() for low, high in traffic)
        return Turn(now + seconds, round(new_tokens), round(reply_tokens))

    engines = [Engine(sorted(next_turn(0) for _ in range(CLIENTS_PER_ENGINE))) for _ in range(count)]
    now, step, tokens = 0.0, 0, 0
    waits = []
    while now < SIMULATED_SECONDS:
        states = [engine.state(now) for engine in engines]
        admitted = [
            [] if held else engine.admit(step) for engine, held in zip(engines, policy(states, step), strict=True)
        ]
        now += SECONDS_PER_STEP + max(
            SECONDS_PER_PROMPT_TOKEN * sum(turn.new_tokens for turn in turns)
            + SECONDS_PER_DECODED_TOKEN * state.decoding
            for state, turns in zip(states, admitted, strict=True)
        )
        waits += [now - turn.sent_at for turns in admitted for turn in turns]
        for engine in engines:
            tokens += len(engine.last_steps)
            while engine.last_steps and engine.last_steps[0] <= step:
                heappop(engine.last_steps)
                heappush(engine.coming, next_turn(now))
        step += 1
    return tokens / now, median(waits)


def targets() -> Iterator[Target]:
    """Yield each policy's change in throughput from having no delay, and its wait."""
    for (name, traffic), count in product(TRAFFIC.items(), ENGINES):
        results = {policy: simulate(traffic, count, delays) for policy, delays in POLICIES.items()}
        for policy, (speed, wait) in results.items():
            title = f"simulated {name}, {count} x H100, {policy}"
            yield figure(f"{title}: change in throughput (%)", 100 * (speed / results["off"][0] - 1), 1)
            yield figure(f"{title}: ms to the first token", 1000 * wait, 0)


def main() -> None:
    report(list(targets()), make_parser(__doc__, reads_sources=False).parse_args().json)


if __name__ == "__main__":
    main()
