import pytest

from swe_flywheel.infra.errors import InputError
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint, checkpoint_fields, resolve_model
from swe_flywheel.trainer.records import Checkpoint
from tests.helpers import open_home


@pytest.mark.parametrize("address", ["https://me:secret@host/v1", "https://host/v1?key=secret", "ftp://host"])
def test_an_address_that_could_hold_a_secret_is_refused(tmp_path, address):
    with pytest.raises(InputError, match="key_variable"):
        resolve_model(open_home(tmp_path), address)


def test_two_models_of_one_endpoint_are_two_checkpoints(tmp_path):
    assert resolve_model(open_home(tmp_path), "http://127.0.0.1:1/v1#a") != base_checkpoint("http://127.0.0.1:1/v1#b")


def test_a_checkpoints_json_has_every_stored_field():
    checkpoint = Checkpoint(id="a", model="m", kind="rl", parent="b", weights="c")
    assert checkpoint_fields(checkpoint) == checkpoint.model_dump()
