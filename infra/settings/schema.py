"""Typed settings, read from `flywheel.toml`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.section import AnyCase, Section
from swe_flywheel.infra.settings.training import (
    EFFORTS,
    AgentKind,
    Baseline,
    CostSettings,
    Effort,
    EvaluationSettings,
    Hint,
    Lambdas,
    LauncherSettings,
    ModelSettings,
    PromotionSettings,
    RolloutSettings,
    SamplerSettings,
    ServedModelSettings,
    ServingSettings,
    SuiteSettings,
    TrainingSettings,
)
from swe_flywheel.infra.text import nearest, read_user_toml, without_credentials

__all__ = [
    "EFFORTS",
    "AgentKind",
    "Baseline",
    "CostSettings",
    "Effort",
    "Hint",
    "Lambdas",
    "LauncherSettings",
    "ModelSettings",
    "Section",
    "ServedModelSettings",
]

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
_VARIABLES = {
    "FLYWHEEL_SANDBOX": ("sandbox", "backend"),
    "FLYWHEEL_SANDBOX_IMAGE": ("sandbox", "image"),
    "FLYWHEEL_STORE_URL": ("store", "url"),
    "FLYWHEEL_STORE_BLOBS": ("store", "blobs"),
    "FLYWHEEL_CLUSTER_ADDRESS": ("cluster", "address"),
}

_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class Service(Section):
    name: Annotated[str, AnyCase]
    start: str | None = None
    ready: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _named(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if self.name not in SERVICE_PRESETS and not (self.start and self.ready):
            presets = " and ".join(SERVICE_PRESETS)
            raise ValueError(f"the service {self.name!r} needs `start` and `ready` commands; only {presets} do not")
        return self


class Recipe(Section):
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
    def _consistent(self) -> Self:
        if bool(self.test) != bool(self.junit):
            raise ValueError("give both `test` and `junit`, the JUnit XML file that the command writes")
        if self.image and self.dockerfile:
            raise ValueError("give either `image` or `dockerfile`")
        if any(re.search(r"https?://[^/\s]+@", line) for line in (*self.install, *self.requirements)):
            raise ValueError("a recipe is stored, so it may hold no login; put the index in build.extra_index_urls")
        return self


class SourceSettings(Section):
    location: str
    ref: str | None = None
    subfolder: str | None = None
    split: Annotated[Split, AnyCase] | None = None
    license: str | None = None
    recipe: Recipe = Recipe()


class SandboxSettings(Section):
    backend: Annotated[Backend, AnyCase] = "auto"
    image: str = "python:3.11-bookworm"
    memory_mb: int = Field(2048, ge=64)
    processes: int = Field(256, ge=8)
    disk_mb: int = Field(1024, ge=16)
    suite_seconds: PositiveInt = 300
    tools: list[str] = []


class BuildSettings(Section):
    index_url: str | None = None
    extra_index_urls: Annotated[list[str], _OneOrMore] = []
    npm_registry: str | None = None
    allow_hosts: list[str] = []
    seconds: PositiveInt = 900
    disk_mb: PositiveInt = 4096


class MiningSettings(Section):
    limit: PositiveInt = 20
    kinds: list[Annotated[Kind, AnyCase]] = Field([k for k in KINDS if k != "proposed"], min_length=1)
    changes: list[Annotated[Change, AnyCase]] = Field(list(CHANGES), min_length=1)
    commits: PositiveInt = 100
    max_fix_lines: PositiveInt = 600
    growth: NonNegativeFloat = 0.25
    overlay_share: float = Field(0.2, ge=0, le=1)


class EndpointSettings(Section):
    url: str | None = None
    name: str | None = None
    key_variable: str = "OPENAI_API_KEY"


class AssistantSettings(EndpointSettings):
    rewrite_statements: bool = False


class QualitySettings(Section):
    deny: list[str] = _BENCHMARK_REPOSITORIES.split()
    max_share: float = Field(0.5, gt=0, le=1)


class GradingSettings(Section):
    fast: bool = True
    recheck_share: float = Field(0.005, ge=0, le=1)
    zeroing_flags: Annotated[list[Annotated[FlagKind, AnyCase]], _OneOrMore] = list(get_args(FlagKind))


class AuditSettings(Section):
    near_misses: PositiveInt = 5
    inputs: PositiveInt = 800
    jump: float = Field(0.05, gt=0, le=1)


class BudgetSettings(Section):
    hours: NonNegativeFloat | None = None
    usd: NonNegativeFloat | None = None
    disk_gb: NonNegativeFloat | None = None


class StoreSettings(Section):
    url: str | None = Field(None, pattern=r"^postgres(ql)?://")
    blobs: str | None = Field(None, pattern=r"^\w+://.")


class ClusterSettings(Section):
    address: str | None = None
    wait_seconds: PositiveInt = 60


class ImageSettings(Section):
    repository: str = Field("swe-flywheel", pattern=r"^([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*$")


class Settings(Section):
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
    model: ModelSettings = ModelSettings()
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

    @property
    def worker_count(self) -> int:
        return self.workers or _cores()

    @property
    def local_worker_count(self) -> int:
        """With a cluster, `workers` counts threads on other machines."""
        return min(self.worker_count, _cores()) if self.cluster.address else self.worker_count


def _cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


def load_settings(config: Path | None = None, backend: str | None = None) -> Settings:
    """Settings from `config` or `./flywheel.toml`. Arguments outrank variables, which outrank the file."""
    path = config or Path("flywheel.toml")
    document = _read_toml(path) if config or path.exists() else {}
    _validate(document, str(path))
    for variable, (table, key) in _VARIABLES.items():
        if value := (key == "backend" and backend) or os.environ.get(variable):
            document.setdefault(table, {})[key] = value
    for source in document.get("sources", []):
        if (path.parent / source["location"]).is_dir():
            source["location"] = str(path.parent / source["location"])
        if dockerfile := source.get("recipe", {}).get("dockerfile"):
            source["recipe"]["dockerfile"] = str(path.parent / dockerfile)
    if questions := document.get("suites", {}).get("questions"):
        document["suites"]["questions"] = str(path.parent / Path(questions).expanduser())
    return _validate(document, "--sandbox, or a FLYWHEEL_ variable")


def _read_toml(path: Path) -> dict[str, Any]:
    document: dict[str, Any] = _lower_keys(read_user_toml(path, "settings file", 1 << 20), path)
    return document


def _lower_keys(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        return [_lower_keys(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    if repeated := [key for key in value if key != key.lower() and sum(key.lower() == k.lower() for k in value) > 1]:
        raise InputError(f"{path}: the key {repeated[0]!r} is given twice, in different letter case")
    # The names of variables are the user's own.
    return {
        key.lower(): v if key.lower() in ("variables", "job_variables") else _lower_keys(v, path)
        for key, v in value.items()
    }


def _validate(document: dict[str, Any], origin: str) -> Settings:
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        # A misspelt key also makes a required one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
        if first["type"] == "extra_forbidden":
            problem = f"unknown key {key!r}; did you mean {_nearest_key(key)!r}?"
        elif first["type"] == "missing":
            problem = f"{key} is missing"
        elif first["type"] == "value_error":
            problem = f"{key}: {first['ctx']['error']}"
        else:
            problem = f"{key}: {first['msg'].lower()}, not {without_credentials(repr(first['input']))}"
        raise InputError(f"{origin}: {problem}") from error


def _nearest_key(key: str) -> str:
    table, _, name = key.rpartition(".")
    keys = list(setting_keys())
    misplaced = [valid for valid in keys if valid.rpartition(".")[2] == name]
    siblings = [valid for valid in keys if valid.rpartition(".")[0] == table]
    return nearest(key, misplaced or siblings)


def setting_keys(section: type[Section] = Settings, prefix: str = "") -> Iterator[str]:
    """Every valid key, dotted."""
    for name, field in section.model_fields.items():
        yield prefix + name
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Section):
                yield from setting_keys(inner, f"{prefix}{name}.")
