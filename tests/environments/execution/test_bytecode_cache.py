"""Which modules get bytecode, and that it never changes what a run sees."""

import pytest

from swe_flywheel.environments.builds.guest_code import guest_code
from swe_flywheel.environments.execution import bytecode_cache
from swe_flywheel.environments.execution.bytecode_cache import (
    BytecodeCache,
    bytecode_files,
    note_uncompiled,
    seconds_for_first_imports,
)
from swe_flywheel.environments.guest.runtime.shared_bytecode import UNCOMPILED, bytecode_path
from swe_flywheel.infra.sandbox.native.sandbox import NativeSandbox
from swe_flywheel.infra.sandbox.protocol import TRIAL_LIMITS, Command, File

INSTALL = "from flywheel_guest.runtime.shared_bytecode import install; install()\n"
SHOW = "import big; print(big.VALUE)"


def large(value):
    return File(f"VALUE = {value}\n#".encode() + b"." * (1 << 20))


FILES = {"/work/big.py": large(1), "/work/unused.py": large(2), "/work/tests/test_big.py": large(3)}


@pytest.fixture
def sandbox(tmp_path):
    return NativeSandbox(tmp_path)


@pytest.fixture
def new_cache(tmp_path, sandbox):
    """Each is like that of another process."""
    return lambda: BytecodeCache(tmp_path / "bytecode", sandbox)


def run(sandbox, modules, code=SHOW):
    files = {module.path: module.source for module in modules} | bytecode_files(modules)
    files |= guest_code("runtime.shared_bytecode")
    argv = [sandbox.python, "-B", "-c", INSTALL + code]
    return sandbox.run(Command(argv, TRIAL_LIMITS, files, {"PYTHONPATH": "/flywheel"}))


def compiled(modules):
    return [module.path for module in modules if module.bytecode and module.bytecode.data]


def test_only_what_a_run_imported_is_compiled_and_the_next_run_uses_it(sandbox, new_cache):
    cache = new_cache()
    first = cache.modules_of(FILES)
    note_uncompiled(first, run(sandbox, first).files[UNCOMPILED])
    second = cache.modules_of(FILES)
    result = run(sandbox, second, f"{SHOW}; import os; print(sorted(os.listdir()))")
    assert compiled(second) == ["/work/big.py"]
    assert (result.output, result.files) == (b"1\n['big.py', 'tests', 'unused.py']\n", {})


def test_another_tree_and_process_share_bytecode_without_compiling(sandbox, new_cache, monkeypatch):
    new_cache().prepare_for_many_runs({"/work/big.py": large(1)})
    monkeypatch.delattr(NativeSandbox, "run")
    assert compiled(new_cache().modules_of(FILES)) == ["/work/big.py"]


def test_a_file_with_other_content_gets_none_of_golds_bytecode(new_cache):
    cache = new_cache()
    cache.prepare_for_many_runs({"/work/a.py": File(b"ANSWER = 42")})
    assert bytecode_files(cache.modules_of({"/work/a.py": File(b"ANSWER = 0")})) == {}


def test_a_new_version_of_a_known_module_is_compiled_before_its_first_run_but_not_a_tests(new_cache):
    new_cache().prepare_for_many_runs(dict.fromkeys(("/work/big.py", "/work/tests/test_big.py"), File(b"")))
    assert compiled(new_cache().modules_of(FILES)) == ["/work/big.py"]


def test_a_file_that_the_run_rewrites_is_not_imported_from_stale_bytecode(sandbox, new_cache):
    cache, files = new_cache(), {"/work/big.py": File(b"VALUE = 1")}
    cache.prepare_for_many_runs(files)
    code = f"with open('big.py', 'w') as file: file.write('VALUE = 2')\n{SHOW}"
    assert run(sandbox, cache.modules_of(files), code).output == b"2\n"


def test_a_loader_that_compiles_in_its_own_way_still_does(sandbox, new_cache):
    cache, files = new_cache(), {"/work/big.py": File(b"VALUE = 1")}
    cache.prepare_for_many_runs(files)
    own = "import importlib.machinery as m\nm.SourceFileLoader.source_to_code = lambda *_: code"
    own = f"code = compile('VALUE = 7', 'big.py', 'exec')\n{own}"
    assert run(sandbox, cache.modules_of(files), f"{own}\n{SHOW}").output == b"7\n"


def test_a_file_whose_compilation_warns_gets_no_bytecode(new_cache):
    cache, files = new_cache(), {"/work/warns.py": File(b"1 is 1"), "/work/fine.py": File(b"1")}
    cache.prepare_for_many_runs(files)
    assert list(bytecode_files(cache.modules_of(files))) == [bytecode_path("/work/fine.py")]


def test_only_the_newest_versions_of_a_path_stay_on_disk(new_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(bytecode_cache, "_KEPT_VERSIONS", 2)
    for value in range(3):
        new_cache().prepare_for_many_runs({"/work/a.py": File(b"%d" % value)})
    assert len(list(tmp_path.glob("bytecode/*/*"))) == 2


def test_a_run_gets_time_for_compiling_only_while_the_cache_has_none_of_the_project(new_cache):
    cache = new_cache()
    assert seconds_for_first_imports(cache.modules_of(FILES)) == 2
    cache.prepare_for_many_runs({"/work/big.py": large(1)})
    assert seconds_for_first_imports(cache.modules_of(FILES)) == 0
