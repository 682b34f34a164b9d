"""The store, its migrations and the blobs."""

import importlib
import json
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.records import Freeze, Member
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.storage import migrations
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.infra.storage.database import SCHEMA_REVISION
from swe_flywheel.infra.storage.records import metadata
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.records import AuditPass, Label, Rollout, Verifier


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "odd %name?.db")


def test_the_migrations_make_the_tables_that_the_layers_define(store):
    importlib.import_module("swe_flywheel").Flywheel  # noqa: B018 - It imports the records of every layer.
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == SCHEMA_REVISION


def test_records_are_appended_and_never_overwritten(store):
    store.add(Member(id="b", set="s", task="first"), Member(id="a", set="it's", task="second"))
    store.add(Member(id="b", set="s", task="changed"))
    assert [member.task for member in store.find(Member)] == ["first", "second"]
    assert [member.id for member in store.find(Member, set=["it's", *map(str, range(40_000))])] == ["a"]
    assert store.find(Member, set=[]) == []


def test_a_prefix_must_be_unique_and_is_no_pattern(store):
    store.add(*(Member(id=name, set="s", task="t") for name in ("abc1", "abc2")))
    assert store.find_by_prefix(Member, "ABC1").id == "abc1"
    assert (
        store.find_by_prefix(Member, "%")
        is store.find_by_prefix(Member, "")
        is store.find_by_prefix(Member, "z")
        is None
    )
    with pytest.raises(InputError, match="more than one"):
        store.find_by_prefix(Member, "ab")


def test_a_newer_or_damaged_store_is_refused_and_left_alone(tmp_path):
    with Store(tmp_path / "new.db").engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(FlywheelError, match="newer swe-flywheel"):
        Store(tmp_path / "new.db")
    (tmp_path / "bad.db").write_text("no database at all" * 100)
    with pytest.raises(FlywheelError, match="cannot use the store"):
        Store(tmp_path / "bad.db")
    assert (tmp_path / "bad.db").read_text() == "no database at all" * 100


def test_a_damaged_blob_is_noticed(tmp_path):
    blobs = Blobs(str(tmp_path))
    name = blobs.put(b"\0bytes")
    assert blobs.get(name) == b"\0bytes"
    (tmp_path / name[:2] / name).write_bytes(b"other")
    with pytest.raises(FlywheelError, match="damaged"):
        blobs.get(name)


def test_a_home_of_the_first_format_opens_whole(tmp_path):
    old = sa.create_engine(f"sqlite:///{tmp_path}/old.db").connect()
    options = Config(attributes={"connection": old})
    options.set_main_option("script_location", str(Path(migrations.__file__).parent))
    command.upgrade(options, "0001")
    baseline = {"id": "b", "passing": "", "recording": "", "runner_changes": [], "build": "", "cpu_seconds": 6}
    check = {"call": "f()", "expected": {"kind": "returns", "form": 1, "shown": "1", "plain": True}}
    body = {
        "id": "t@1",
        "task": "t",
        "version": 1,
        "statement": "s",
        "symptom": "s",
        "reference": "r",
        "sealed": [check],
    }
    body |= {"baseline": baseline | {"wall_seconds": 9}, "fail_to_pass": ["a"], "forgeable": False}
    old.execute(
        sa.text("INSERT INTO verifiers (id, task, body) VALUES ('t@1', 't', :body)"), {"body": json.dumps(body)}
    )
    old.commit()
    old.close()
    store = Store(tmp_path / "old.db")
    (verifier,) = store.find(Verifier)
    assert store.find(Freeze) == [] and not verifier.hardened
    assert verifier.sealed[0].accepts(Observation(kind="returns", form=1, printed="noise", mutated=[["list"]]))


def rollout(name, origin):
    return Rollout(id=name, task="t", patch="p", origin=origin, author="a", statement_version=1)


def test_a_home_of_the_second_format_is_counted_once_and_then_kept_count_of(tmp_path):
    with sa.create_engine(f"sqlite:///{tmp_path}/old.db").begin() as old:
        options = Config(attributes={"connection": old})
        options.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(options, "0002")
        rows = [{"id": name, "origin": "model", "body": rollout(name, "model").model_dump_json()} for name in "ab"]
        old.execute(Rollout.table.insert(), rows)
        audit_pass = AuditPass(id="e", task="t", version=1, rollouts=["a"], reached=False)
        old.execute(AuditPass.table.insert(), {"id": "e", "task": "t", "body": audit_pass.model_dump_json()})
    store = Store(tmp_path / "old.db")
    assert (store.tally(Rollout, "origin"), store.count(Label)) == ({"model": 2}, 0)
    label = Label(id="l", task="t", rollout="a", label="wrong", source="person", evidence="")
    store.add(rollout("a", "model"), label, rollout("c", "probe"), rollout("c", "probe"), rollout("d", "model"), label)
    assert (store.tally(Rollout, "origin"), store.count(Label)) == ({"model": 3, "probe": 1}, 1)
    assert [stored.id for stored in store.find(Rollout)] == list("abcd")
    store.add(audit_pass.but(id="f", reached=True))
    assert store.tally(AuditPass, "task/reached") == {"t/0": 1, "t/1": 1}
    assert store.tally(AuditPass, "task/reached", among=["t/1", "other/1"]) == {"t/1": 1}
    with store.engine.begin() as connection:
        connection.exec_driver_sql("DELETE FROM rollouts WHERE id = 'c'")
    assert store.tally(Rollout, "origin") == {"model": 3}


def test_batched_writes_share_transactions_and_outlive_an_error(store):
    commits = []
    sa.event.listen(store.engine, "commit", commits.append)
    with pytest.raises(KeyboardInterrupt), store.batched() as add:
        for number in range(2500):
            add([rollout(str(number), "model")])
        assert commits
        raise KeyboardInterrupt
    assert len(commits) < 100 and store.count(Rollout) == 2500
