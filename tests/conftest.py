import gc
import os
import re
import shutil
from datetime import UTC, datetime

import pytest
from hypothesis import settings

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.sandbox.selection import open_backend
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.infra.settings.training import ModelSettings
from tests import repositories
from tests.helpers import events, mine_into, open_home, until
from tests.peers import Peers

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Or torch crawls while other tests run.
gc.set_threshold(100_000)  # As the command does. Torch and Prefect make millions of objects that stay.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SLOW_FIXTURES = {"mined_shop", "new_built_home", "small_model", "prefect_api", "page"}
"""These need the network, a server or a browser."""


def pytest_ignore_collect(collection_path, config):
    """Don't import a module whose tests are all slow if those are deselected, since importing torch takes seconds."""
    deselects_slow = re.fullmatch(r"not slow( and not \w+)*", config.getoption("markexpr"))
    if deselects_slow and collection_path.match("test_*.py"):
        return "\npytestmark = pytest.mark.slow\n" in collection_path.read_text() or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that use a slow fixture, and put the slowest modules first, so that workers finish together."""
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    slow_modules = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path not in slow_modules, not item.nodeid.startswith("tests/flows/")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("FLYWHEEL_TEST_SKIPS") == "forbidden":
        report.outcome, report.longrepr = "failed", f"No test may be skipped here. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def docker_sandbox(tmp_path_factory):
    try:
        return open_backend("docker", tmp_path_factory.mktemp("docker"), load_settings().sandbox)
    except SandboxError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_the_shell():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("FLYWHEEL_HOME", "FLYWHEEL_SANDBOX", "PREFECT_API_URL", "PREFECT_API_AUTH_STRING"):
            patch.delenv(name, raising=False)
        patch.setenv("PREFECT_PROFILES_PATH", os.devnull)
        for name in list(os.environ):
            if re.fullmatch(r"(GH|GITHUB|GITLAB)_(\w+_)?TOKEN", name):  # Without a token, no forge is asked.
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def shop_repository(tmp_path_factory):
    return repositories.shop(tmp_path_factory.mktemp("sources") / "shop")


@pytest.fixture(scope="session")
def mined_shop(tmp_path_factory, shop_repository):
    """Shared, so tests only read it."""
    home = open_home(tmp_path_factory.mktemp("home"))
    return home, mine_into(home, shop_repository)


@pytest.fixture(scope="session")
def peers(tmp_path_factory):
    return Peers(tmp_path_factory.mktemp("peers"))


@pytest.fixture
def home(tmp_path, mined_shop):
    """A copy of the mined home, to write to."""
    mined_shop[0].store.engine.dispose()
    return open_home(
        shutil.copytree(mined_shop[0].path, tmp_path / "home", symlinks=True), audit={"inputs": 200, "near_misses": 3}
    )


@pytest.fixture(scope="session")
def _home_with_a_build(tmp_path_factory):
    """It has mined one commit that changes nothing, so it holds a build with pytest alone, and no task."""
    folder = tmp_path_factory.mktemp("built")
    repositories.commit(folder / "seed", "Begin", repositories.TWICE | {"test_twice.py": repositories.TEST_TWICE})
    repositories.commit(
        folder / "seed",
        "Comment",
        {
            "twice.py": repositories.TWICE["twice.py"] + "# End.\n",
            "test_twice.py": repositories.TEST_TWICE + "# End.\n",
        },
    )
    home = open_home(folder / "home")
    assert not mine_into(home, folder / "seed", kinds=["commit"]).tasks
    home.store.engine.dispose()
    return home.path


@pytest.fixture(scope="session")
def new_built_home(tmp_path_factory, _home_with_a_build):
    """Opens a home with no tasks, in which a source with no dependencies needs no build. That halves its mining."""

    def open_copy(**settings):
        path = shutil.copytree(_home_with_a_build, tmp_path_factory.mktemp("copy") / "home", symlinks=True)
        return open_home(path, **settings)

    return open_copy


@pytest.fixture
def built_home(new_built_home):
    return new_built_home()


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """Random weights, and a head of its own, since vLLM's CPU build keeps a tied one when it loads full weights."""
    import torch
    import transformers

    folder, sizes = tmp_path_factory.mktemp("small"), {"hidden_size": 128, "intermediate_size": 128}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=49152, num_hidden_layers=2, num_attention_heads=2, initializer_range=0.1, **sizes
    )
    transformers.LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(ModelSettings().name).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def page():
    """Of a headless Chromium that reaches nothing but loopback. An error in a script is kept in `errors`."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = driver.chromium.launch(executable_path=program, args=[offline, "--no-proxy-server"])
        opened = browser.new_page(viewport={"width": 1500, "height": 950})
        opened.set_default_timeout(90_000)
        opened.errors = []
        opened.on("pageerror", opened.errors.append)
        yield opened
        browser.close()


@pytest.fixture(scope="session")
def prefect_api(tmp_path_factory):
    """One real server for the tests that need any, since each takes a while to start. The URL holds its login."""
    server = PrefectServer(tmp_path_factory.mktemp("server"))
    yield f"{server.start()}/api".replace("//", f"//{server.login()}@")
    server.stop()


@pytest.fixture
def on_server(prefect_api, monkeypatch, tmp_path):
    login, _, address = prefect_api.removeprefix("http://").partition("@")
    monkeypatch.setenv("PREFECT_API_URL", f"http://{address}")
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", login)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("FLYWHEEL_SANDBOX", "native")
    return prefect_api


@pytest.fixture
def emitted(on_server):
    """Waits for events of this test alone: the server is shared."""
    began = datetime.now(UTC).isoformat()
    return lambda name: until(lambda: events(on_server, name, began), 60)
