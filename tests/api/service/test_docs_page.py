"""The page that describes the service."""

import re

import pytest
from fastapi.testclient import TestClient

from swe_flywheel.api.service.app import make_app
from swe_flywheel.api.service.backlog import Backlog
from swe_flywheel.api.service.docs_page import render_docs_page
from swe_flywheel.api.service.leases import Leases
from swe_flywheel.api.service.options import ServiceOptions
from tests.helpers import HOSTILE, open_home


@pytest.fixture
def client(tmp_path):
    options = ServiceOptions("127.0.0.1", 0, queue=1, max_body_mb=1, workspaces=1, idle_seconds=1, as_is=True)
    return TestClient(make_app(open_home(tmp_path), Backlog(1, 1), Leases(1, 1), options, b"token"))


def test_the_page_describes_every_route(client):
    page, paths = client.get("/docs").text, client.get("/openapi.json").json()["paths"]
    assert len(paths) == 11
    assert all(f"{verb.upper()} {path}<" in page for path in paths for verb in paths[path])


def test_the_page_fetches_nothing_and_its_links_lead_to_bodies(client):
    page = client.get("/docs").text
    assert not re.search("<script|<link|src=|://", page)
    assert set() < set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r'id="(\w+)"', page))


def test_markup_in_the_document_is_shown_as_text(client):
    openapi = client.get("/openapi.json").json()
    field = {"description": HOSTILE, "default": HOSTILE, "enum": [HOSTILE]}
    openapi["components"]["schemas"][HOSTILE] = {"description": HOSTILE, "properties": {HOSTILE: field}}
    page = render_docs_page(openapi)
    assert "<img" not in page and page.count("&lt;img") == 7
