"""The coordinator's side of reinforcement learning. It resumes from the job's folder."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from swe_flywheel.environments.sets.membership import find_freeze
from swe_flywheel.infra.hashing import seeded, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.jobs.process import Starter
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.settings.schema import Lambdas, Settings
from swe_flywheel.trainer.checkpoints.registry import adapter_folder
from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl.batches import policy_batch
from swe_flywheel.trainer.rl.curriculum import Curriculum, training_split, within_reach
from swe_flywheel.trainer.rl.draft_warm_start import first_draft
from swe_flywheel.trainer.rl.lambda_calibration import FEWEST_TASKS, LEVELS, Calibration, CostPoint, calibrate
from swe_flywheel.trainer.rl.launch import finish, job_folder, running
from swe_flywheel.trainer.rl.online_audit import Watch
from swe_flywheel.trainer.rl.rollouts import GradedGroup, GroupRequest, Policy
from swe_flywheel.trainer.rl.sft_warm_start import warm_start
from swe_flywheel.trainer.rl.step_metrics import reporting, rewards_of, step_report
from swe_flywheel.trainer.sampling.mismatch_check import draw_trial, require_agreement
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.rollouts.solve_rates import solve_rates

__all__ = ["train", "warm_start"]
_MECHANICS = {"pack_tokens", "gradient_checkpointing", "max_sampler_kl", "include_forgeable"}
"""They do not change how a batch updates the weights, so a job that stopped resumes with others."""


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
) -> dict[str, Any]:
    """One job. With a `set_name` it resumes although the set's tasks or verifiers have changed."""
    settings, tasks = home.settings, within_reach(Policy(home, start), training_split(cases)) or training_split(cases)
    draft, policy = first_draft(home, fanout, start, tasks, on_pool), Policy(home, start)
    setting = settings.training.model_dump(exclude=_MECHANICS), settings.model.model_dump(), settings.cost.model_dump()
    name = stable_id(
        start.id, set_name or [case.verifier.id for case in tasks], setting, steps, seed, *_served(settings)
    )
    folder = job_folder(home, name, start, "policy", steps)
    watch = Watch(home, fanout, tasks, frozen=not set_name or bool(find_freeze(home.store, set_name)))
    if home.store.get(Checkpoint, name) is None:
        # Jobs that differ only in their other settings get the same random numbers, which pairs them.
        _Job(home, fanout, policy, folder, watch, start, stable_id(start.id, seed, settings.training.seed)).run(on_pool)
        finish(home, folder, start, "rl", [one for step in range(1, steps + 1) for one in rewards_of(folder, step)])
    calibration, scores = Calibration.model_validate(folder.calibration()), folder.scores()
    reports = [step_report(folder, step) for step in range(1, steps + 1)]
    return {
        "checkpoint": name,
        "started_from": start.id,
        "folder": str(home.path / "checkpoints" / name),
        "tensorboard": str(folder.events),
        "lambda": calibration.values(),
        "lambda_calibrated": all(one.calibrated for one in calibration.lambdas.values()),
        "calibration": calibration.model_dump(mode="json"),
        "hint": policy.hint,
        "agent": policy.setup.agent,
        "sampler_kl": scores and scores["kl"],
        "first_draft": draft,
        "held_back": sorted(watch.held),
        "steps": reports,
        "weights_changed": any(report["gradient_norm"] for report in reports),
    }


def _served(settings: Settings) -> tuple[str, ...]:
    """The serving settings that a job cannot resume without."""
    options = settings.serving
    online = options.speculation == "draft" and options.draft_online
    return *options.numerics, *options.simulated, *([f"draft {options.draft_tokens}"] if online else [])


class _Job(NamedTuple):
    home: Home
    fanout: Fanout
    policy: Policy
    folder: JobFolder
    watch: Watch
    start: Checkpoint
    seed: str

    def run(self, on_pool: Starter | None) -> None:
        """While the job trains on one step, its rollouts are audited and up to `max_staleness` later ones sampled."""
        spec, options = self.folder.spec(), self.home.settings.training
        lag = min(spec.max_staleness, spec.steps)
        self.watch.require_tasks(self.watch.cases)
        self._follow(self.folder.finished_steps())
        self.folder.write_trial(draw_trial(self.policy.loaded().sampler, spec.temperature))
        reports = reporting(self.folder, self.policy.hint, options.max_sampler_kl)
        with running(self.home, self.folder, on_pool) as wait_for, reports as report:
            wait_for(0)
            if scores := self.folder.scores():
                require_agreement(scores, options.max_sampler_kl)
            lambdas = Lambdas.model_validate(self._calibration().values())
            curriculum = Curriculum(self.folder.once("curriculum", self._known_outcomes), options.samples, self.seed)
            for step in range(1, spec.steps + lag + 1):
                if step <= spec.steps:
                    if self.folder.batch(step) is None:
                        self._sample(step, step - 1 - lag, curriculum, lambdas)
                    curriculum.note(rewards_of(self.folder, step))
                    self._audit(step, options.audit_every)
                if step > lag:
                    wait_for(step - lag)
                    report(step - lag)

    def _audit(self, step: int, every: int) -> None:
        if every and step % every == 0:
            self.watch.audit(one for back in range(every) for one in rewards_of(self.folder, step - back))

    def _calibration(self) -> Calibration:
        """Measured once, before the first step, on the checkpoint that the job starts from."""
        configured = self.home.settings.training.lambdas.model_dump()
        found = self.folder.once("calibration", lambda: calibrate(self._curves(), configured).model_dump(mode="json"))
        return Calibration.model_validate(found)

    def _curves(self) -> list[list[CostPoint]]:
        """A task with a level at which nothing could be graded is left out."""
        options, seed = self.home.settings.training, self.start.id
        cases = [case for task, case in self.watch.cases.items() if task not in self.watch.held]
        cases = seeded(seed).sample(cases, min(options.calibration_tasks, len(cases)))
        if len(cases) < FEWEST_TASKS:
            return []
        orders = [
            GroupRequest(case, e, options.calibration_samples, seed, share) for case in cases for e, share in LEVELS
        ]
        points = list(map(_point, self.policy.roll_out(self.fanout, orders, "Calibrating lambda")))
        curves = (list(filter(None, points[at : at + len(LEVELS)])) for at in range(0, len(points), len(LEVELS)))
        return [curve for curve in curves if len(curve) == len(LEVELS)]

    def _follow(self, version: int) -> None:
        if version > 0:
            self.policy.follow(f"{self.folder.path.name}@{version}", self.folder.weights(version))
        else:
            self.policy.follow(self.start.id, adapter_folder(self.home, self.start))

    def _sample(self, step: int, version: int, curriculum: Curriculum, lambdas: Lambdas) -> None:
        options, cases = self.home.settings.training, self.watch.cases
        self._follow(version)
        self.watch.release()
        chosen = enumerate(curriculum.choose(step, options.groups, self.watch.require_tasks(curriculum.tasks)))
        orders = [
            GroupRequest(cases[task], effort, options.samples, f"{self.seed}/{step}/{i}")
            for i, (task, effort) in chosen
        ]
        self.policy.measured()
        groups = self.policy.roll_out(self.fanout, orders, f"Sampling for step {step}")
        self.folder.write_sampling(step, self.policy.measured())
        self.folder.write_batch(step, policy_batch(self.home, self.folder.path.name, step, groups, lambdas))

    def _known_outcomes(self) -> dict[str, tuple[float, float]]:
        """What the last checkpoint to try each task made of it, counted as one group at most."""
        outcomes = dict.fromkeys(self.watch.cases, (0.0, 0.0))
        for task, rates in solve_rates(self.home, list(outcomes)).items():
            for last in list(rates.values())[-1:]:
                count = min(last["n"], self.home.settings.training.samples)
                outcomes[task] = last["value"] * count, (1 - last["value"]) * count
        return outcomes


def _point(group: Sequence[GradedGroup]) -> CostPoint | None:
    graded = [one for one in group if one.grade.verdict != "error"]
    return CostPoint(fmean(one.attempt.cost for one in graded), fmean(one.solved for one in graded)) if graded else None
