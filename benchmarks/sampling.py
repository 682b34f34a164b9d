"""Measure how much faster the transformers sampler is than plain `generate`, on one group of samples at a time."""

import time
from collections.abc import Iterator, Sequence

from support.lab import MODEL, new_lab
from support.reporting import Target, at_least, make_parser, report

from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.agents.edit_prompt import token_budget
from swe_flywheel.trainer.agents.factory import AgentSetup, make_edit_prompt
from swe_flywheel.trainer.sampling.factory import open_sampler
from swe_flywheel.trainer.sampling.protocol import Request, Sampler
from swe_flywheel.verifiers.grading.cases import active_cases

SOURCES = ["pypi:semver==3.0.4"]
TASKS = 8
SAMPLES = 8
MOST_TOKENS = 256
PAD_TOKEN = 0
PROMPTS_BY_SETUP = {
    AgentSetup("single", "line", 8192): TASKS,
    AgentSetup("single", "function", 8192): 2,
    AgentSetup("single", "none", 1024): 2,
}


def measure_speedup(sampler: Sampler, prompts: Sequence[list[int]], budget: int) -> float:
    """Return the sampler's tokens per second over `generate`'s. The two take turns, so that load falls on both."""
    import torch  # After the sampler is open, so that both have its thread settings.

    from swe_flywheel.trainer.modeling.loading import load_model

    model = load_model(MODEL)
    our_tokens = plain_tokens = 0
    our_seconds = plain_seconds = 0.0
    for prompt in prompts:
        began = time.perf_counter()
        group = next(sampler.sample([Request(prompt, list(range(SAMPLES)), budget)], 1.0))
        our_seconds += time.perf_counter() - began
        our_tokens += sum(len(completion.tokens) for completion in group)

        began = time.perf_counter()
        sequences = model.generate(
            torch.tensor([prompt], device=model.device),
            do_sample=True,
            top_k=0,
            max_new_tokens=budget,
            num_return_sequences=SAMPLES,
            pad_token_id=PAD_TOKEN,
        )
        plain_tokens += int((sequences[:, len(prompt) :] != PAD_TOKEN).sum())
        plain_seconds += time.perf_counter() - began
    return (our_tokens / our_seconds) / (plain_tokens / plain_seconds)


def targets(sources: Sequence[str]) -> Iterator[Target]:
    """Mine a few tasks, and yield the speedup on their prompts with each hint."""
    with new_lab(None, {}) as lab:
        lab.run("mine", *sources, "--kind", "mutation", "--limit", TASKS)
        home = lab.home()
        sampler = open_sampler(MODEL)
        for setup, count in PROMPTS_BY_SETUP.items():
            cases = active_cases(home.store, "default")[:count]
            prompts = [sampler.encode_prompt(make_edit_prompt(home, case, setup).messages("medium")) for case in cases]
            speedup = measure_speedup(sampler, prompts, min(MOST_TOKENS, token_budget(setup.hint, "medium")))
            say(f"Hint {setup.hint}: {speedup:.1f} times")
            yield at_least(f"hint {setup.hint}: times as fast as generate", speedup, 3, digits=1)


def main() -> None:
    options = make_parser(__doc__).parse_args()
    report(list(targets(options.source or SOURCES)), options.json)


if __name__ == "__main__":
    main()
