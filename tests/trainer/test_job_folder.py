from swe_flywheel.trainer.job_folder import JobFolder


def test_half_written_weights_are_not_resumed_from(tmp_path):
    folder = JobFolder(tmp_path)
    folder.weights(1).mkdir(parents=True)
    folder.publish(1, {})
    folder.weights(2).mkdir()
    assert folder.finished_steps() == 1


def test_weights_stay_for_as_long_as_the_sampler_may_lag(tmp_path):
    folder = JobFolder(tmp_path)
    for step in range(1, 5):
        folder.weights(step).mkdir(parents=True)
        folder.publish(step, {}, earlier_kept=1)
    assert sorted(path.name for path in tmp_path.glob("weights/*")) == ["3", "4"]
