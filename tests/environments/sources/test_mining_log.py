from swe_flywheel.environments.sources.fetch import locate
from swe_flywheel.environments.sources.mining_log import latest_attempts, record_attempt
from swe_flywheel.infra.settings.sections import SourceSettings
from tests.helpers import open_home


def test_an_attempt_keeps_a_sources_settings_but_for_its_logins(tmp_path):
    variables = {"A": "redis://localhost:6379", "B": "a@b.c", "C": "https://me:hunter2@host.invalid"}
    location = locate(SourceSettings(location="ssh://git@host.invalid/a.git", recipe={"variables": variables}))
    store = open_home(tmp_path).store
    record_attempt(store, location, {}, None, None, None)
    kept = {"variables": variables | {"C": "https://host.invalid"}}
    assert latest_attempts(store)[location.id].settings == {"location": location.address, "recipe": kept}
