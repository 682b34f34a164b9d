from swe_flywheel.environments.files.config_files import kept_options
from tests.repositories import tree


def test_pytest_is_given_only_the_options_that_matter():
    options = "[pytest]\ntestpaths = tests\naddopts = -x --cov=a -m 'not slow' --import-mode=importlib -n 4\n"
    assert kept_options(tree({"tox.ini": options})) == ["-m", "not slow", "--import-mode=importlib"]
