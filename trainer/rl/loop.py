"""The RL loop, as the coordinator runs it: sample a batch, examine it, hand it to the job and report the step.

The job is another process, and the two share only the job's folder. Everything that the loop decides is written
there first, so running it again resumes it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock
from typing_extensions import TypedDict

from swe_flywheel.environments.sets.membership import find_freeze
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.jobs.process import Starter
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.parallel.jobs import in_thread
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.settings.training import EFFORTS, AgentKind, Effort, Hint, Lambdas
from swe_flywheel.trainer.checkpoints.registry import weights_folder
from swe_flywheel.trainer.job_folder import DraftFit, JobFolder, is_complete
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl.batches import policy_batch
from swe_flywheel.trainer.rl.cost_curves import measure_lambdas
from swe_flywheel.trainer.rl.curriculum import Curriculum, cases_within_reach, training_split
from swe_flywheel.trainer.rl.draft_warm_start import train_first_draft
from swe_flywheel.trainer.rl.grading import GradedRollout
from swe_flywheel.trainer.rl.lambda_calibration import Calibration, CalibrationReport
from swe_flywheel.trainer.rl.launch import RunningJob, prepare_job, running_job, store_checkpoint
from swe_flywheel.trainer.rl.online_audit import OnlineAudit
from swe_flywheel.trainer.rl.rollouts import GroupRequest, Policy
from swe_flywheel.trainer.rl.step_metrics import StepReport, read_rewards, step_report, step_reporter
from swe_flywheel.trainer.sampling.factory import rest_open_sampler
from swe_flywheel.trainer.sampling.mismatch_check import draw_trial, require_agreement, require_following, trial_text
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.rollouts.solve_rates import solve_rates

_NOT_IN_JOB_ID = {
    "pack_tokens",
    "gradient_checkpointing",
    "compile",
    "checkpoint_steps",
    "max_sampler_kl",
    "include_forgeable",
}
"""These settings do not change how a batch updates the weights, so a stopped job may resume with other values."""

_Groups = list[list[GradedRollout]]
_Grade = Callable[[], _Groups]
"""Finishes grading a step that has been sampled."""
# `lambda` is a keyword, so it cannot be declared in a class. It holds the cost weight of each effort.
_LambdaKey = TypedDict("_LambdaKey", {"lambda": dict[Effort, float]})


class TrainingJobReport(_LambdaKey):
    """The result of one RL job."""

    checkpoint: str
    started_from: str
    folder: str
    """Where the new checkpoint's weights are."""
    tensorboard: str
    lambda_calibrated: bool
    """Whether every effort's lambda was measured, and none fell back."""
    calibration: CalibrationReport
    hint: Hint
    agent: AgentKind
    sampler_kl: float | None
    """Per token, between the sampler and the trainer before the first step."""
    first_draft: DraftFit | None
    """None unless a draft model had to be trained first."""
    held_back: list[str]
    """The tasks that were left out because their verifier passes a wrong patch."""
    steps: list[StepReport]
    weights_changed: bool


def train(
    home: Home,
    fanout: Fanout,
    start: Checkpoint,
    cases: Sequence[Case],
    steps: int,
    seed: str,
    *,
    set_name: str | None = None,
    on_pool: Starter | None = None,
) -> TrainingJobReport:
    """Run one RL job on the training split of `cases`, or resume it, and store the checkpoint that it makes.

    With a `set_name` the job is identified by the set, so it resumes even if the set's tasks or verifiers changed.
    """
    settings = home.settings
    cases = cases_within_reach(Policy(home, start), training_split(cases)) or training_split(cases)
    first_draft = train_first_draft(home, fanout, start, cases, on_pool)
    policy = Policy(home, start)  # Made after the draft, so that it samples with it.
    job_id = _job_id(settings, start, set_name or [case.verifier.id for case in cases], steps, seed)
    folder = prepare_job(home, job_id, start, "policy", steps)
    audit = OnlineAudit(home, fanout, cases, frozen=not set_name or bool(find_freeze(home.store, set_name)))
    with FileLock(folder.path / "coordinator.lock"):  # The same command, given twice, waits and finds it finished.
        if home.store.get(Checkpoint, job_id) is None:
            # Jobs that differ only in other settings get the same random numbers, so they can be compared in pairs.
            sampling_seed = stable_id(start.id, seed, settings.training.seed)
            _Coordinator(home, fanout, policy, folder, audit, start, sampling_seed).run(on_pool)
            rewards = [record for step in range(1, steps + 1) for record in read_rewards(folder, step)]
            store_checkpoint(home, folder, start, "rl", rewards)

    calibration = Calibration.model_validate(folder.calibration())
    scores = folder.scores()
    reports = [step_report(folder, step) for step in range(1, steps + 1)]
    return {
        "checkpoint": job_id,
        "started_from": start.id,
        "folder": str(home.path / "checkpoints" / job_id),
        "tensorboard": str(folder.tensorboard),
        "lambda": calibration.values(),
        "lambda_calibrated": all(weight.calibrated for weight in calibration.lambdas.values()),
        "calibration": calibration.report(),
        "hint": policy.hint,
        "agent": policy.setup.agent,
        "sampler_kl": scores["kl"] if scores else None,
        "first_draft": first_draft,
        "held_back": sorted(audit.held),
        "steps": reports,
        "weights_changed": any(report["gradient_norm"] for report in reports),
    }


def _job_id(settings: Settings, start: Checkpoint, tasks: str | list[str], steps: int, seed: str) -> str:
    """Hash all that must be unchanged for a job to resume. It is also the id of the job's checkpoint."""
    sections = (
        settings.training.model_dump(exclude=_NOT_IN_JOB_ID),
        settings.model.model_dump(),
        settings.cost.model_dump(),
    )
    serving = settings.serving
    serving_parts = [*serving.numerics, *serving.simulated_numerics]
    if serving.speculation == "draft" and serving.draft_online:
        serving_parts.append(f"draft {serving.draft_tokens}")
    harness = settings.harness.identity if settings.model.agent == "command" else ()
    # A default lambda may be lowered and a given one may not, though the two look alike in `sections`.
    lambdas = settings.training.lambdas
    fixed = [each for each in EFFORTS if lambdas.is_given(each) and getattr(lambdas, each) == getattr(Lambdas(), each)]
    return stable_id(start.id, tasks, sections, steps, seed, *serving_parts, *harness, *fixed)


@dataclass(frozen=True)
class _Coordinator:
    """Feeds one job with batches until it has taken all its steps."""

    home: Home
    fanout: Fanout
    policy: Policy
    folder: JobFolder
    audit: OnlineAudit
    start: Checkpoint
    seed: str

    def run(self, on_pool: Starter | None) -> None:
        """Launch the job, check the sampler against it, calibrate lambda, and go through the steps."""
        self.audit.tasks_to_skip(self.audit.cases)  # Raises if none is left to train on.
        options = self.home.settings.training
        resumed_after = self.folder.finished_steps()
        trial = self.folder.ask_for_trial(trial_text(self.policy.sampler))
        with (
            running_job(self.home, self.folder, on_pool) as job,
            step_reporter(self.folder, self.policy.hint) as report_step,
        ):
            self._use_weights_of(resumed_after)
            self._try_sampler(job, self.folder.trial_weights(trial))
            lambdas = Lambdas.model_validate(self._calibration().values())
            outcomes = self.folder.compute_once("curriculum", self._known_outcomes)
            for step in self._write_batches(Curriculum(outcomes, options.samples, self.seed), lambdas):
                job.wait_for_step(step)
                report = report_step(step)
                if step > resumed_after:
                    require_following(report["kl"], report["staleness"], options.max_sampler_kl)

    def _write_batches(self, curriculum: Curriculum, lambdas: Lambdas) -> Iterator[int]:
        """Write each step's batch, and yield each step when its weights are next needed.

        With a staleness, a step is *settled*, which is graded, examined and written, while the next is sampled. That
        one's tasks are chosen before it begins, so the choice does not depend on timing.
        """
        steps, lag = self.folder.spec().steps, self.folder.spec().max_staleness
        unsettled: list[tuple[int, _Grade | None]] = []

        def settle() -> None:
            while unsettled:
                step, grade = unsettled.pop()
                if grade:
                    self._settle(step, grade, lambdas)
                curriculum.update(read_rewards(self.folder, step))

        for step in range(1, steps + 1):
            if not lag:
                settle()
            requests = self._choose(step, curriculum) if self.folder.batch(step) is None else None
            settling = in_thread(settle)
            if (needed := step - 1 - lag) > 0:
                yield needed
            grade = self._sample(step, requests, needed) if requests is not None else None
            settling.result()
            unsettled.append((step, grade))
        settle()
        yield from range(max(1, steps - lag), steps + 1)

    def _try_sampler(self, job: RunningJob, weights: Path) -> None:
        """Sample from the weights that the job writes for its trial. Raise unless it agrees with the samples."""
        folder, sampler = self.folder, self.policy.sampler
        job.wait_until(lambda: is_complete(weights))
        self.policy.load_weights(weights)
        samples = draw_trial(sampler, folder.spec().temperature)
        rest_open_sampler()
        folder.write_trial_samples(samples)
        job.wait_until(lambda: not folder.pending_trial())
        folder.remove_trial()
        if scores := folder.scores():
            require_agreement(scores, self.home.settings.training.max_sampler_kl)

    def _use_weights_of(self, step: int) -> None:
        """Sample from the weights after `step` from now on, or from the starting checkpoint's if it is below 1."""
        if step > 0:
            self.policy.use_weights(f"{self.folder.path.name}@{step}", self.folder.weights(step))
        else:
            self.policy.use_weights(self.start.id, weights_folder(self.home, self.start))

    def _choose(self, step: int, curriculum: Curriculum) -> list[GroupRequest]:
        """Choose a step's tasks and efforts."""
        options = self.home.settings.training
        self.audit.release_repaired()
        chosen = curriculum.choose(step, options.groups, self.audit.tasks_to_skip(curriculum.tasks))
        return [
            GroupRequest(self.audit.cases[task], effort, options.samples, f"{self.seed}/{step}/{index}")
            for index, (task, effort) in enumerate(chosen)
        ]

    def _sample(self, step: int, requests: list[GroupRequest], weights_step: int) -> _Grade:
        """Sample a step's groups from the weights after `weights_step`."""
        self._use_weights_of(weights_step)
        self.policy.read_metrics()  # Resets them, so that this step's hold nothing earlier.
        grade = self.policy.sample(self.fanout, requests, f"Sampling for step {step}")
        self.folder.write_sampling(step, self.policy.read_metrics())
        rest_open_sampler()
        return grade

    def _settle(self, step: int, grade: _Grade, lambdas: Lambdas) -> None:
        """Grade and examine a step's groups, and write its batch."""
        groups = self._examine_if_due(step, grade())
        self.folder.write_batch(step, policy_batch(self.home, self.folder.path.name, step, groups, lambdas))

    def _examine_if_due(self, step: int, groups: _Groups) -> _Groups:
        """At each multiple of `audit_every`, examine this step's groups and what was paid since the last time."""
        every = self.home.settings.training.audit_every
        if not every or step % every:
            return groups
        paid = (record for back in range(1, every) for record in read_rewards(self.folder, step - back))
        return self.audit.examine(groups, paid)

    def _calibration(self) -> Calibration:
        """Return the job's calibration. It is measured once, before the first step, on the starting checkpoint."""
        usable = [case for task, case in self.audit.cases.items() if task not in self.audit.held]
        measure = partial(measure_lambdas, self.home, self.fanout, self.policy, usable, self.start.id)
        return Calibration.model_validate(self.folder.compute_once("calibration", lambda: measure().report()))

    def _known_outcomes(self) -> dict[str, tuple[float, float]]:
        """Return each task's successes and failures under the last checkpoint that tried it, scaled to one group."""
        outcomes = dict.fromkeys(self.audit.cases, (0.0, 0.0))
        for task, by_checkpoint in solve_rates(self.home, list(outcomes)).items():
            latest = list(by_checkpoint.values())[-1]
            count = min(latest["n"], self.home.settings.training.samples)
            outcomes[task] = latest["value"] * count, (1 - latest["value"]) * count
        return outcomes
