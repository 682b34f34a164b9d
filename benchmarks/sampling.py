"""Is the transformers sampler at least three times as fast as plain `generate`, on one group at a time?"""

import time
from collections.abc import Iterator, Sequence

from lab import MODEL, new_lab
from reporting import Target, parser, report

from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.agents.edit_prompt import token_budget
from swe_flywheel.trainer.agents.factory import AgentSetup, make_edit_prompt
from swe_flywheel.trainer.sampling.factory import open_sampler
from swe_flywheel.trainer.sampling.protocol import Request, Sampler
from swe_flywheel.verifiers.grading.cases import active_cases

TASKS, SAMPLES, MOST_TOKENS = 8, 8, 256


def ratio(sampler: Sampler, prompts: Sequence[list[int]], budget: int) -> float:
    """Of sampled tokens per second. The two take turns, so that load falls on both."""
    import torch  # After the sampler is open, so that both have its thread settings.

    from swe_flywheel.trainer.modeling.loading import load_model

    model, ours, plain = load_model(MODEL), [0, 0.0], [0, 0.0]
    options = {
        "do_sample": True,
        "top_k": 0,
        "max_new_tokens": budget,
        "num_return_sequences": SAMPLES,
        "pad_token_id": 0,
    }
    for prompt in prompts:
        began = time.perf_counter()
        group = next(sampler.sample([Request(prompt, list(range(SAMPLES)), budget)], 1.0))
        middle = time.perf_counter()
        drawn = model.generate(torch.tensor([prompt], device=model.device), **options)[:, len(prompt) :]
        ours = [ours[0] + sum(len(one.tokens) for one in group), ours[1] + middle - began]
        plain = [plain[0] + int((drawn != 0).sum()), plain[1] + time.perf_counter() - middle]
    return ours[0] / ours[1] / (plain[0] / plain[1])


def targets(sources: Sequence[str]) -> Iterator[Target]:
    with new_lab(None, {}) as lab:
        lab("mine", *sources, "--kind", "mutation", "--limit", TASKS)
        home, sampler = lab.home(), open_sampler(MODEL)
        for setup in (
            AgentSetup("single", "line", 8192),
            AgentSetup("single", "function", 8192),
            AgentSetup("single", "none", 1024),
        ):
            agents = [make_edit_prompt(home, case, setup) for case in active_cases(home.store, "default")]
            prompts = [
                sampler.encode_prompt(one.messages("medium")) for one in agents[: TASKS if setup.hint == "line" else 2]
            ]
            found = ratio(sampler, prompts, min(MOST_TOKENS, token_budget(setup.hint, "medium")))
            say(f"Hint {setup.hint}: {found:.1f} times")
            yield Target(f"hint {setup.hint}: times as fast as generate", round(found, 1), 3, found >= 3)


if __name__ == "__main__":
    given = parser(__doc__).parse_args()
    report(list(targets(given.source or ["pypi:semver==3.0.4"])), given.json)
