"""Reading `flywheel.toml`."""

import codecs
from pathlib import Path

import pytest

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.loading import load_settings, setting_keys

ROOT = Path(__file__).parents[3]
CLEAN = '[mining]\nlimit = 7\nkinds = ["commit"]\n[[sources]]\nlocation = "pypi:x==1"\nsplit = "train"\n'


def load(tmp_path, data, **options):
    (tmp_path / "flywheel.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_settings(tmp_path / "flywheel.toml", **options)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n").rstrip(),
        CLEAN.replace("train", "Train").replace("commit", "COMMIT"),
        CLEAN.replace("mining", "Mining").replace("limit", "LIMIT"),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)
    assert load(tmp_path, saved).mining.limit == 7


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ("[mining]\nlimt = 3", "unknown key 'mining.limt'; did you mean 'mining.limit'"),
        ("[sandbx]\nimage = 'x'", "did you mean 'sandbox'"),
        ("memory_mb = 3", "did you mean 'sandbox.memory_mb'"),
        ("[[sources]]\nlocaton = 'x'", "did you mean 'sources.location'"),
        ("[training.lambdas]\nmedum = 1", "did you mean 'training.lambdas.medium'"),
        ("[mining]\nlimit = 0", "mining.limit: input should be greater than 0, not 0"),
        ("[mining]\nlimit = 1\nLimit = 2", "twice"),
        ("[[sources]]\nref = 'main'", "sources.location is missing"),
        ("[mining", "not valid TOML"),
        (b"\n# caf\xe9", "line 2: not UTF-8"),
    ],
)
def test_a_mistake_is_named(tmp_path, document, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, document)


def test_an_argument_outranks_a_variable_which_outranks_the_file(tmp_path, monkeypatch):
    document = "[sandbox]\nbackend = 'auto'"
    monkeypatch.setenv("FLYWHEEL_SANDBOX", "docker")
    assert load(tmp_path, document).sandbox.backend == "docker"
    assert load(tmp_path, document, backend="native").sandbox.backend == "native"


def test_a_sources_folder_is_relative_to_the_file(tmp_path):
    (tmp_path / "project").mkdir()
    assert load(tmp_path, "[[sources]]\nlocation = 'project'").sources[0].location == str(tmp_path / "project")


def test_the_examples_are_valid():
    assert load_settings(ROOT / "examples/demo.toml").sources
    assert all(load_settings(path).model.name for path in ROOT.glob("examples/*.toml"))


def test_every_key_is_documented():
    keys = set(setting_keys())
    page = (ROOT / "docs/settings.md").read_text()
    leaves = {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}
    assert [key for key in sorted(leaves) if f"`{key}`" not in page] == []
