"""Training the first draft model for speculative decoding, on rollouts of the checkpoint that RL starts from."""

from collections.abc import Sequence
from itertools import islice

from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.jobs.process import Starter
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.checkpoints.drafts import find_draft, keep_draft
from swe_flywheel.trainer.job_folder import Batch, DraftFit
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl.batches import policy_batch
from swe_flywheel.trainer.rl.curriculum import shuffled_passes
from swe_flywheel.trainer.rl.launch import prepare_job, running_job
from swe_flywheel.trainer.rl.rollouts import GroupRequest, Policy
from swe_flywheel.verifiers.grading.cases import Case

_SAMPLES_PER_GROUP = 4


def train_first_draft(
    home: Home, fanout: Fanout, start: Checkpoint, cases: Sequence[Case], on_pool: Starter | None = None
) -> DraftFit | None:
    """Train and store a draft for `start`. Return None if the settings ask for none, or if it already has one."""
    options = home.settings.serving
    if options.speculation != "draft" or find_draft(home, start):
        return None
    job_id = stable_id("draft", start.id, options.draft_tokens, options.draft_groups)
    folder = prepare_job(home, job_id, start, "draft", steps=1)
    if folder.batch(1) is None:
        chosen = islice(shuffled_passes(cases, start.id), options.draft_groups)
        requests = [
            GroupRequest(case, effort, _SAMPLES_PER_GROUP, f"draft/{index}")
            for index, (case, effort) in enumerate(chosen)
        ]
        groups = Policy(home, start).roll_out(fanout, requests, "Sampling for the draft")
        folder.write_batch(1, Batch(groups=policy_batch(home, job_id, 1, groups)["groups"]))
    say("Training a draft until its held-out loss stops falling")
    with running_job(home, folder, on_pool) as job:
        job.wait_for_step(1)
    keep_draft(home, start.id, folder.weights(1))
    folder.remove_weights()
    return folder.draft_fit()
