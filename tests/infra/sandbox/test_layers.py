"""When commands share a lower layer, and what the layers leave on disk."""

import shutil

import pytest

from swe_flywheel.infra.sandbox.inside.supervisor import LOWER_LAYER
from swe_flywheel.infra.sandbox.native import layers as module
from swe_flywheel.infra.sandbox.native import sandbox as native
from swe_flywheel.infra.sandbox.native.layers import Layers, abandoned_layers, layers_of
from swe_flywheel.infra.sandbox.protocol import SYMLINK, TRIAL_LIMITS, Command, File


@pytest.fixture(autouse=True)
def _small_trees_count_as_large(monkeypatch):
    monkeypatch.setattr(module, "_SMALLEST_COST", 20)
    monkeypatch.setattr(module, "_ORDINARY_COST", 2)


def tree(name, count=20):
    return {f"/work/{name}/{number}": File(name.encode()) for number in range(count)}


def laid(layers, files):
    with layers.laid_over(Command([], TRIAL_LIMITS, files, may_share_files=True)) as relative:
        return relative


def on_disk(home):
    return list(home.glob("running/layers/*/*"))


def test_a_small_tree_is_copied(tmp_path):
    assert laid(Layers(tmp_path), tree("a", 5)) is None and not on_disk(tmp_path)


def test_a_neighbouring_tree_sends_only_what_differs(tmp_path):
    layers = Layers(tmp_path)
    first = laid(layers, tree("a"))
    laid(layers, tree("unrelated"))
    second = laid(layers, tree("a") | {"/work/a/0": File(b"patched")})
    assert second.read_only[LOWER_LAYER] == first.read_only[LOWER_LAYER] and len(on_disk(tmp_path)) == 2
    assert (second.files, second.removed) == ({"/work/a/0": File(b"patched")}, ["/work/a/0"])


def test_a_tree_that_keeps_differing_gets_a_layer_of_its_own(tmp_path):
    layers = Layers(tmp_path)
    laid(layers, tree("a"))
    sent = [len(laid(layers, tree("a") | tree("b", 10)).files) for _ in range(8)]
    assert sent == [10] * 6 + [0, 0]


def test_only_unused_layers_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_MOST_LAYERS", 2)
    layers = Layers(tmp_path)
    with layers.laid_over(Command([], TRIAL_LIMITS, tree("busy"), may_share_files=True)):
        for name in "abc":
            laid(layers, tree(name))
    assert sorted(path.name for path in tmp_path.glob("running/layers/*/*/work/*")) == ["busy", "c"]


def test_a_layer_that_was_deleted_is_not_used(tmp_path):
    layers = Layers(tmp_path)
    shutil.rmtree(laid(layers, tree("a")).read_only[LOWER_LAYER])
    assert laid(layers, tree("a")) is None and laid(layers, tree("a")).read_only[LOWER_LAYER].exists()


@pytest.mark.parametrize("path", ["/work/link/file", "/work/../../../../../outside/file"])
def test_no_file_is_written_outside_the_layer(tmp_path, path):
    (outside := tmp_path / "outside").mkdir()
    files = tree("a") | {"/work/link": File(bytes(outside), SYMLINK), path: File(b"")}
    assert laid(Layers(tmp_path), files) is None and not list(outside.iterdir()) and not on_disk(tmp_path)


def test_only_the_layers_of_a_dead_process_are_abandoned_and_the_next_one_removes_them(tmp_path):
    laid(Layers(tmp_path), tree("living"))
    (dead := tmp_path / "running/layers" / ("0" * 32)).mkdir()
    assert list(abandoned_layers(tmp_path)) == [dead]
    laid(Layers(tmp_path), tree("next"))
    assert not dead.exists() and len(on_disk(tmp_path)) == 2


def test_files_are_copied_where_no_overlay_can_be_mounted(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "LAYERED_FOLDERS", ("/work", "/out"))  # No layer has the second.
    command = Command(["cat", "a/0"], TRIAL_LIMITS, tree("a"), may_share_files=True)
    assert native.NativeSandbox(tmp_path).run(command).output == b"a" and not layers_of(tmp_path).is_usable


def test_an_overlay_is_mounted_from_a_home_of_any_name(tmp_path):
    home = tmp_path / "a,b:c d"
    command = Command(["stat", "-f", "-c", "%T", "."], TRIAL_LIMITS, tree("a"), may_share_files=True)
    assert native.NativeSandbox(home).run(command).output == b"overlayfs\n"
