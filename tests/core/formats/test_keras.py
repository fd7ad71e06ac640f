import io
import shutil
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tensorloupe.formats.local import open_path

FIXTURES = Path(__file__).parents[2] / "fixtures" / "keras"
LAYERS = {
    "layers/conv2d_transpose": "up",
    "layers/dense": "first",
    "layers/dense_1": "second",
    "layers/sequential/layers/dense": "scores",
}
with np.load(FIXTURES / "expected.npz") as loaded:
    VALUES = {
        name: array.astype(ml_dtypes.bfloat16 if name.startswith("scores") else "f4")
        for name, array in loaded.items()
    }
TENSORS = {f"{at}/vars/{n}": VALUES[f"{name}.{n}"] for at, name in LAYERS.items() for n in (0, 1)}


def members():
    with zipfile.ZipFile(FIXTURES / "model.keras") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("file", ["model.keras", "model.weights.h5", "sharded.weights.json"])
def test_variables_keep_their_stored_names_and_note_their_layers(holds, file):
    entries = holds(FIXTURES / file, TENSORS).entries
    for path, name in LAYERS.items():
        assert entries[f"{path}/vars/1"].note == f"layer {name}"


def test_a_legacy_file_reads():
    entries = open_path(FIXTURES / "legacy.h5").entries
    assert len(entries) == 6
    for name, entry in entries.items():
        *_, layer, kind = name.split("/")
        assert np.array_equal(entry.array.values(), VALUES[f"{layer}.{int(kind == 'bias')}"])


def test_a_model_folder_zipped_by_hand_reads_with_its_config(tmp_path, holds):
    path = zipped(tmp_path / "file", {f"model/{name}": data for name, data in members().items()})
    snapshot = holds(path, TENSORS)
    assert snapshot.format == "Keras"
    assert snapshot.metadata["config.class_name"] == "Sequential"
    assert snapshot.metadata["keras_version"].startswith("3.")


def test_weights_in_an_npz_get_their_layers_from_the_config(tmp_path, holds):
    # As Keras's NpzIOStore did it, before it was withdrawn.
    layers = {at: {"0": VALUES[f"{name}.0"].astype("f4")} for at, name in LAYERS.items()}
    np.savez(weights := io.BytesIO(), **layers)
    files = members() | {"model.weights.npz": weights.getvalue()}
    del files["model.weights.h5"]
    expected = {f"{at}.0": layer["0"] for at, layer in layers.items()}
    entries = holds(zipped(tmp_path / "file", files), expected).entries
    assert [entry.note for entry in entries.values()] == [f"layer {n}" for n in LAYERS.values()]


def test_a_broken_config_does_not_hide_the_weights(tmp_path):
    snapshot = open_path(zipped(tmp_path / "file", members() | {"config.json": b"{"}))
    assert set(snapshot.entries) == set(TENSORS)
    assert "config.json" in snapshot.damage[0]


def test_a_missing_shard_is_damage(tmp_path):
    for name in ("sharded.weights.json", "sharded_00000.weights.h5"):
        shutil.copy(FIXTURES / name, tmp_path)
    snapshot = open_path(tmp_path / "sharded.weights.json")
    assert "layers/dense/vars/0" in snapshot.entries
    assert "sharded_00001.weights.h5" in snapshot.damage[0]


def test_a_cut_off_archive_keeps_its_whole_tensors(tmp_path):
    (tmp_path / "file").write_bytes((FIXTURES / "model.keras").read_bytes()[:-8000])
    snapshot = open_path(tmp_path / "file")
    name = "layers/conv2d_transpose/vars/0"
    assert np.array_equal(snapshot.entries[name].array.values(), TENSORS[name])
    (sentence,) = snapshot.damage
    assert "cut off: at least 8,000 bytes" in sentence
