"""The job's gradient, against the formula and against an enumeration of all that a tiny policy can say."""

import dataclasses
import itertools
import math
from collections import Counter

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.modeling.logprobs import packing_limit
from swe_flywheel.trainer.modeling.packing import packs, share_of
from swe_flywheel.trainer.rl.rewards import advantages
from tests.trainer.tiny import END, PROMPT, TEMPERATURE, logprobs_of

REPLIES = [[END], *([first, second] for first in range(12) if first != END for second in range(12))]
GROUPS = [
    {
        "prompt": PROMPT,
        "samples": [
            {"tokens": [3, 4, 5, 6, END], "mask": [1, 1, 0, 0, 1], "advantage": 0.7},
            {"tokens": [END], "advantage": -0.2},
            {"tokens": [3, 4, 9], "advantage": -0.5},
            {"tokens": [3, 4, 9], "advantage": 0.1},
        ],
    },
    {"prompt": [9], "samples": [{"tokens": [1, 1], "advantage": 1.0}, {"tokens": [7, 0, 3], "advantage": -1.0}]},
]


def flat(gradients):
    return torch.cat([one.flatten() for one in gradients])


def gradient_of(learner, groups):
    learner.model.zero_grad()
    metrics = learner.accumulate({"groups": groups})
    return flat(weight.grad for weight in learner.weights), metrics


@pytest.mark.parametrize(
    "options", [{}, {"pack_tokens": 0}, {"pack_tokens": 9}, {"gradient_checkpointing": True}, {"weights": "full"}]
)
def test_it_is_the_recipes_however_the_batch_is_cut_and_tool_output_gets_none(spec, options):
    learner, objective, groups = Learner(dataclasses.replace(spec, **options)), 0, []
    for group in GROUPS:
        groups.append({"prompt": group["prompt"], "samples": []})
        for one in group["samples"]:
            logprobs = logprobs_of(learner.model, group["prompt"], one["tokens"])
            logprobs = logprobs[torch.tensor(one.get("mask", [1] * len(logprobs))) == 1]
            objective -= one["advantage"] * logprobs.sum() / 6
            groups[-1]["samples"].append(one | {"logprobs": logprobs.tolist()})
    expected = flat(torch.autograd.grad(objective, learner.weights))
    found, metrics = gradient_of(learner, groups)
    assert expected.norm() > 0.1 and torch.allclose(found, expected, atol=1e-4) and metrics["kl"] < 1e-9


def test_checkpointing_runs_each_layer_again(spec):
    learner, calls = Learner(dataclasses.replace(spec, gradient_checkpointing=True)), []
    attention = next(one for name, one in learner.model.named_modules() if name.endswith("self_attn"))
    attention.register_forward_pre_hook(lambda module, _: calls.append(module.training))
    gradient_of(learner, [{"prompt": PROMPT, "samples": [{"tokens": [1], "logprobs": [-1.0], "advantage": 1.0}]}])
    assert calls == [False, False]


def test_entropy_is_that_of_the_distribution_at_the_temperature(spec):
    learner = Learner(spec)
    logits = learner.model(torch.tensor([PROMPT])).logits[0, -1].detach() / TEMPERATURE
    group = {"prompt": PROMPT, "samples": [{"tokens": [1], "logprobs": [-1.0], "advantage": 1.0}]}
    expected = float(torch.distributions.Categorical(logits=logits).entropy())
    assert gradient_of(learner, [group])[1]["entropy"] == pytest.approx(expected, abs=1e-5)


def outcome(reply):
    """Its reward and its length."""
    return (reply[0] % 2 == 0) - 0.1 * len(reply), len(reply)


def expected_advantage(own, chances, size, baseline):
    """Over every way in which the rest of the group can turn out."""
    total = 0
    for others in itertools.combinations_with_replacement(chances, size - 1):
        orders = math.factorial(size - 1) / math.prod(map(math.factorial, Counter(others).values()))
        rewards, lengths = zip(own, *others, strict=True)
        total += orders * math.prod(map(chances.get, others)) * advantages(rewards, lengths, baseline)[0]
    return total


def test_its_expectation_is_the_true_gradient_but_for_the_baselines_bias(spec):
    learner, chances = Learner(spec), Counter()
    logprobs = [logprobs_of(learner.model, PROMPT, reply) for reply in REPLIES]
    value = sum(one.sum().exp() * outcome(reply)[0] for reply, one in zip(REPLIES, logprobs, strict=True))
    true = -flat(torch.autograd.grad(value, learner.weights))
    for reply, one in zip(REPLIES, logprobs, strict=True):
        chances[outcome(reply)] += one.sum().exp().item()
    assert chances.total() == pytest.approx(1)

    def expectation(baseline, size):
        gains = {own: len(REPLIES) * expected_advantage(own, chances, size, baseline) for own in chances}
        samples = [
            {"tokens": reply, "logprobs": one.tolist(), "advantage": one.sum().exp().item() * gains[outcome(reply)]}
            for reply, one in zip(REPLIES, logprobs, strict=True)
        ]
        return gradient_of(learner, [{"prompt": PROMPT, "samples": samples}])[0]

    def off(found, wanted):
        return float((found - wanted).norm() / true.norm())

    assert off(expectation("leave-one-out", 8), true) < 1e-4
    assert off(expectation("mean", 8), true * 7 / 8) < 1e-4
    # A rollout is part of its own baseline. That mostly shortens the gradient, by about one part in the group's size.
    for size in (4, 8, 16):
        found = expectation("length-weighted", size)
        assert 0.5 / size < off(found, true) < 1.5 / size and torch.cosine_similarity(found, true, dim=0) > 0.99


def test_a_model_that_ignores_the_mask_is_not_packed_and_a_window_bounds_a_pack():
    sizes = {"vocab_size": 12, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
    windowed = transformers.MistralForCausalLM(transformers.MistralConfig(sliding_window=32, **sizes, **heads)).eval()
    assert packing_limit(windowed, 1024) == 32
    windowed.register_forward_pre_hook(
        lambda _, given, named: (given, named | {"attention_mask": torch.ones(1, 7)}), with_kwargs=True
    )
    assert packing_limit(windowed, 1024) == 0


tokens = st.lists(st.integers(0, 3), min_size=1, max_size=6)
groups = st.fixed_dictionaries({"prompt": tokens, "samples": st.lists(tokens.map(lambda one: {"tokens": one}))})


@given(st.lists(groups, max_size=4), st.integers(0, 30), st.integers(1, 4))
def test_packs_hold_each_sample_once_and_ranks_share_them_evenly(groups, limit, ranks):
    made = list(packs(groups, limit))
    assert all(len(pack.tokens) <= limit or pack.is_plain() for pack in made)
    scored = [[pack.targets[place] for place in row] for pack in made for _, row in pack.rows]
    assert sorted(scored) == sorted(one["tokens"] for group in groups for one in group["samples"])
    shares = [share_of(made, rank, ranks) for rank in range(ranks)]
    assert len(set(map(len, shares))) == 1
    assert sorted(id(pack) for share in shares for pack in share if pack) == sorted(map(id, made))
