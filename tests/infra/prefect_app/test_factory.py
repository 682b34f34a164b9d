"""A home's server does all that Prefect's own does, though it starts more cheaply."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from swe_flywheel.infra.prefect_app import empty_database

pytestmark = pytest.mark.slow


def test_a_new_home_starts_from_the_empty_database_of_an_earlier_one(prefect_api, tmp_path):
    httpx.post(f"{prefect_api}/flows/", json={"name": "earlier"}, timeout=120)
    empty_database.restore(tmp_path / "prefect.db")
    with closing(sqlite3.connect(tmp_path / "prefect.db")) as database:
        assert database.execute("SELECT count(*) FROM alembic_version").fetchone() == (1,)
        assert database.execute("SELECT count(*) FROM flow").fetchone() == (0,)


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
