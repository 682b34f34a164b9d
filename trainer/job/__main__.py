"""The training job: `python -m swe_flywheel.trainer.job FOLDER`, also under `torchrun`. It knows only its folder."""

import argparse
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from swe_flywheel.trainer.job.distributed import ALONE, Ranks, join
from swe_flywheel.trainer.job.draft_learner import DraftLearner
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job_folder import DraftFit, JobFolder, StepMetrics

_LEASE_SECONDS = 300


def run(folder: JobFolder, ranks: Ranks = ALONE) -> None:
    """Goes on from the last whole step, so running it again resumes it."""
    spec, done, trial = folder.spec(), folder.finished_steps(), folder.pending_trial()
    learner = Learner(spec, folder.weights(done) if done else None, ranks)
    drafts = spec.objective == "draft" or spec.draft
    drafter = DraftLearner(spec, learner, folder.weights(done) if done else None, ranks) if drafts else None
    if trial:
        scores = learner.score_trial(trial)
        if ranks.own == 0:
            folder.write_scores(scores)
    for step in range(done + 1, spec.steps + 1):
        while (batch := folder.batch(step)) is None:
            time.sleep(0.05)
        if drafter and spec.objective == "draft":
            metrics: StepMetrics | DraftFit = drafter.fit(batch)
        else:
            metrics = learner.update(batch)
            if drafter:
                metrics["draft_loss"] = drafter.update(batch, step)
            learner.save(folder.weights(step))
        if drafter:
            drafter.save(folder.weights(step))
        if ranks.own == 0:
            folder.publish(step, metrics, spec.max_staleness)
            print(f"step {step}: {metrics}", flush=True)
        ranks.wait()


def _exit(folder: JobFolder) -> None:
    """A launcher that has all its steps goes at once, which is no failure."""
    finished = False
    with suppress(OSError, TypeError):
        finished = folder.has_metrics(folder.spec().steps)
        print("" if finished else "Its launcher has gone.", flush=True)
    os._exit(0 if finished else 1)


def _exit_at_end_of_input(folder: JobFolder) -> None:
    os.read(sys.stdin.fileno(), 1)
    _exit(folder)


def _exit_at_end_of_lease(folder: JobFolder, lease: Path) -> None:
    """By its content and our own clock, since another machine's may differ."""
    seen, since = None, time.monotonic()
    while time.monotonic() - since < _LEASE_SECONDS:
        try:
            if (now := lease.read_bytes()) != seen:
                seen, since = now, time.monotonic()
        except FileNotFoundError:
            break
        except OSError:  # A network file system may come back.
            pass
        time.sleep(0.5)
    _exit(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--attached", action="store_true", help="end when standard input closes")
    parser.add_argument("--lease", type=Path, help="end when this file is gone, or has long been the same")
    arguments = parser.parse_args()
    folder = JobFolder(arguments.folder)
    if arguments.attached:
        threading.Thread(target=_exit_at_end_of_input, args=[folder], daemon=True).start()
    if arguments.lease:
        threading.Thread(target=_exit_at_end_of_lease, args=[folder, arguments.lease], daemon=True).start()
    ranks = join()
    run(folder, ranks)
    ranks.leave()


if __name__ == "__main__":
    main()
