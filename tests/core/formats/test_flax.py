import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorloupe.formats.flax.reader import read
from tensorloupe.formats.local import open_path
from tensorloupe.storage.base import BytesStorage
from tensorloupe.system.errors import Error
from tests.mutating import assert_survives, spoiled
from tests.recorded import FIXTURES, assert_holds, recorded, unreadable

HERE = FIXTURES / "flax"
EXPECTED = recorded("flax")
A, B = np.arange(6, dtype="f4").reshape(2, 3), np.arange(100)


def leaf(shape, dtype, data):
    return msgpack.ExtType(1, msgpack.packb((shape, dtype, data)))


def packed(tree):
    return msgpack.packb(tree, default=lambda a: leaf(a.shape, a.dtype.name, a.tobytes()))


def opened(tmp_path, data):
    (tmp_path / "model").write_bytes(data)
    return open_path(tmp_path / "model")


@pytest.mark.parametrize("file", EXPECTED)
def test_values_are_those_that_flax_loads(file):
    snapshot = open_path(HERE / file)
    assert_holds(snapshot, EXPECTED[file])
    assert (snapshot.format, snapshot.damage, unreadable(snapshot)) == ("flax", (), set())


def test_plain_values_are_metadata():
    assert open_path(HERE / "train_state.msgpack").metadata == {"step": 1}
    assert open_path(HERE / "leaves.msgpack").metadata == {
        "plain.complex": "(1+2j)",
        "plain.text": "né",
        "plain.rate": 0.25,
        "plain.big": -(2**40),
        "plain.no": None,
    }


def test_lists_wide_maps_integer_keys_and_strings_are_read(tmp_path):
    words = np.array(["a", "né"])
    tree = {"list": [A, {2: B}], "words": words, "sizes": [1, -200], "raw": b"abc"}
    snapshot = opened(tmp_path, packed(tree | dict.fromkeys("abcdefghijklmnop", A)))
    named = {"list.0": A, "list.1.2": B, "words": words}
    assert_holds(snapshot, named | dict.fromkeys("abcdefghijklmnop", A))
    assert snapshot.metadata == {"sizes": [1, -200], "raw": "<3 bytes>"}


def test_opening_steps_over_the_arrays():
    class Counting(BytesStorage):
        count = 0

        def fill(self, offsets, length, into):
            self.count += len(offsets) * length
            super().fill(offsets, length, into)

    storage = Counting("model", packed({"a": np.zeros(10**6), "b": np.zeros(10**6)}))
    assert list(read(storage, None).entries) == ["a", "b"]
    assert storage.count < 100_000


def test_a_cut_file_keeps_its_whole_tensors(tmp_path):
    snapshot = opened(tmp_path, packed({"params": {"a": A, "b": B}})[:-30])
    assert_holds(snapshot, {"params.a": A})
    assert unreadable(snapshot) == {"params.b"}
    assert "at least 30 bytes are missing" in snapshot.damage[0]


@pytest.mark.parametrize("file", ["chunked.msgpack", "nnx_state.msgpack"])
def test_no_cut_goes_unnoticed_or_changes_a_value(file, tmp_path):
    data = (HERE / file).read_bytes()
    has_opened = False
    for length in range(2, len(data), 7):
        try:
            snapshot = opened(tmp_path, data[:length])
        except Error as error:
            assert "cut off" in str(error) and not has_opened, length
            continue
        has_opened = True
        assert "cut off" in snapshot.damage[-1]
        whole = snapshot.entries.keys() - unreadable(snapshot)
        assert_holds(snapshot, {name: EXPECTED[file][name] for name in whole})
    assert has_opened


def test_an_undecodable_tensor_does_not_hide_the_others(tmp_path):
    tree = {"odd": leaf((1,), "object", bytes(8)), "short": leaf((9,), "int8", b"1"), "a": A}
    snapshot = opened(tmp_path, packed(tree))
    assert_holds(snapshot, {"a": A})
    assert unreadable(snapshot) == {"odd", "short"}


def test_deep_nesting_is_refused(tmp_path):
    with pytest.raises(Error, match="levels of nesting"):
        opened(tmp_path, b"\x81\xa1a" * 5000)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(EXPECTED)).flatmap(lambda f: spoiled((HERE / f).read_bytes())))
def test_a_spoiled_file_gives_a_snapshot_or_an_error(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "spoiled.msgpack"
    path.write_bytes(data)
    assert_survives(path)
