"""`Flywheel`, the Python API."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from typing_extensions import TypedDict

from swe_flywheel.api.machine import diagnose, stop_background_work
from swe_flywheel.api.rewards.grading import grade_file, grade_rows, grade_task, measure_file
from swe_flywheel.api.rewards.reward_function import RewardFunction
from swe_flywheel.api.rewards.submissions import Patch, Row, checked_name
from swe_flywheel.api.rewards.trainable_tasks import prompt_rows
from swe_flywheel.api.rewards.workspace import Workspace
from swe_flywheel.api.rollouts import label_rollout, list_rollouts, replay_rollout, show_review_queue, show_rollout
from swe_flywheel.api.service.options import ServiceOptions
from swe_flywheel.api.sources import open_source_shell, retry_source, show_source_log
from swe_flywheel.api.tasks import check_out_task, list_tasks, show_task
from swe_flywheel.api.verifiers import add_test_file, roll_back_verifier, show_verifier, show_verifier_diff
from swe_flywheel.environments.sets.membership import DEFAULT_SET, check_set_name
from swe_flywheel.environments.sources.diagnostics import list_sources
from swe_flywheel.flows import commands
from swe_flywheel.flows.maintenance.gc import collect_garbage
from swe_flywheel.flows.maintenance.status import home_status
from swe_flywheel.flows.serve import LoopParameters, Schedule
from swe_flywheel.flows.served_home import ServedHome
from swe_flywheel.flows.source_lookup import Sources, named_and_configured_locations, named_locations
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.trainer.checkpoints.export import export_checkpoint
from swe_flywheel.trainer.checkpoints.manual_promotion import list_decisions, promote, roll_back
from swe_flywheel.trainer.checkpoints.registry import list_checkpoints
from swe_flywheel.verifiers.frozen_sets import freeze_set, list_sets
from swe_flywheel.verifiers.grading.cases import Case, find_case
from swe_flywheel.verifiers.grading.worker_pool import grading_pool_of
from swe_flywheel.verifiers.rollouts.predictions import UNKNOWN_MODEL

if TYPE_CHECKING:
    from swe_flywheel.api import results
    from swe_flywheel.api.service.server import RewardService
    from swe_flywheel.infra.settings.training import Suite

PathLike = str | os.PathLike[str]
Rows = list[Row] | tuple[Row, ...]


class GradeOptions(TypedDict, total=False):
    """The keyword arguments that every form of `grade` and `agrade` takes."""

    cache: bool
    set: str | None
    all_reasons: bool | None
    examine: bool


class Flywheel:
    """A home, with one method for each command. A method returns what its command prints with `--json`.

    The results are plain dictionaries and lists, whose types are in `swe_flywheel.api.results`. Each method checks its
    input before it starts a server. It raises `InputError` for wrong input, and `FlywheelError` if the work fails.
    Wherever the id of a task, rollout or checkpoint is asked for, its start is enough.

    Exchange, the report and the HTTP service are imported by their methods, to keep short commands quick.
    """

    def __init__(
        self, home: PathLike | None = None, *, config: PathLike | None = None, sandbox: str | None = None
    ) -> None:
        self._config = Path(config) if config else None
        self._sandbox = sandbox
        folder = Path(home or os.environ.get("FLYWHEEL_HOME") or ".flywheel")
        self._home = Home(folder, load_settings(self._config, sandbox))

    @property
    def home_path(self) -> Path:
        """The folder that holds all state."""
        return self._home.path

    def _case(self, task: str, set_name: str | None = None) -> Case:
        return find_case(self._home.store, task, set_name)

    # The loop

    def run(
        self,
        sources: Sources = (),
        *,
        iterations: int = 1,
        model: str | None = None,
        limit: int | None = None,
        set: str = DEFAULT_SET,
    ) -> results.RunResult:
        """Mine, roll out, audit, harden, train and evaluate. The same call resumes an unfinished run."""
        return commands.run(self._home, sources, iterations, model, limit, set)

    def serve(
        self,
        sources: Sources = (),
        *,
        cron: str | None = None,
        timezone: str = "UTC",
        port: int | None = None,
        set: str = DEFAULT_SET,
        iterations: int = 1,
        model: str | None = None,
        limit: int | None = None,
        prefix: str = "",
    ) -> Schedule:
        """Register the deployments. The result has `about`, and `wait()`, which runs them until interrupted."""
        config = str(self._config.resolve()) if self._config else None
        addresses = [location.address for location in named_locations(sources)]
        served = ServedHome(str(self._home.path), config, self._sandbox, addresses)
        loop = LoopParameters(set=set, iterations=iterations, model=model or "", limit=limit)
        return Schedule(self._home, served, loop, cron=cron, timezone=timezone, port=port, prefix=prefix)

    # Mining

    def mine(
        self,
        sources: Sources = (),
        *,
        kinds: Sequence[str] = (),
        limit: int | None = None,
        overlays: int = 0,
        set: str = DEFAULT_SET,
    ) -> results.MineResult:
        """Build each source and admit tasks from it. With no sources, use those in the settings."""
        return commands.mine(self._home, sources, kinds, limit, overlays, set)

    def sources_list(self) -> list[results.SourceSummary]:
        """List the sources that were mined or are configured, with what became of each."""
        return list_sources(self._home)

    def sources_log(self, source: str) -> results.SourceLogResult:
        """Return a source's build log, and why each of its candidates was rejected."""
        return show_source_log(self._home, source)

    def sources_shell(self, source: str, *, command: str | None = None, ref: str | None = None) -> results.ShellResult:
        """Build a source in a sandbox and open a shell there, or run `command`, even if the build fails."""
        return open_source_shell(self._home, source, command, ref)

    def sources_retry(self, source: str) -> results.MineResult:
        """Mine a source again as last time, with a new try for all that was rejected."""
        return retry_source(self._home, source)

    def tasks_list(self, *, set: str = DEFAULT_SET) -> list[results.TaskSummary]:
        """List a set's tasks."""
        return list_tasks(self._home, set)

    def tasks_show(self, task: str, *, set: str | None = None) -> results.ShownTask:
        """Return a task's statement, gold patch and checks. A frozen `set` selects its version of the verifier."""
        return show_task(self._home, self._case(task, set))

    def tasks_checkout(self, task: str, folder: PathLike) -> results.CheckoutResult:
        """Write the tree that an agent gets into a new folder."""
        return check_out_task(self._home, self._case(task), Path(folder).absolute())

    def sets_list(self) -> list[results.SetSummary]:
        """List the sets, frozen ones too."""
        return list_sets(self._home.store)

    def sets_freeze(self, set: str = DEFAULT_SET, *, as_is: bool = False) -> results.FrozenSet:
        """Pin a set's active tasks and verifiers as `NAME@N`. Fresh tasks are hardened first, unless `as_is`."""
        return freeze_set(self._home, set, as_is)

    # Grading

    @overload
    def grade(
        self,
        task: str,
        patch: Patch | None = None,
        *,
        gold: bool = False,
        checkpoint: str,
        **options: Unpack[GradeOptions],
    ) -> results.RewardResult: ...

    @overload
    def grade(
        self,
        task: str,
        patch: Patch | None = None,
        *,
        gold: bool = False,
        checkpoint: str | None = None,
        **options: Unpack[GradeOptions],
    ) -> results.GradeResult: ...

    @overload
    def grade(
        self, task: Rows, *, checkpoint: str | None = None, **options: Unpack[GradeOptions]
    ) -> list[results.RewardResult]: ...

    def grade(
        self,
        task: str | Iterable[Row],
        patch: Patch | None = None,
        *,
        gold: bool = False,
        cache: bool = True,
        set: str | None = None,
        checkpoint: str | None = None,
        all_reasons: bool | None = None,
        examine: bool = False,
    ) -> results.GradeResult | list[results.RewardResult]:
        """Grade one patch, or a list of rows with the results in their order. Any number of threads may call it.

        A batch is kept as rollouts, and grading stops at each patch's first failure. One patch is kept only with a
        `checkpoint`, and gets all reasons. `all_reasons` overrides either default. With `examine`, each patch that
        passes is searched for a witness, and earns no reward if that proves it wrong.
        """
        checked_name(checkpoint, "checkpoint")
        if isinstance(task, str):
            quick = all_reasons is False
            return grade_task(
                self._home,
                task,
                patch,
                gold=gold,
                checkpoint=checkpoint,
                set_name=set,
                cache=cache,
                quick=quick,
                examine=examine,
            )
        if patch is not None or gold or isinstance(task, Mapping | bytes) or not isinstance(task, Iterable):
            raise InputError("give a task's id with a patch, or a list of rows alone")
        return grade_rows(
            self._home, task, checkpoint=checkpoint, set_name=set, cache=cache, quick=not all_reasons, examine=examine
        )

    @overload
    async def agrade(
        self,
        task: str,
        patch: Patch | None = None,
        *,
        gold: bool = False,
        checkpoint: str,
        **options: Unpack[GradeOptions],
    ) -> results.RewardResult: ...

    @overload
    async def agrade(
        self,
        task: str,
        patch: Patch | None = None,
        *,
        gold: bool = False,
        checkpoint: str | None = None,
        **options: Unpack[GradeOptions],
    ) -> results.GradeResult: ...

    @overload
    async def agrade(
        self, task: Rows, *, checkpoint: str | None = None, **options: Unpack[GradeOptions]
    ) -> list[results.RewardResult]: ...

    async def agrade(self, task: Any, *patch: Any, **options: Any) -> results.GradeResult | list[results.RewardResult]:
        """Do what `grade` does, without blocking the event loop."""
        work = partial(self.grade, task, *patch, **options)
        return await asyncio.get_running_loop().run_in_executor(grading_pool_of(self._home).callers, work)

    def grade_predictions(
        self,
        predictions: PathLike,
        *,
        cache: bool = True,
        set: str | None = None,
        all_reasons: bool = True,
        examine: bool = False,
    ) -> list[results.PredictionResult]:
        """Grade a file of SWE-bench predictions, and keep them as rollouts."""
        return grade_file(
            self._home, Path(predictions), set_name=set, cache=cache, quick=not all_reasons, examine=examine
        )

    def measure_predictions(
        self,
        predictions: PathLike,
        *,
        cache: bool = True,
        set: str | None = None,
        all_reasons: bool = True,
        examine: bool = False,
    ) -> results.Measurement:
        """Grade a file of labelled predictions, and give the error rates. Nothing is stored for hardening to see."""
        return measure_file(
            self._home, Path(predictions), set_name=set, cache=cache, quick=not all_reasons, examine=examine
        )

    # Rewards for other trainers. Unless given `as_is`, each hardens fresh tasks first.

    def reward_dataset(
        self,
        *,
        set: str = DEFAULT_SET,
        split: str = "train",
        chat: bool = True,
        context_tokens: int | None = None,
        as_is: bool = False,
    ) -> list[results.PromptRow]:
        """Return rows for `Dataset.from_list`, one for each task that is fit for training.

        A prompt is a list of messages, or without `chat` plain text.
        """
        return prompt_rows(self._home, set, split, chat, context_tokens, as_is)

    def reward_function(
        self, checkpoint: str = UNKNOWN_MODEL, *, set: str | None = None, as_is: bool = False, examine: bool = False
    ) -> RewardFunction:
        """Return a function for TRL's `reward_funcs`. It keeps completions as rollouts of `CHECKPOINT@STEP`."""
        return RewardFunction(self._home, checkpoint, set, as_is, examine)

    def workspace(
        self, task: str, *, checkpoint: str | None = None, set: str | None = None, as_is: bool = False
    ) -> Workspace:
        """Open a task for an agent that runs commands. It is graded by the verifier whose statement it got."""
        return Workspace.open(self._home, task, checkpoint, set, as_is)

    def grader(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 8765,
        queue: int = 1024,
        max_body_mb: int = 32,
        workspaces: int = 64,
        idle_seconds: float = 1800,
        as_is: bool = False,
    ) -> RewardService:
        """Start the HTTP reward service in the background. The result has `url`, `wait()` and `stop()`."""
        options = ServiceOptions(host, port, queue, max_body_mb, workspaces, idle_seconds, as_is)
        from swe_flywheel.api.service.server import RewardService

        return RewardService(self._home, options)

    # Auditing and hardening

    def audit(self, *, set: str = DEFAULT_SET) -> results.AuditReport:
        """Find wrong patches that pass and right ones that fail. This changes no verifier."""
        return commands.audit(self._home, set)

    def harden(self, *, set: str = DEFAULT_SET, task: str | None = None, dry_run: bool = False) -> results.HardenResult:
        """Audit a set or one task, mend the findings in new verifier versions, and regrade."""
        return commands.harden(self._home, set, task, dry_run)

    def review(self, *, set: str = DEFAULT_SET, limit: int = 50) -> results.ReviewQueue:
        """Return the first rollouts that the audit could not decide. `label` records a decision."""
        return show_review_queue(self._home, set, limit)

    def label(self, rollout: str, label: str, *, note: str = "") -> results.LabelResult:
        """Record your own label for a rollout, `correct` or `wrong`. It outranks all others."""
        return label_rollout(self._home, rollout, label, note)

    def rollouts_list(
        self, *, set: str = DEFAULT_SET, task: str | None = None, probes: bool = False
    ) -> list[results.RolloutSummary]:
        """List the rollouts of a set or a task, with their verdicts and labels. `probes` adds the audit's own."""
        return list_rollouts(self._home, set, task, probes)

    def rollouts_show(self, rollout: str) -> results.RolloutDetails:
        """Return a rollout's statement, patch, verdict and evidence."""
        return show_rollout(self._home, rollout)

    def rollouts_replay(self, rollout: str, *, set: str | None = None) -> results.ReplayResult:
        """Grade a rollout again, and run its witness on the starting tree, gold and the patch."""
        return replay_rollout(self._home, rollout, set)

    def verifiers_show(self, task: str, version: int | None = None) -> results.VerifierDetails:
        """Return a version's statement and checks, and what each version changed. The default is the newest."""
        return show_verifier(self._home, self._case(task), version)

    def verifiers_diff(self, task: str, old: int | None = None, new: int | None = None) -> results.VerifierDiff:
        """Compare two versions of a verifier: by default, the newest with the one before it."""
        return show_verifier_diff(self._home, self._case(task), old, new)

    def verifiers_add_test(self, task: str, file: PathLike) -> results.AddTestResult:
        """Require a file of your own tests, if gold and every correct rollout pass it, and regrade."""
        return add_test_file(self._home, self._case(task), file)

    def verifiers_rollback(self, task: str, version: int | None = None) -> results.RollbackResult:
        """Make an earlier version the newest again, end any quarantine, and regrade."""
        return roll_back_verifier(self._home, self._case(task), version)

    # Sampling, training and evaluation

    def rollout(
        self,
        *,
        set: str = DEFAULT_SET,
        model: str | None = None,
        effort: str = "medium",
        samples: int | None = None,
    ) -> results.RolloutReport:
        """Let a model attempt every task of a set, and grade its patches."""
        return commands.rollout(self._home, set, model, effort, samples)

    def train(
        self, *, set: str = DEFAULT_SET, model: str | None = None, steps: int | None = None, as_is: bool = False
    ) -> results.TrainResult:
        """Run one training job on a set's training split. Fresh tasks are hardened first, unless `as_is`."""
        return commands.train(self._home, set, model, steps, as_is)

    @overload
    def eval(
        self,
        model: str,
        *,
        against: str | None = None,
        suite: Literal["heldout"] = "heldout",
        split: str = "promotion",
        set: str = DEFAULT_SET,
    ) -> results.EvaluationResult: ...

    @overload
    def eval(
        self, model: str, *, against: str | None = None, suite: Suite, split: str = "promotion", set: str = DEFAULT_SET
    ) -> results.SuiteResult: ...

    @overload
    def eval(
        self, model: str, *, against: str | None = None, suite: str, split: str = "promotion", set: str = DEFAULT_SET
    ) -> results.EvaluationResult | results.SuiteResult: ...

    def eval(
        self,
        model: str,
        *,
        against: str | None = None,
        suite: str = "heldout",
        split: str = "promotion",
        set: str = DEFAULT_SET,
    ) -> results.EvaluationResult | results.SuiteResult:
        """Measure solve rate and cost on held-out tasks, or run another suite. This promotes nothing."""
        return commands.evaluate(self._home, model, against, suite, split, set)

    def checkpoints_list(self) -> list[results.ListedCheckpoint]:
        """List the checkpoints, oldest first."""
        return list_checkpoints(self._home)

    def checkpoints_export(
        self, checkpoint: str, out: PathLike, *, precision: str | None = None
    ) -> results.ExportedCheckpoint:
        """Write a checkpoint in low precision, with its adapter and its draft, for vLLM to serve."""
        return export_checkpoint(self._home, checkpoint, Path(out).expanduser().absolute(), precision)

    def checkpoints_promote(self, checkpoint: str, *, note: str = "") -> results.PromotionChange:
        """Make a checkpoint the one that the next iteration starts from, with no comparison."""
        return promote(self._home, checkpoint, note)

    def checkpoints_rollback(self, *, note: str = "") -> results.PromotionChange:
        """Take back the latest promotion that still stands."""
        return roll_back(self._home, note)

    def checkpoints_decisions(self) -> list[results.RecordedDecision]:
        """List the promotion decisions and their reasons, oldest first."""
        return list_decisions(self._home)

    # Exchange with other tools

    def export(
        self, format: str, out: PathLike, *, set: str = DEFAULT_SET, as_is: bool = False
    ) -> results.ExportResult:
        """Write a set's tasks or rollouts in another tool's format. Fresh tasks are hardened first, unless `as_is`."""
        from swe_flywheel.flows.exchange.exporting import export_set

        return export_set(self._home, set, format, Path(out).expanduser().resolve(), as_is)

    def import_(self, path: PathLike, *, set: str = DEFAULT_SET, sources: Sources = ()) -> results.ImportResult:
        """Admit tasks, and grade trajectories or predictions, that were made elsewhere.

        `sources`, and those of the settings, stand in for the GitHub repositories that rows name.
        """
        from swe_flywheel.flows.exchange.importing import import_path

        locations = named_and_configured_locations(self._home, sources)
        return import_path(self._home, Path(path).expanduser(), check_set_name(set), locations)

    def images_build(
        self, *, set: str = DEFAULT_SET, format: str = "swebench", check: bool = True
    ) -> results.ImagesResult:
        """Build a container image for each active task. With `check`, grade gold in each."""
        from swe_flywheel.flows.exchange.images import build_set_images

        return build_set_images(self._home, set, format, check)

    def images_push(self, *, set: str = DEFAULT_SET, format: str = "swebench") -> results.ImagesResult:
        """Push a set's images to the registry in `images.repository`."""
        from swe_flywheel.flows.exchange.images import push_set_images

        return push_set_images(self._home, set, format)

    # The home and the machine

    def status(self) -> results.HomeStatus:
        """Count what this home holds, and give the address and login of its Prefect UI."""
        return home_status(self._home)

    def report(self, out: PathLike = "report.html", *, set: str = DEFAULT_SET) -> results.ReportResult:
        """Write one HTML page of iterations, findings and tasks, which works offline."""
        from swe_flywheel.flows.report.page import write_report

        return write_report(self._home, set, Path(out).expanduser().absolute())

    def gc(self, *, dry_run: bool = False) -> results.GcResult:
        """Free the blobs, builds and half-written folders that nothing refers to."""
        return collect_garbage(self._home, dry_run)

    def doctor(self, *, cluster: bool = False) -> results.DoctorReport:
        """Check what works on this machine, or on the cluster's workers, and say how to mend what does not."""
        return diagnose(self._home, cluster)

    def stop(self) -> results.StopResult:
        """End this home's background server, and remove its leftover containers."""
        return stop_background_work(self._home)
