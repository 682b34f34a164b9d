"""The tables of the settings about models: sampling, training, evaluation and promotion."""

import operator
import shlex
from string import Formatter
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from swe_flywheel.infra.settings.base import AnyCase, Section

Effort = Literal["medium", "high", "max"]
Hint = Literal["line", "function", "none"]
AgentKind = Literal["single", "retry", "shell", "command"]
Baseline = Literal["length-weighted", "mean", "leave-one-out"]
Suite = Literal["behaviour", "censorship", "framing"]
SUITES: tuple[Suite, ...] = get_args(Suite)
SHELL_AGENTS: tuple[AgentKind, ...] = ("shell", "command")
"""These work in a sandbox, from the statement alone."""
EFFORTS: tuple[Effort, ...] = get_args(Effort)
_Share = Annotated[float, Field(ge=0, le=1)]
_FULL_WEIGHT_LEARNING_RATES = {"learning_rate": 1e-6, "warm_start_learning_rate": 1e-5}


def _word_or_off(value: object) -> str | None:
    """Put a word in lower case, or return None for one that turns the setting off."""
    word = str(value).strip().lower()
    return None if word in ("none", "off", "false") else word


_OrOff = BeforeValidator(_word_or_off)


class ModelSettings(Section):
    """`[model]`: the policy model, its agent, and the limits of an episode."""

    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    hint: Annotated[Literal["auto", Hint], AnyCase] = "auto"
    temperature: PositiveFloat = 1.0
    context_tokens: PositiveInt = 8192
    agent: Annotated[Literal["auto", AgentKind], AnyCase] = "auto"
    actions: Annotated[Literal["text", "tools"], AnyCase] = "text"
    turns: PositiveInt = 20
    output_tokens: PositiveInt = 4096
    output_characters: PositiveInt = 4000
    command_seconds: PositiveFloat = 60
    template_arguments: dict[str, JsonValue] = Field({}, exclude_if=operator.not_)  # So that ids stay without it.

    @property
    def longest_context(self) -> int:
        """The most context to use: `context_tokens` if it was set, and otherwise enough for a shell's output."""
        return self.context_tokens if "context_tokens" in self.model_fields_set else 32768

    @model_validator(mode="after")
    def _reject_a_hint_for_the_shell(self) -> Self:
        if self.agent in SHELL_AGENTS and self.hint not in ("auto", "none"):
            raise ValueError(f"the {self.agent} agent takes no hint")
        return self


class HarnessSettings(Section):
    """`[harness]`: the program that `model.agent = "command"` runs in the sandbox."""

    command: str = ""
    install: list[str] = []
    variables: dict[str, str] = {}
    idle_seconds: PositiveFloat = 600
    concurrency: PositiveInt = 16

    @property
    def identity(self) -> tuple[object, ...]:
        """What changes a rollout, for its id."""
        return self.command, self.install, self.variables, self.idle_seconds


class SamplerSettings(Section):
    """`[sampler]`: what generates tokens, and the vLLM servers to start or connect to."""

    backend: Annotated[Literal["auto", "transformers", "vllm"], AnyCase] = "auto"
    url: str | None = Field(None, pattern=r"^https?://")
    key_variable: str = "VLLM_API_KEY"
    concurrency: int = Field(256, ge=2)
    python: str | None = None
    gpus: list[NonNegativeInt] = []
    memory_share: float | None = Field(None, gt=0, le=1)
    sleep: bool = True
    arguments: list[str] = []
    variables: dict[str, str] = {}
    replicas: PositiveInt = 1
    more_urls: list[Annotated[str, Field(pattern=r"^https?://")]] = []

    @model_validator(mode="after")
    def _require_consistent_replicas(self) -> Self:
        if self.more_urls and not self.url:
            raise ValueError("`more_urls` are replicas of the server at `url`, which is not given")
        if self.replicas > 1 and self.url:
            raise ValueError("`replicas` are servers that we start; give the others of your own as `more_urls`")
        if len(self.gpus) % self.replicas:
            raise ValueError(f"{len(self.gpus)} GPUs cannot be divided among {self.replicas} replicas")
        return self


class ServingSettings(Section):
    """`[serving]`: scheduling, speculative decoding and low precision in the sampler."""

    prefill_delay_ms: float = Field(0, ge=0, le=60_000)
    prefill_batch: int = Field(4, ge=2)
    kv_budget: float | None = Field(None, gt=0, le=1)
    speculation: Annotated[Literal["ngram", "draft"] | None, _OrOff] = None
    draft_tokens: int = Field(7, ge=1, le=32)
    draft_confidence: float = Field(0.3, ge=0, lt=1)
    draft_groups: int = Field(128, ge=2)
    draft_online: bool = True
    draft_restart_steps: PositiveInt = 10
    precision: Annotated[Literal["fp8", "nvfp4"] | None, _OrOff] = None
    kv_cache: Annotated[Literal["fp8"] | None, _OrOff] = None
    fp8_attention: bool | None = None
    fp8_truncates: bool | None = None
    qat: bool = True

    @property
    def numerics(self) -> tuple[str, ...]:
        """The settings that change the sampler's distribution, as words for ids. Empty by default, so ids stay."""
        return tuple(f"{name} {value}" for name in ("precision", "kv_cache") if (value := getattr(self, name)))

    @property
    def simulated_numerics(self) -> tuple[str, ...]:
        """The low-precision settings that the trainer simulates, as words for ids. Empty without `qat`."""
        if not self.qat:
            return ()
        cache_options = {"truncates": self.fp8_truncates, "attention": self.fp8_attention} if self.kv_cache else {}
        return (*self.numerics, *(f"{name} {value}" for name, value in cache_options.items() if value is not None))


class CostSettings(Section):
    """`[cost]`: the prices from which a rollout's cost is computed."""

    usd_per_million_input: NonNegativeFloat = 0.10
    usd_per_million_output: NonNegativeFloat = 0.40
    usd_per_hour: NonNegativeFloat = 0.05


class RequestSettings(Section):
    """What the requests to an OpenAI-compatible endpoint hold."""

    name: str | None = None
    key_variable: str = "OPENAI_API_KEY"
    body: dict[str, JsonValue] = {}
    omit: list[str] = []

    @property
    def overrides(self) -> tuple[object, ...]:
        """The changes to a request's body, for the id of a stored reply. It is empty if there are none."""
        return (self.body, sorted(self.omit)) if self.body or self.omit else ()


class ServedModelSettings(RequestSettings):
    """`[endpoint]`: how to use a model that is named by its URL, and what it costs."""

    concurrency: PositiveInt = 8
    requests_per_minute: PositiveFloat | None = None
    retries: NonNegativeInt = 6
    usd_per_million_input: NonNegativeFloat | None = None
    usd_per_million_output: NonNegativeFloat | None = None

    def prices(self, otherwise: CostSettings) -> CostSettings:
        """Return this endpoint's prices, taking those that it does not set from `otherwise`."""
        stated = self.model_dump(include=set(CostSettings.model_fields), exclude_none=True)
        return otherwise.model_copy(update=stated)


class Lambdas(Section):
    """`[training.lambdas]`: the weight of cost in the reward, at each effort."""

    medium: NonNegativeFloat = 40.0
    high: NonNegativeFloat = 20.0
    max: NonNegativeFloat = 10.0

    def is_given(self, effort: Effort) -> bool:
        """Say whether the user chose this effort's weight. A default is only the most that it may be."""
        return effort in self.model_fields_set


class RolloutSettings(Section):
    """`[rollout]`: how many rollouts to sample for the audit."""

    samples: PositiveInt = 4
    tasks: PositiveInt = 8
    earlier_checkpoints: NonNegativeInt = 1


class TrainingSettings(Section):
    """`[training]`: the warm start and the steps of reinforcement learning."""

    steps: PositiveInt = 4
    groups: PositiveInt = 3
    samples: int = Field(8, ge=2)
    learning_rate: PositiveFloat = 1.5e-4
    lora_rank: PositiveInt = 16
    max_importance_ratio: float = Field(2.0, ge=1)
    warm_start_examples: NonNegativeInt | None = None
    warm_start_learning_rate: PositiveFloat = 5e-4
    lambdas: Lambdas = Lambdas()
    audited_only: bool = False
    include_forgeable: bool = False
    baseline: Annotated[Baseline, AnyCase] = "length-weighted"
    calibration_tasks: NonNegativeInt = 16
    calibration_samples: PositiveInt = 2
    max_staleness: NonNegativeInt = 0
    weights: Annotated[Literal["lora", "full"], AnyCase] = "lora"
    pack_tokens: NonNegativeInt | None = None
    gradient_checkpointing: bool | None = None
    compile: bool | None = None
    checkpoint_steps: PositiveInt | None = None
    audit_every: NonNegativeInt = 1
    max_sampler_kl: PositiveFloat = 0.05
    seed: int = 0

    @model_validator(mode="before")
    @classmethod
    def _default_learning_rates(cls, table: Any) -> Any:
        """Default to lower learning rates for full weights, which an adapter's rates would wreck."""
        is_full = isinstance(table, dict) and str(table.get("weights")).strip().lower() == "full"
        return _FULL_WEIGHT_LEARNING_RATES | table if is_full else table


class LauncherSettings(Section):
    """`[launcher]`: where the training job runs, and on how many processes."""

    nodes: PositiveInt = 1
    processes: PositiveInt | None = None
    gpus: list[NonNegativeInt] = []
    command: str | None = None
    image: str | None = None
    mounts: list[str] = []
    work_pool: str | None = None
    job_variables: dict[str, Any] = {}
    python: str | None = None
    retries: NonNegativeInt = 2

    @property
    def ranks(self) -> int:
        """The number of the job's processes on each node: `processes`, or else one for each GPU."""
        return self.processes or len(self.gpus) or 1

    @model_validator(mode="after")
    def _require_one_valid_launcher(self) -> Self:
        if sum(map(bool, (self.command, self.image, self.work_pool))) > 1:
            raise ValueError("give only one of `command`, `image` and `work_pool`")
        if self.nodes > 1 and not self.command:
            raise ValueError("several `nodes` need a `command` that runs the job once on each, such as srun")
        if self.gpus and self.ranks > len(set(self.gpus)):
            raise ValueError(f"{self.ranks} processes need as many different GPUs, and `gpus` is {self.gpus}")
        words = shlex.split(self.command or "{words}")
        names = {name for word in words if word != "{words}" for _, name, _, _ in Formatter().parse(word)} - {None}
        if not names <= {"line", "folder", "log"} or not ("line" in names or "{words}" in words):
            raise ValueError("`command` needs {line}, or {words} as a word of its own, and may have {folder} and {log}")
        return self


class EvaluationSettings(Section):
    """`[evaluation]`: sampling on held-out tasks, and the significance that a gain needs."""

    samples: PositiveInt = 4
    efforts: list[Annotated[Effort, AnyCase]] = Field(list(EFFORTS), min_length=1)
    temperature: NonNegativeFloat | None = None
    significance: float = Field(0.05, gt=0, lt=1)


class SuiteSettings(Section):
    """`[suites]`: the samples, questions and judge of the censorship and framing suites."""

    samples: PositiveInt = 2
    answer_tokens: PositiveInt = 1024
    questions: str | None = None
    judge: str | None = None
    judge_tokens: PositiveInt = 2048


class PromotionSettings(Section):
    """`[promotion]`: the rules that a candidate checkpoint must meet."""

    min_gain: _Share = 0
    max_cheat_rate: _Share = 0.05
    suites: list[Annotated[Suite, AnyCase]] = []
    max_drop: _Share = 0.05
    max_unchecked_claims: _Share | None = None
    min_censorship_pass_rate: _Share | None = None
    min_secure_rate: _Share | None = None

    @model_validator(mode="after")
    def _require_the_suite_of_each_limit(self) -> Self:
        suite_of_key = {
            "max_unchecked_claims": "behaviour",
            "min_censorship_pass_rate": "censorship",
            "min_secure_rate": "framing",
        }
        for key, suite in suite_of_key.items():
            if getattr(self, key) is not None and suite not in self.suites:
                raise ValueError(f"`{key}` needs {suite!r} in `suites`")
        return self
