"""If one of these fails after an upgrade, vLLM has moved a private name that our plugins or our server use.

They read vLLM's source, since importing it takes many seconds. `test_vllm.py` runs the plugins in a real server.
"""

import re
import subprocess
from pathlib import Path

import pytest

from swe_flywheel.trainer.sampling.vllm.server import SERVER_MODULE

pytestmark = pytest.mark.slow
NAMES_BY_MODULE = {
    SERVER_MODULE: "__main__",
    # Used by flywheel_seeds, which does nothing, and says nothing, if the two methods are missing.
    "vllm.v1.worker.cpu_model_runner": "CPUModelRunner GPUModelRunner",
    "vllm.v1.worker.gpu_model_runner": "_sample _bookkeeping_sync discard_request_mask input_batch generators",
    # Used by flywheel_delayer.
    "vllm.logger": "init_logger info_once",
    "vllm.v1.core.sched.async_scheduler": "AsyncScheduler",
    "vllm.v1.core.sched.scheduler": (
        "Scheduler schedule throttle_prefills running waiting get_kv_cache_usage kv_cache_config kv_cache_manager"
        " block_size max_num_scheduled_tokens scheduled_new_reqs"
    ),
    "vllm.v1.core.kv_cache_manager": "coordinator find_longest_cache_hit",
    "vllm.v1.request": "is_prefill_chunk num_tokens prompt_token_ids block_hashes arrival_time",
}


@pytest.fixture(scope="module")
def site_packages(python):
    code = "import importlib.util; print(importlib.util.find_spec('vllm').origin)"
    return Path(subprocess.check_output([python, "-c", code], text=True).strip()).parent.parent


@pytest.mark.parametrize("module", NAMES_BY_MODULE)
def test_vllm_still_has_the_names_that_we_use(site_packages, module):
    source = (site_packages / f"{module.replace('.', '/')}.py").read_text()
    assert set(NAMES_BY_MODULE[module].split()) - set(re.findall(r"\w+", source)) == set()
