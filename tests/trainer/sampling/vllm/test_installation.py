"""vLLM's own environment, made by the real uv from an index whose `vllm` only reports how it was started."""

import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.trainer.sampling.protocol import Request
from swe_flywheel.trainer.sampling.vllm.sampler import VllmSampler
from tests.helpers import open_home
from tests.repositories import write
from tests.servers import PASSWORD, private_files

pytestmark = pytest.mark.slow
ENTRY = """
import importlib.metadata, importlib.util, os, sys
import flywheel_delayer
own_programs = os.environ["PATH"].split(os.pathsep)[0] == os.path.join(sys.prefix, "bin")
importable = [bool(importlib.util.find_spec(name)) for name in ("flywheel_seeds", "prefect")]
sys.exit(f"{importlib.metadata.version('vllm')} {own_programs} {importable}")
"""


def publish(index, version):
    (index / "vllm").mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(index / f"vllm/vllm-{version}-py3-none-any.whl", "w") as wheel:
        about = f"vllm-{version}.dist-info"
        wheel.writestr("vllm/entrypoints/launchers/api_server/entry.py", ENTRY)
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")


def test_it_is_made_once_when_first_needed_with_its_programs_and_our_plugins(spec, tmp_path, monkeypatch, capsys):
    def last_words(name):
        home = open_home(tmp_path / name, sampler={"backend": "vllm"}, build={"index_url": url})
        with pytest.raises(FlywheelError) as failure:
            next(VllmSampler(spec.model, home).sample([Request([1], [0], 1)], 1.0))
        return str(failure.value)

    monkeypatch.setitem(sys.modules, "vllm", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(write(tmp_path / "project", {"uv.toml": 'override-dependencies = ["vllm==99"]'}))
    publish(tmp_path / "index", "99")
    with private_files(tmp_path / "index") as address:
        url = f"http://team:{PASSWORD}@{address}"
        message = last_words("failing")
        assert "cannot install vLLM" in message and PASSWORD not in message
        publish(tmp_path / "index", "0.32.0")
        with ThreadPoolExecutor(2) as pool:
            started = list(pool.map(last_words, ["first", "second"]))
    for message in [*started, last_words("with no index")]:
        assert "vLLM ended: 0.32.0 True [True, False]" in message
    assert capsys.readouterr().err.count("Installing vllm") == 2  # The one that failed, and one more.
