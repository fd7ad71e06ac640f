import numpy as np
import pytest

from tensorloupe import Error, Tensor
from tensorloupe.engine.chunks import CHUNK_VALUES
from tests.arrays import on_disk, tensor_of
from tests.oracle import NUMBERS, REALS, random_bits, weights, wide

GRID = Tensor(np.zeros((2, 3)))


def test_a_tensor_describes_itself_with_strides_in_elements():
    tensor = Tensor.from_array(np.zeros((4, 6), np.int16))[::2, ::-1]
    assert (tensor.dtype, tensor.shape, tensor.strides) == (np.int16, (2, 6), (12, -1))
    assert (tensor.rank, tensor.size, tensor.device, len(tensor)) == (2, 12, "cpu", 2)
    assert [row.shape for row in tensor] == [(6,), (6,)]


def test_views_of_memory_write_through_and_a_copy_does_not():
    values = np.zeros((2, 3))
    tensor = Tensor.from_array(values)
    copy = tensor.copy()
    tensor.reshape(3, -1).transpose()[1, ::-1].insert_axis(0).numpy()[0, 0] = 7
    tensor[0, 0].numpy()[...] = 1
    assert values.tolist() == [[1, 0, 0], [0, 0, 7]]
    assert (tensor.stats().max, copy.stats().max) == (7, 0)


def test_values_read_from_a_file_are_the_callers_own(tmp_path):
    tensor = tensor_of(on_disk(tmp_path / "values", np.arange(4.0)))
    first = tensor.numpy()
    first[:] = 9
    assert np.asarray(tensor, np.int8).tolist() == [0, 1, 2, 3]
    assert first.tolist() == [9] * 4
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(tensor, copy=False)


@pytest.mark.parametrize("name", NUMBERS)
def test_bytes_become_a_writable_tensor_of_any_type(name):
    values = random_bits(name, 6).reshape(2, 3)
    tensor = Tensor.from_bytes(values.tobytes(), name, (2, 3))
    assert (tensor.dtype, tensor.numpy().tobytes()) == (values.dtype, values.tobytes())
    assert tensor.numpy().flags.writeable


def test_bytes_may_be_big_endian_or_packed():
    assert Tensor.from_bytes(b"\x01\x02", ">u2", ()).item() == 258
    assert wide(Tensor.from_bytes(b"\xf1\x02", "float4_e2m1fn", [3]).numpy()).tolist() == [
        *(0.5, -6, 1)
    ]


@pytest.mark.parametrize("alignment", [1, 64, 4096])
def test_an_empty_tensor_is_aligned_and_writable(alignment):
    tensor = Tensor.empty((3, 5), "bfloat16", alignment=alignment)
    tensor.numpy()[:] = 2
    assert tensor.numpy().ctypes.data % alignment == 0
    assert (tensor.stats().mean, tensor.inspect().retained_bytes) == (2, 30)


@pytest.mark.parametrize("source", REALS)
def test_any_real_type_casts_to_any_other(source):
    tensor = Tensor(np.ones((2, 1), source))
    for target in NUMBERS:
        values = tensor.cast(target).numpy()
        assert (values.dtype, values.shape, wide(values).tolist()) == (target, (2, 1), [1, 1])


def test_casts_round_like_numpy_and_each_one_counts():
    values = weights(50) * 1e5
    with np.errstate(over="ignore"):
        assert Tensor(values).cast("f2").cast("f8") == values.astype("f2").astype("f8")


@pytest.mark.parametrize("value", [True, 2**64 - 1, 0.1, 1 - 2j, "é", b"\xff"])
def test_an_item_is_the_python_value(value):
    item = Tensor(np.array([[value]])).item()
    assert (item, type(item)) == (value, type(value))


def test_a_dump_shows_the_type_the_shape_and_twelve_values():
    tensor = Tensor(np.arange(14, dtype=np.int8).reshape(2, 7))
    assert tensor.dump() == "int8 [2, 7] [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, ...]"
    assert tensor.dump(full=True).endswith("11, 12, 13]")
    assert Tensor(np.array([0.1, np.nan], np.float32)).dump() == "float32 [2] [0.1, NaN]"
    assert Tensor(np.array(["a\n"], np.dtypes.StringDType())).dump() == r"str [1] [a\n]"


def test_uniformity_looks_at_every_value():
    for uniform in [], 3, [np.nan, np.nan], [0.0, -0.0], ["a", "a"]:
        assert Tensor(uniform).is_uniform()
    for mixed in [2**62, 2**62 + 1], [np.nan, 1], ["a", "b"], np.arange(CHUNK_VALUES, -2, -1) < 0:
        assert not Tensor(mixed).is_uniform()


def test_equality_is_of_type_shape_and_values():
    values = np.array([0.0, np.nan])
    assert Tensor(values) == Tensor(-values)
    for other in values.astype(np.float32), values[None], values + 1, "text", None:
        assert Tensor(values) != other


def test_l1_is_the_mean_absolute_difference():
    assert Tensor(np.array([0, 255], np.uint8)).l1(np.array([2, 1], np.uint8)) == 128
    assert Tensor([]).l1([]) is None


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: Tensor.from_array([[1], [2, 3]]),
        lambda: Tensor.from_array({"a": 1}),
        lambda: Tensor.from_bytes(b"abc", "float32", (1,)),
        lambda: Tensor.from_bytes(b"abcd", "float33", (1,)),
        lambda: Tensor.from_bytes("abcd", "float32", (1,)),
        lambda: Tensor.from_bytes(b"", "float32", (0, 2**70)),
        lambda: Tensor.empty((-1,), "float32"),
        lambda: Tensor.empty((2**40, 2**40), "float32"),
        lambda: Tensor.empty((1,), "float32", alignment=3),
        lambda: Tensor.empty((1,), object),
        lambda: GRID.slice(0, 1, 3),
        lambda: GRID.slice(2, 0, 1),
        lambda: GRID.reshape(4, -1),
        lambda: GRID.reshape(-1, -1),
        lambda: GRID.reshape(1.5),
        lambda: GRID.transpose(0, 0),
        lambda: GRID.insert_axis(3),
        lambda: GRID.insert_axis(0.5),
        lambda: GRID.remove_axis(0),
        lambda: GRID.cast("U3"),
        lambda: GRID.cast("complex64").cast("float32"),
        lambda: GRID.item(),
        lambda: GRID.l1(np.zeros(6)),
    ],
)
def test_every_error_about_input_is_our_error(misuse):
    with pytest.raises(Error):
        misuse()
