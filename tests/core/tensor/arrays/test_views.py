import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tensorloupe import Error, Tensor
from tensorloupe.storage.base import BytesStorage
from tensorloupe.tensor.arrays import strided, views
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.dtypes import as_dtype
from tensorloupe.tensor.encodings import plain
from tensorloupe.tensor.slicing import parse_key
from tests.arrays import Watched, on_disk, tensor_of
from tests.oracle import NUMBERS, assert_stats, exact_stats, random_bits

shapes = hnp.array_shapes(min_dims=1, max_dims=4, min_side=2, max_side=6) | hnp.array_shapes(
    min_dims=0, max_dims=3, min_side=0, max_side=3
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("views") / "values.bin"


def draw_view(draw, tensor, values):
    """One more view of both."""
    step = draw(st.sampled_from(["index", "stride", "transpose", "reshape", "insert", "slice"]))
    if step == "index":
        key = draw(hnp.basic_indices(values.shape, allow_newaxis=True, max_dims=6))
        return tensor[key], np.asarray(values[key], values.dtype)
    if step == "stride":
        key = (*(slice(None, None, draw(st.sampled_from([1, -1, 2, -2]))) for _ in values.shape),)
        return tensor[key], values[(*key, ...)]
    if step == "transpose":
        order = draw(st.permutations(range(values.ndim)))
        return tensor.transpose(order), values.transpose(order)
    if step == "reshape":
        shape = draw(st.permutations(values.shape) | st.just([values.size]))
        return tensor.reshape(shape), values.reshape(shape)
    if step == "insert" or not values.ndim:
        axis = draw(st.integers(-values.ndim - 1, values.ndim))
        return tensor.insert_axis(axis), np.expand_dims(values, axis)
    axis = draw(st.integers(0, values.ndim - 1))
    if values.shape[axis] == 1:
        return tensor.remove_axis(axis), values.squeeze(axis)
    start, end = sorted(draw(st.integers(0, values.shape[axis])) for _ in range(2))
    return tensor.slice(axis, start, end), values.take(np.arange(start, end), axis)


@pytest.mark.parametrize("home", ["memory", "file", "swapped file"])
@settings(max_examples=200)
@given(data=st.data(), name=st.sampled_from(NUMBERS) | st.just("float4_e2m1fn"), shape=shapes)
def test_a_chain_of_views_gives_numpys_values(path, home, data, name, shape):
    values = random_bits(name, int(np.prod(shape))).reshape(shape)
    if home == "memory":
        tensor = Tensor.from_array(values)
    else:
        order = data.draw(st.permutations(range(len(shape))))
        tensor = tensor_of(on_disk(path, values, order=order, swapped=home != "file"))
    for _ in range(data.draw(st.integers(0, 4))):
        tensor, values = draw_view(data.draw, tensor, values)
        assert (tensor.shape, tensor.dtype) == (values.shape, values.dtype)
    assert tensor.numpy().shape == values.shape
    assert tensor.numpy().tobytes() == tensor.copy().numpy().tobytes() == values.tobytes()
    assert tensor == values
    if values.size < 40:
        assert_stats(tensor.stats(), exact_stats(values), magnitudes="complex" in name)


@given(data=st.data(), shape=shapes, name=st.sampled_from([">f8", ">i2", "U4", ">U4", "S4"]))
def test_views_of_big_endian_values_and_strings_give_numpys(path, data, shape, name):
    original = np.arange(np.prod(shape, dtype=int)).astype(name).reshape(shape)
    for tensor in Tensor(original), tensor_of(on_disk(path, original)):
        values = original
        for _ in range(2):
            tensor, values = draw_view(data.draw, tensor, values)
        assert tensor.dtype.isnative
        assert tensor.numpy().tolist() == values.tolist()


@settings(max_examples=200)
@given(
    axes=st.lists(st.tuples(st.integers(1, 5), st.integers(0, 40)), max_size=4),
    offset=st.integers(0, 9),
    gap=st.sampled_from([0, 16, 1000]),
    span=st.sampled_from([8, 100, 10**6]),
)
def test_any_strides_over_a_store_give_numpys_values(axes, offset, gap, span):
    shape, strides = tuple(n for n, _ in axes), tuple(step for _, step in axes)
    flat = np.arange(700, dtype=np.int32)
    store = ByteStore(BytesStorage("bytes", flat.tobytes()), 0, flat.size, plain(flat.dtype))
    array = strided.Strided(store, shape, strides, offset)
    expected = np.lib.stride_tricks.as_strided(flat[offset:], shape, [4 * s for s in strides])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strided, "_GAP_BYTES", gap)
        patch.setattr(strided, "_SPAN_BYTES", span)
        assert array.fits_its_store()
        assert array.values().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [((3,), (5,), 0), ((2,), (1,), 9), ((2,), (-1,), 5), ((2, 2), (1,), 0), ((-1,), (1,), 0)],
)
def test_strides_that_leave_their_store_are_noticed(shape, strides, offset):
    store = ByteStore(BytesStorage("bytes", bytes(10)), 0, 10, plain(as_dtype("uint8")))
    assert not strided.Strided(store, shape, strides, offset).fits_its_store()


def test_views_read_nothing_until_asked_and_then_only_their_values():
    watched = Watched(np.arange(600.0).reshape(20, 30))
    view = tensor_of(watched)[::-2, 3:9].transpose().cast("float32").reshape(-1).insert_axis(0)
    assert (view.shape, watched.regions) == ((1, 60), [])
    assert view.numpy().tolist() == [watched.source[::-2, 3:9].T.reshape(-1).tolist()]
    assert watched.values_read == 60


@given(data=st.data(), shape=shapes)
def test_a_view_maps_its_indices_to_its_base_and_back(data, shape):
    base = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    view, expected = views.select(InMemory(base), key), np.asarray(base[key])
    for index in np.ndindex(view.shape):
        assert base[view.to_base(index)] == expected[index]
        assert view.from_base(view.to_base(index)) == index
    shown = [index for index in np.ndindex(shape) if view.from_base(index) is not None]
    assert len(shown) == expected.size


@pytest.mark.parametrize(
    "key", [2, -3, (0, 0, 0), (..., ...), [0], True, 0.5, "a", slice(0, 1, 0), slice(0.5)]
)
def test_a_bad_index_is_both_our_error_and_an_index_error(key):
    with pytest.raises(Error) as caught:
        Tensor(np.zeros((2, 3)))[key]
    assert isinstance(caught.value, IndexError)


@pytest.mark.parametrize(
    ("typed", "key"),
    [
        ("0:4, ::-1", np.s_[0:4, ::-1]),
        ("[..., None, −1]", np.s_[..., None, -1]),
        (" (3,) ", (3,)),
        ("None:2", np.s_[:2,]),
        ("", ()),
    ],
)
def test_a_typed_index_reads_as_in_numpy(typed, key):
    assert parse_key(typed) == key


@pytest.mark.parametrize("typed", ["a", "1:2:3:4", "1,,2", "1.5", "[1, 2], 3"])
def test_a_mistyped_index_is_an_error(typed):
    with pytest.raises(Error, match="is not an index"):
        parse_key(typed)
