"""Sources that need a service, a system package or an image."""

import os

import pytest

from swe_flywheel.infra.errors import FlywheelError
from tests.helpers import mine_into, needs, only_case, open_home, verdicts
from tests.repositories import one_fix, write

pytestmark = pytest.mark.slow
DATABASE = """
import psycopg2

def test_the_database_is_new():
    with psycopg2.connect(dbname="shop") as connection, connection.cursor() as cursor:
        cursor.execute("create table once (n int)")

"""


@pytest.fixture
def home(tmp_path):
    return open_home(tmp_path / "home")


@needs("apt-get")
def test_postgresql_starts_inside_the_sandbox_and_is_new_for_each_grade(home, tmp_path):
    recipe = {"services": "postgresql", "setup": "createdb shop"}
    mine_into(home, one_fix(tmp_path / "source", header=DATABASE), kinds=["commit"], recipe=recipe)
    case = only_case(home)
    assert "test_twice.py::test_the_database_is_new" in case.pass_to_pass(home)
    assert verdicts(home, case) == ("pass", "fail")


def test_a_service_that_does_not_start_is_named(home, tmp_path):
    service = {"name": "queue", "start": "echo the port is taken; exit 1", "ready": "false"}
    with pytest.raises(FlywheelError, match="the service queue did not start: the port is taken"):
        mine_into(home, one_fix(tmp_path / "source"), kinds=["commit"], recipe={"services": [service]})


@pytest.mark.docker
def test_a_dockerfile_and_system_packages_shape_the_container(tmp_path, docker_sandbox):
    image = os.environ.get("FLYWHEEL_SANDBOX_IMAGE", "python:3.11-bookworm")
    write(tmp_path, {"Dockerfile": f"FROM {image}\nCOPY --from={image} /etc/passwd /opt/mark\nENV MARK=/opt/mark\n"})
    header = "import os, subprocess\nopen(os.environ['MARK'])\nsubprocess.run(['hello'], check=True)\n"
    source = one_fix(tmp_path / "source", header=header)
    recipe = {"dockerfile": str(tmp_path / "Dockerfile"), "system_packages": "hello"}
    home = open_home(tmp_path / "home", sandbox={"backend": "docker", "image": image})
    mine_into(home, source, kinds=["commit"], recipe=recipe)
    assert verdicts(home, only_case(home)) == ("pass", "fail")
    with pytest.raises(FlywheelError, match="needs Docker"):
        mine_into(open_home(tmp_path / "native"), source, recipe=recipe)
