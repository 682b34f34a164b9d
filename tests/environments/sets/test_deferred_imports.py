import sys

from swe_flywheel.environments.sets.deferred_imports import deferring


def test_a_deferred_module_is_imported_when_it_is_first_used(tmp_path, monkeypatch):
    (tmp_path / "costly_module.py").write_text("ANSWER = 42\n")
    monkeypatch.syspath_prepend(tmp_path)
    with deferring(["costly_module"]):
        import costly_module
    assert "costly_module" not in sys.modules
    assert costly_module.ANSWER == sys.modules.pop("costly_module").ANSWER == 42
