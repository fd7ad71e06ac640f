"""Bytes on which the HDF5 library crashes, spins or fills the memory end in a sentence.

Each command is a process of its own, with a limit on its memory, in case they do not.
"""

import json
import subprocess
import sys
from itertools import product

import h5py
import numpy as np
import pytest

resource = pytest.importorskip("resource")

TEXT = "2.15"
MOST_BYTES = 2 * 2**30


def unknown_kind_of_string(data):
    data[data.index(b"\x19\x01\x01\x00\x10\x00") + 1] = 0x4F


def wrong_size_in_the_heap(data):
    data[data.index(b"GCOL") + 24] += 64


def vast_string(data):
    heap = data.index(b"GCOL").to_bytes(8, "little")
    data[data.index(len(TEXT).to_bytes(4, "little") + heap) + 3] = 0xEF


def run(*arguments):
    """The command's outcome, and the most memory that it or a child of it held."""
    script = """
import json, resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_DATA, (8 * 2**30,) * 2)
done = subprocess.run(sys.argv[1:], capture_output=True, text=True, timeout=120)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([done.returncode, done.stdout, done.stderr, peak]))
"""
    command = [sys.executable, "-m", "tensorloupe_app", *map(str, arguments)]
    *outcome, peak = json.loads(subprocess.check_output([sys.executable, "-c", script, *command]))
    return *outcome, peak * (1 if sys.platform == "darwin" else 1024)


@pytest.mark.parametrize(
    ("place", "spoil"),
    [
        ("attribute", unknown_kind_of_string),
        *product(["attribute", "dataset"], [wrong_size_in_the_heap, vast_string]),
    ],
)
def test_the_damage_is_named_and_the_rest_is_rescued(tmp_path, spoil, place):
    path, rescued, weights = tmp_path / "m.h5", tmp_path / "out.h5", np.arange(600.0)
    with h5py.File(path, "w", libver="earliest") as file:
        (file.attrs if place == "attribute" else file)["version"] = TEXT
        file.create_dataset("w", data=weights, compression="gzip")
    spoil(data := bytearray(path.read_bytes()))
    path.write_bytes(data)

    status, out, err, peak = run("export", path, rescued)
    assert status == 2 and "m.h5 is" in out + err and "damaged" in out + err
    assert "fault in this program" not in err and peak < MOST_BYTES
    with h5py.File(rescued) as file:
        assert list(file) == ["w"]
        np.testing.assert_array_equal(file["w"], weights)
