"""The schema of `flywheel.toml`: `Settings`, and a class for each table. `docs/settings.md` explains every key.

The tables about models and training are in `training.py`.
"""

import os
import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    model_validator,
)

from swe_flywheel.infra.settings.base import AnyCase, Section
from swe_flywheel.infra.settings.training import (
    CostSettings,
    EvaluationSettings,
    HarnessSettings,
    LauncherSettings,
    ModelSettings,
    PromotionSettings,
    RequestSettings,
    RolloutSettings,
    SamplerSettings,
    ServedModelSettings,
    ServingSettings,
    SuiteSettings,
    TrainingSettings,
)

Kind = Literal["commit", "mutation", "combined", "reimplement", "proposed"]
Change = Literal[
    "argument",
    "arguments",
    "arithmetic",
    "attribute",
    "boundary",
    "branches",
    "comparison",
    "condition",
    "constant",
    "control",
    "deletion",
    "function",
    "logic",
    "negation",
    "offset",
    "operands",
    "order",
    "string",
    "unwrapping",
    "variable",
]
"""The kinds of mutation."""
Split = Literal["train", "promotion", "test"]
Backend = Literal["auto", "native", "docker"]
FlagKind = Literal["history", "network", "answer", "tampering"]
KINDS: tuple[Kind, ...] = get_args(Kind)
CHANGES: tuple[Change, ...] = get_args(Change)
MAX_OVERLAYS = 3
SERVICE_PRESETS = ("postgresql", "redis")
# The repositories behind SWE-bench's test split, and so behind its Lite and Verified subsets.
_BENCHMARK_REPOSITORIES = (
    "astropy django flask matplotlib pylint pytest requests scikit-learn seaborn sphinx sympy xarray"
)

_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class Service(Section):
    """A server that a source's tests need: a preset's name, or the commands that start it and show it is ready."""

    name: Annotated[str, AnyCase]
    start: str | None = None
    ready: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _require_commands(self) -> Self:
        if self.name not in SERVICE_PRESETS and not (self.start and self.ready):
            presets = " and ".join(SERVICE_PRESETS)
            raise ValueError(f"the service {self.name!r} needs `start` and `ready` commands; only {presets} do not")
        return self


class Recipe(Section):
    """`[sources.recipe]`: how to build and test a source, where that cannot be inferred from its files."""

    requirements: Annotated[list[str], _OneOrMore] = []
    python: str | None = Field(None, pattern=r"^3\.([89]|\d\d)$")
    install: Annotated[list[str], _OneOrMore] = []
    setup: Annotated[list[str], _OneOrMore] = []
    test: str | None = None
    junit: str | None = None
    test_files: Annotated[list[str], _OneOrMore] = []
    variables: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], _Text] = {}
    system_packages: Annotated[list[Annotated[str, Field(pattern=r"^\w[\w.+:=~-]*$")]], _OneOrMore] = []
    services: Annotated[list[Service], _OneOrMore] = []
    image: str | None = None
    dockerfile: str | None = None

    @model_validator(mode="after")
    def _require_consistency(self) -> Self:
        if bool(self.test) != bool(self.junit):
            raise ValueError("give both `test` and `junit`, the JUnit XML file that the command writes")
        if self.image and self.dockerfile:
            raise ValueError("give either `image` or `dockerfile`")
        if any(re.search(r"https?://[^/\s]+@", line) for line in (*self.install, *self.requirements)):
            raise ValueError("a recipe is stored, so it may hold no login; put the index in build.extra_index_urls")
        return self


class SourceSettings(Section):
    """`[[sources]]`: one repository, folder or package to mine."""

    location: str
    ref: str | None = None
    subfolder: str | None = None
    split: Annotated[Split, AnyCase] | None = None
    license: str | None = None
    recipe: Recipe = Recipe()


class SandboxSettings(Section):
    """`[sandbox]`: the back end, and the limits on each run."""

    backend: Annotated[Backend, AnyCase] = "auto"
    image: str = "python:3.11-bookworm"
    memory_mb: int = Field(2048, ge=64)
    processes: int = Field(256, ge=8)
    disk_mb: int = Field(1024, ge=16)
    suite_seconds: PositiveInt = 300
    tools: list[str] = []


class BuildSettings(Section):
    """`[build]`: the package indexes that a build may reach, and its limits."""

    index_url: str | None = None
    extra_index_urls: Annotated[list[str], _OneOrMore] = []
    npm_registry: str | None = None
    allow_hosts: list[str] = []
    seconds: PositiveInt = 900
    disk_mb: PositiveInt = 4096


class MiningSettings(Section):
    """`[mining]`: how many tasks to mine, and of which kinds."""

    limit: PositiveInt = 20
    kinds: list[Annotated[Kind, AnyCase]] = Field([kind for kind in KINDS if kind != "proposed"], min_length=1)
    changes: list[Annotated[Change, AnyCase]] = Field(list(CHANGES), min_length=1)
    commits: PositiveInt = 100
    max_fix_lines: PositiveInt = 600
    candidate_seconds: PositiveInt = 300
    scope_seconds: PositiveInt = 10
    growth: NonNegativeFloat = 0.25
    overlay_share: float = Field(0.2, ge=0, le=1)


class EndpointSettings(RequestSettings):
    """An OpenAI-compatible endpoint, as in `[judge]`."""

    url: str | None = None


class AssistantSettings(EndpointSettings):
    """`[assistant]`: the model that helps with mining."""

    rewrite_statements: bool = False


class AdvisorSettings(EndpointSettings):
    """`[advisor]`: the model that writes inputs and half-fixes for real changes, and what it may cost."""

    usd: NonNegativeFloat = 10
    usd_per_million_input: NonNegativeFloat = 3
    usd_per_million_output: NonNegativeFloat = 15
    reply_tokens: PositiveInt = 12_000


class QualitySettings(Section):
    """`[quality]`: the rules that a set must meet to be published or trained on."""

    deny: list[str] = _BENCHMARK_REPOSITORIES.split()
    max_share: float = Field(0.5, gt=0, le=1)


class GradingSettings(Section):
    """`[grading]`: fast grading, its rechecks, and the cheat flags that cost a rollout its reward."""

    fast: bool = True
    recheck_share: float = Field(0.005, ge=0, le=1)
    zeroing_flags: Annotated[list[Annotated[FlagKind, AnyCase]], _OneOrMore] = list(get_args(FlagKind))


class AuditSettings(Section):
    """`[audit]`: how hard the audit searches for a verifier's mistakes."""

    near_misses: PositiveInt = 5
    inputs: PositiveInt = 800
    pin_seconds: NonNegativeFloat = 1.5
    suite_seconds: PositiveInt = 120
    jump: float = Field(0.05, gt=0, le=1)


class BudgetSettings(Section):
    """`[budget]`: the time, money and disk space at which a run stops."""

    hours: NonNegativeFloat | None = None
    usd: NonNegativeFloat | None = None
    disk_gb: NonNegativeFloat | None = None


class StoreSettings(Section):
    """`[store]`: a shared database and blob store, in place of the home's own."""

    url: str | None = Field(None, pattern=r"^postgres(ql)?://")
    blobs: str | None = Field(None, pattern=r"^\w+://.")


class ClusterSettings(Section):
    """`[cluster]`: the team's Dask cluster."""

    address: str | None = None
    wait_seconds: PositiveInt = 60


class ImageSettings(Section):
    """`[images]`: where exported images are named and pushed."""

    repository: str = Field("swe-flywheel", pattern=r"^([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*$")


class Settings(Section):
    """All of the settings."""

    workers: PositiveInt | None = None
    sources: list[SourceSettings] = []
    sandbox: SandboxSettings = SandboxSettings()
    build: BuildSettings = BuildSettings()
    mining: MiningSettings = MiningSettings()
    assistant: AssistantSettings = AssistantSettings()
    quality: QualitySettings = QualitySettings()
    grading: GradingSettings = GradingSettings()
    audit: AuditSettings = AuditSettings()
    judge: EndpointSettings = EndpointSettings()
    advisor: AdvisorSettings = AdvisorSettings()
    model: ModelSettings = ModelSettings()
    harness: HarnessSettings = HarnessSettings()
    sampler: SamplerSettings = SamplerSettings()
    serving: ServingSettings = ServingSettings()
    endpoint: ServedModelSettings = ServedModelSettings()
    cost: CostSettings = CostSettings()
    rollout: RolloutSettings = RolloutSettings()
    training: TrainingSettings = TrainingSettings()
    launcher: LauncherSettings = LauncherSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    suites: SuiteSettings = SuiteSettings()
    promotion: PromotionSettings = PromotionSettings()
    images: ImageSettings = ImageSettings()
    budget: BudgetSettings = BudgetSettings()
    store: StoreSettings = StoreSettings()
    cluster: ClusterSettings = ClusterSettings()

    @model_validator(mode="after")
    def _require_a_harness(self) -> Self:
        if self.model.agent == "command" and not self.harness.command.strip():
            raise ValueError('model.agent = "command" needs harness.command')
        return self

    @property
    def worker_count(self) -> int:
        """The number of workers: `workers`, or else one for each core."""
        return self.workers or _core_count()

    @property
    def local_worker_count(self) -> int:
        """The number of workers on this machine. With a cluster, `workers` counts threads on other machines."""
        return min(self.worker_count, _core_count()) if self.cluster.address else self.worker_count


def _core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0)) or 1
    return os.cpu_count() or 1
