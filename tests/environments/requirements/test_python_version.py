import pytest

from swe_flywheel.environments.requirements.python_version import choose_python
from tests.repositories import tree


@pytest.mark.parametrize(
    ("files", "date", "chosen"),
    [
        ({}, "2025-01-01", "3.11"),
        ({}, "2022-06-01", "3.10"),
        ({}, "2015-01-01", "3.8"),
        ({}, "2020-12-01", "3.8"),
        ({}, "2021-03-01", "3.9"),
        ({"setup.cfg": "Programming Language :: Python :: 3.10"}, "2022-01-01", "3.9"),
        ({"setup.cfg": "Programming Language :: Python :: 3.9"}, "2020-06-01", "3.8"),
        ({"setup.cfg": "Programming Language :: Python :: 3.9"}, "2020-12-01", "3.9"),
        ({"pyproject.toml": "[project]\nrequires-python = '>=3.12'"}, "2025-06-01", "3.13"),
        ({"setup.py": "setup(python_requires='>=3.5,<3.9')"}, "2025-01-01", "3.8"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '~3.10'"}, "", "3.10"),
    ],
)
def test_the_interpreter_is_one_that_the_commit_supports(files, date, chosen):
    assert choose_python(tree(files), date, "3.11", [f"3.{minor}" for minor in range(8, 14)])[0] == chosen
