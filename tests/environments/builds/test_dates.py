from swe_flywheel.environments.builds.dates import build_dates


def test_a_commit_older_than_its_python_moves_on_to_that_pythons_first_packages():
    dates = build_dates("2016-09-15", "3.8")
    assert dates.dependencies == ["2016-09-15", "2019-11-01", "2020-03-01", ""]
    assert (dates.runner[0], dates.tools[0]) == ("2019-11-01", "2022-11-01")


def test_a_later_commit_gets_the_runner_of_its_day_and_may_take_a_release_from_just_after_it():
    dates = build_dates("2021-06-01", "3.9")
    assert (dates.runner[0], dates.dependencies) == ("2021-06-01", ["2021-06-01", "2021-07-16", ""])


def test_no_date_or_a_future_one_means_today():
    assert build_dates("", "3.11") == build_dates("2999-01-01", "3.11") == ([""], [""], [""])
