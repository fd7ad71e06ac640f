"""safetensors, numpy's files and the zips that hold them."""

import io
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.mutating import assert_survives, spoiled

GRID = np.arange(24, dtype="f4").reshape(2, 3, 4)
ARRAYS = {"w": GRID, "n": np.array([1, 2], "i8")}
TABLE = np.zeros(3, [("id", ">i2"), ("xy", "f4", 2), ("s", "U2")])


def written(save, *args, **arrays):
    save(file := io.BytesIO(), *args, **arrays)
    return file.getvalue()


def keras_archive(file):
    with zipfile.ZipFile(file, "w") as archive:
        layer = '{"class_name": "Dense", "config": {"name": "a"}}'
        archive.writestr("metadata.json", "{}")
        archive.writestr("config.json", f'{{"config": {{"layers": [{layer}]}}}}')
        archive.writestr("model.weights.npz", written(np.savez, **{"layers/dense": {"0": GRID}}))


FILES = {
    "safetensors": safetensors.numpy.save(ARRAYS, {"format": "np"}),
    "npy": written(np.save, np.asfortranarray(GRID)),
    "structured": written(np.save, TABLE),
    "npz": written(np.savez, TABLE, **ARRAYS),
    "compressed": written(np.savez_compressed, **ARRAYS),
    "keras": written(keras_archive),
}


@pytest.mark.parametrize("kind", FILES)
@settings(max_examples=80, derandomize=True, deadline=None)
@given(data=st.data())
def test_a_spoiled_file_opens_or_is_refused(tmp_path_factory, kind, data):
    path = tmp_path_factory.getbasetemp() / f"spoiled-{kind}"
    path.write_bytes(data.draw(spoiled(FILES[kind])))
    assert_survives(path)
