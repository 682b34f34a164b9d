"""The job's gradient, against the formula and against an enumeration of all that a tiny policy can say."""

import dataclasses
import itertools
import math
from collections import Counter
from functools import partial

import pytest
import torch

from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.losses import policy_loss
from swe_flywheel.trainer.modeling.pack_attention import attend_by_segment
from swe_flywheel.trainer.rl.rewards import advantages
from tests.trainer.tiny import END, PROMPT, TEMPERATURE, logprobs_of

pytestmark = pytest.mark.slow
ALL_REPLIES = [[END], *([first, second] for first in range(12) if first != END for second in range(12))]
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
ONE_TOKEN = {"prompt": PROMPT, "samples": [{"tokens": [1], "logprobs": [-1.0], "advantage": 1.0}]}


def flat(gradients):
    return torch.cat([gradient.flatten() for gradient in gradients])


def gradient_of(learner, groups):
    learner.model.zero_grad()
    metrics = learner.accumulate({"groups": groups})
    return flat(weight.grad for weight in learner.weights.values()), metrics


@pytest.mark.parametrize(
    "options", [{}, {"pack_tokens": 0}, {"pack_tokens": 9}, {"gradient_checkpointing": True}, {"weights": "full"}]
)
def test_it_follows_the_formula_however_the_batch_is_packed_and_tool_output_gets_none(spec, options):
    learner = Learner(dataclasses.replace(spec, **options))
    objective, groups = 0, []
    for group in GROUPS:
        groups.append({"prompt": group["prompt"], "samples": []})
        for sample in group["samples"]:
            logprobs = logprobs_of(learner.model, group["prompt"], sample["tokens"])
            logprobs = logprobs[torch.tensor(sample.get("mask", [1] * len(logprobs))) == 1]
            objective -= sample["advantage"] * logprobs.sum() / 6
            groups[-1]["samples"].append(sample | {"logprobs": logprobs.tolist()})
    expected = flat(torch.autograd.grad(objective, list(learner.weights.values())))
    actual, metrics = gradient_of(learner, groups)
    assert expected.norm() > 0.1 and torch.allclose(actual, expected, atol=1e-4) and metrics["kl"] < 1e-9


def test_checkpointing_runs_each_layer_again_without_dropout(spec):
    learner, training_flags = Learner(dataclasses.replace(spec, gradient_checkpointing=True)), []
    attention = next(module for name, module in learner.model.named_modules() if name.endswith("self_attn"))
    attention.register_forward_pre_hook(lambda module, _: training_flags.append(module.training))
    gradient_of(learner, [ONE_TOKEN])
    assert training_flags == [False, False]


def test_entropy_is_that_of_the_distribution_at_the_temperature(spec):
    learner = Learner(spec)
    logits = learner.model(torch.tensor([PROMPT])).logits[0, -1].detach() / TEMPERATURE
    expected = float(torch.distributions.Categorical(logits=logits).entropy())
    assert gradient_of(learner, [ONE_TOKEN])[1]["entropy"] == pytest.approx(expected, abs=1e-5)


def test_the_importance_ratio_is_bounded_and_padding_is_ignored():
    logprobs = torch.tensor([[-1.0, -1.0, -50.0]], requires_grad=True)
    sampled, mask = torch.tensor([[-9.0, -0.5, 0.0]]), torch.tensor([[True, True, False]])
    policy_loss(logprobs, sampled, torch.tensor([1.0]), mask, max_ratio=2).value.backward()
    assert logprobs.grad.tolist() == [pytest.approx([-2, -0.60653, 0], abs=1e-4)]


def outcome_of(reply):
    """Return its reward and its length."""
    return (reply[0] % 2 == 0) - 0.1 * len(reply), len(reply)


def expected_advantage(outcome, chances, size, baseline):
    """Average an outcome's advantage over every way in which the rest of its group can turn out."""
    total = 0
    for others in itertools.combinations_with_replacement(chances, size - 1):
        orders = math.factorial(size - 1) / math.prod(map(math.factorial, Counter(others).values()))
        rewards, lengths = zip(outcome, *others, strict=True)
        total += orders * math.prod(map(chances.get, others)) * advantages(rewards, lengths, baseline)[0]
    return total


def test_its_expectation_is_the_true_gradient_but_for_the_baselines_bias(spec):
    learner = Learner(spec)
    scored = [(reply, logprobs_of(learner.model, PROMPT, reply)) for reply in ALL_REPLIES]
    mean_reward = sum(logprobs.sum().exp() * outcome_of(reply)[0] for reply, logprobs in scored)
    true = -flat(torch.autograd.grad(mean_reward, list(learner.weights.values())))
    chances = Counter()
    for reply, logprobs in scored:
        chances[outcome_of(reply)] += logprobs.sum().exp().item()
    assert chances.total() == pytest.approx(1)

    def expectation(baseline, size):
        means = {outcome: expected_advantage(outcome, chances, size, baseline) for outcome in chances}
        samples = []
        for reply, logprobs in scored:
            advantage = len(ALL_REPLIES) * logprobs.sum().exp().item() * means[outcome_of(reply)]
            samples.append({"tokens": reply, "logprobs": logprobs.tolist(), "advantage": advantage})
        return gradient_of(learner, [{"prompt": PROMPT, "samples": samples}])[0]

    def relative_error(actual, expected):
        return float((actual - expected).norm() / true.norm())

    assert relative_error(expectation("leave-one-out", 8), true) < 1e-4
    assert relative_error(expectation("mean", 8), true * 7 / 8) < 1e-4
    # A rollout is part of its own baseline. That mostly shortens the gradient, by about one part in the group's size.
    for size in (4, 8, 16):
        biased = expectation("length-weighted", size)
        assert 0.5 / size < relative_error(biased, true) < 1.5 / size
        assert torch.cosine_similarity(biased, true, dim=0) > 0.99


def test_compiled_layers_give_the_same_gradient_and_new_packs_need_no_new_code(spec, monkeypatch):
    graphs = []
    monkeypatch.setattr(
        torch, "compile", partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    torch.compiler.reset()
    spec = dataclasses.replace(spec, objective="supervised", gradient_checkpointing=True)
    compiled = Learner(dataclasses.replace(spec, compile=True))
    attend_by_segment(compiled.model)
    actual, _ = gradient_of(compiled, GROUPS)
    assert torch.allclose(actual, gradient_of(Learner(spec), GROUPS)[0], atol=1e-4)
    first_graphs = len(graphs)
    for groups in (GROUPS[:1], GROUPS[1:], [ONE_TOKEN]):
        gradient_of(compiled, groups)
    assert len(graphs) == first_graphs > 0
