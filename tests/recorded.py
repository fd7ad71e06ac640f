"""Files that a heavy library wrote for us, held against the values that it loaded back."""

import json
from pathlib import Path

import numpy as np

from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.arrays.views import select

FIXTURES = Path(__file__).parent / "fixtures"


def recorded(family):
    """For each file of a family, its arrays by name."""
    files = json.loads((FIXTURES / family / "expected.json").read_text())
    return {
        file: {
            name: np.frombuffer(bytes.fromhex(data), dtype).reshape(shape)
            for name, (dtype, shape, data) in arrays.items()
        }
        for file, arrays in files.items()
    }


def unreadable(snapshot):
    return {name for name, entry in snapshot.entries.items() if isinstance(entry.array, Unreadable)}


def assert_holds(snapshot, expected):
    """Its readable tensors are exactly these, to the bit, whole and in slices."""
    assert snapshot.entries.keys() - unreadable(snapshot) == expected.keys()
    for name, values in expected.items():
        array = snapshot.entries[name].array
        assert (array.dtype, array.shape) == (values.dtype, values.shape), name
        for key in [np.s_[...], *([np.s_[1::2], np.s_[..., 1:3]] if values.ndim else [])]:
            assert select(array, key).values().tobytes() == values[key].tobytes(), name
