import numpy as np
import pytest

from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import as_dtype
from tensorloupe.tensor.regions import as_key


def _as_numpy(value):
    if isinstance(value, np.ndarray):
        return value.astype(value.dtype.newbyteorder("="))
    import torch

    dense = value.detach().resolve_conj().resolve_neg()
    flat = torch.empty(dense.shape, dtype=dense.dtype).copy_(dense).reshape(-1)
    raw = flat.view(torch.uint8).numpy() if flat.numel() else np.empty(0, np.uint8)
    return raw.view(as_dtype(value.dtype)).reshape(tuple(value.shape))


def _same(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.hasobject or want.dtype == np.longdouble:
        assert got.tolist() == want.tolist()
    else:
        assert got.tobytes() == want.tobytes()


@pytest.fixture
def holds():
    """Asserts that a path or snapshot has just these tensors, bit for bit, whole and in slices."""
    random = np.random.default_rng(0)

    def span(length):
        start = int(random.integers(length))
        return range(start, int(random.integers(start, length)) + 1, int(random.integers(1, 4)))

    def check(source, expected):
        snapshot = source if hasattr(source, "entries") else open_path(source)
        assert set(snapshot.entries) == set(expected)
        assert snapshot.damage == ()
        for name, value in expected.items():
            want, array = _as_numpy(value), snapshot.entries[name].array
            _same(array.values(), want)
            for _ in range(4 if want.size else 0):
                region = tuple(map(span, want.shape))
                _same(array.values(region), want[as_key(region)])
        return snapshot

    return check


@pytest.fixture
def refused():
    """Asserts that opening a path fails with one line that names it and matches the cause."""

    def check(path, cause):
        with pytest.raises(Error) as caught:
            open_path(path)
        message = str(caught.value)
        assert str(path) in message and "\n" not in message
        assert cause in message.replace(str(path), "")

    return check
