"""The command that starts a job, and what is reported when it fails."""

import pytest

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.jobs.launcher import job_command, launch_job
from swe_flywheel.infra.settings.training import LauncherSettings
from swe_flywheel.trainer.rl.launch import JOB_MODULE


@pytest.mark.slow
def test_a_job_that_keeps_dying_is_reported_with_its_last_words(tmp_path):
    with (
        pytest.raises(FlywheelError, match=r"status 1: .*No module named no_such_job"),
        launch_job("no_such_job", tmp_path, LauncherSettings(retries=2)) as wait,
    ):
        wait(lambda: False)
    assert (tmp_path / "job.log").read_text().count("No module named") == 3


def test_a_template_is_filled_word_by_word(tmp_path):
    settings = LauncherSettings(command="srun --output={log} {words}", python="/opt/my env/python", gpus=[2, 3])
    argv = job_command(JOB_MODULE, tmp_path, settings, tmp_path / "lease")
    assert argv[:3] == ["srun", f"--output={tmp_path}/job.log", "/opt/my env/python"] and "--nproc-per-node=2" in argv


def test_a_malformed_template_is_refused():
    for command in ("sbatch job.sh", "sbatch {line} {jobs}", "sbatch --wrap={words}", "sbatch '{line}"):
        with pytest.raises(ValueError, match=r"needs \{line\}|closing quotation"):
            LauncherSettings(command=command)


def test_a_scheduler_that_is_not_installed_is_named(tmp_path):
    with (
        pytest.raises(FlywheelError, match="cannot start the job with 'no-such-scheduler'"),
        launch_job(JOB_MODULE, tmp_path, LauncherSettings(command="no-such-scheduler {words}")),
    ):
        pass
