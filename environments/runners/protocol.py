"""What a test runner must provide. What depends on the language, and not the runner, is in `roles.languages`.

A runner only describes runs and reads their results. It never starts a sandbox: `execution.run_tests` does.
Any runner that can write JUnit XML needs no guest program of its own, and can extend `command.CommandRunner`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.runtime.messages import SuiteOptions
from swe_flywheel.environments.guest.runtime.programs import Program
from swe_flywheel.environments.records import Environment, LanguageName, ResolvedRecipe
from swe_flywheel.environments.runners.results import Report
from swe_flywheel.infra.sandbox.protocol import Result
from swe_flywheel.infra.settings.sections import Recipe

PYTEST_REQUIREMENT = "pytest>=4,<10"
"""The versions that `guest/pytest_suite/versions.py` and `guest/suite/pytest_internals.py` know."""


class Feature(Enum):
    """Something optional that a runner can do, with the `SuiteOptions` that ask for it. Others ignore those options."""

    SURVEY = auto()
    """`survey`, `explain` and `test_seconds`. Its test ids also begin with the file that holds the test."""
    SCOPE = auto()
    """`order` and `budget_seconds`. It loads only the files that `RunSpec.only` names, and runs only those tests."""
    WARM_START = auto()
    """Start from a warm parent, as `Invocation.warm_start` describes."""
    COVERAGE_MAP = auto()
    """`map`, and the options of a run of selected tests: `narrow`, `first`, `deciding` and `watched`."""
    RECORDING = auto()
    """`record`: trace the lines that run and the calls that tests make."""
    OBSERVING = auto()
    """`observe`: run observed tests, which `RunSpec.only` names without their parameters."""
    REPEATS = auto()
    """`rounds`: repeat tests inside one sandbox, forwards, `backwards` or each `alone`."""
    STALLING = auto()
    """`stall_seconds`: delay tests while they measure time."""


class Canaries(Enum):
    """How canaries get into a run. A canary is a test with a random name that must fail."""

    NONE = auto()
    IN_TREE = auto()
    """They are appended to the file of a target test, so a run without targets has none."""
    IN_REQUEST = auto()
    """The guest makes them from the request's `canaries`."""


@dataclass(frozen=True)
class RunnerSetup:
    """What a runner adds to a tree's `ResolvedRecipe`."""

    requirements: list[str] = field(default_factory=list)
    """Python packages that this project's way of using the runner needs, such as plugins."""
    node_packages: dict[str, str] = field(default_factory=dict)
    command: str | None = None
    junit: str | None = None
    """The shell command that runs the tests, and a glob pattern for its result files."""
    options: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    """The options and paths that the project's own test command gives the runner."""


@dataclass(frozen=True)
class RunSpec:
    """Which tests to run, and how."""

    only: Sequence[str] | None = None
    """Tests and files, or None for all. A runner may run more than these."""
    without: Sequence[str] = ()
    """Tests to leave out, if the runner can."""
    targets: Sequence[str] = ()
    """The canaries are named and placed like these tests."""
    canaries: Sequence[str] = ()
    """The canaries' random names."""
    options: SuiteOptions = field(default_factory=SuiteOptions)


class WarmStart(NamedTuple):
    """What a warm parent needs to configure the runner before it has seen any of the project's code."""

    arguments: list[str]
    paths: list[str]
    """The files and folders that `arguments` name, which must exist."""
    config_files: Collection[str]
    """The names of the files from which the runner reads its configuration."""


class Invocation(NamedTuple):
    """What to put into a sandbox for one run of the tests."""

    tree: Tree
    """The tree under test, with any files that the runner adds."""
    program: Program
    request: Mapping[str, object]
    output: str
    """The name of the file in `/out` that holds the results."""
    warm_start: WarmStart | None = None


class TestRunner(Protocol):
    """One way of running a project's tests."""

    name: str
    """Recipes store it, so it cannot change."""
    language: LanguageName
    features: frozenset[Feature]
    canaries: Canaries
    honest_status: int | None
    """The exit status of a run in which only the canaries fail, or None if the status proves nothing."""
    requirements: tuple[str, ...]
    """The runner's own Python packages, which go into the virtual environment if there is one."""
    variables: Mapping[str, str]
    """Environment variables for its runs."""

    def detect(self, tree: Tree, settings: Recipe) -> bool:
        """Say whether to use this runner for the tree. The first one in the registry that says so is taken."""

    def needs_virtual_environment(self, tree: Tree, settings: Recipe, projects: Sequence[str]) -> bool:
        """Say whether the build must install Python packages. `projects` are the tree's installable folders."""

    def set_up(self, tree: Tree, settings: Recipe, test_code: Sequence[str]) -> RunnerSetup:
        """Read what the tree's tests need from its files. `test_code` are the tests that are not named like tests."""

    def has_tests(self, recipe: ResolvedRecipe, tree: Tree) -> bool:
        """Say whether the tree may hold tests for this runner. False rejects it before anything is built."""

    def test_files(self, recipe: ResolvedRecipe, tree: Tree) -> list[str]:
        """List the files that hold tests to run."""

    def invocation(self, environment: Environment, tree: Tree, spec: RunSpec) -> Invocation:
        """Describe the run that `spec` asks for."""

    def read_report(self, result: Result, canaries: Sequence[str]) -> Report | None:
        """Read the results of a run that had these canaries. Return None if it left none that can be read."""
