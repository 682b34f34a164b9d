"""A home's server does all that Prefect's own does, though it starts more cheaply."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from swe_flywheel.infra.prefect_app.schema import create_database, dump, migrate

pytestmark = pytest.mark.slow


def test_the_dump_leads_to_the_database_that_the_migrations_make(tmp_path):
    create_database(tmp_path / "dumped.db")
    for name in ("dumped.db", "migrated.db"):
        migrate(tmp_path / name)

    def parts(name):  # Migrations write a table's constraints in any order.
        return sorted(sorted(line.replace(",", " ").split()) for line in dump(tmp_path / name))

    assert parts("dumped.db") == parts("migrated.db")


def test_the_ui_finds_the_blocks_that_automations_notify_through(prefect_api):
    types = httpx.post(f"{prefect_api}/block_types/filter", timeout=120).json()
    assert "slack-webhook" in {block_type["slug"] for block_type in types}


def test_runs_that_are_started_at_once_all_start(prefect_api):
    with httpx.Client(base_url=prefect_api, timeout=120) as client, ThreadPoolExecutor(3) as pool:
        flow = client.post("/flows/", json={"name": "pressed"}).json()
        deployment = client.post("/deployments/", json={"name": "pressed", "flow_id": flow["id"]}).json()
        run = f"/deployments/{deployment['id']}/create_flow_run"
        answers = list(pool.map(lambda _: client.post(run, json={}), range(18)))
        for answer in filter(lambda answer: answer.is_success, answers):  # The server is shared.
            client.delete(f"/flow_runs/{answer.json()['id']}")
        client.delete(f"/flows/{flow['id']}")
    assert [answer.status_code for answer in answers] == [201] * 18
