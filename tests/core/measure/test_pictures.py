import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorloupe.engine.job import Job
from tensorloupe.measure import pictures
from tensorloupe.measure.pictures import Frame, draw, sketch
from tensorloupe.tensor.arrays.foreign import as_array
from tests.arrays import Watched, on_disk
from tests.oracle import weights

REDUCTIONS = {
    "extreme": lambda cells: max(cells.max(), cells.min(), key=abs),
    "mean": np.mean,
    "rms": lambda cells: np.sqrt(np.mean(cells**2)),
}


def expected(values, frame, reduction):
    part = values[: frame.rows.stop, : frame.columns.stop].astype(np.float64)
    (rows, columns), reduce = frame, REDUCTIONS[reduction]
    return [[reduce(part[r : r + rows.step, c : c + columns.step]) for c in columns] for r in rows]


def spans(length):
    ends = st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True).map(sorted)
    return st.builds(lambda ends, step: range(*ends, step), ends, st.integers(1, 9))


@given(
    st.builds(Frame, spans(20), spans(30)),
    st.sampled_from(list(REDUCTIONS)),
    st.sampled_from(["float64", "float32", "bfloat16", "float8_e5m2", "int8", "int64", "bool"]),
)
def test_each_pixel_is_the_reduction_of_its_cells(frame, reduction, dtype):
    values = np.random.default_rng(0).normal(0, 20, (20, 30)).astype(dtype)
    picture = draw(Watched(values), frame, reduction, Job())
    np.testing.assert_allclose(picture.pixels, expected(values, frame, reduction), atol=1e-12)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    ("shape", "order"), [((700, 900), (0, 1)), ((700, 900), (1, 0)), ((9, 300_000), (0, 1))]
)
def test_pixels_that_span_chunks_keep_one_nan(tmp_path, shape, order, reduction):
    values = weights(shape[0] * shape[1]).reshape(shape).astype(np.float32)
    values[-2, 500] = np.nan
    frame = Frame(range(3, shape[0], shape[0] // 4), range(5, shape[1], shape[1] // 7))
    pixels = draw(on_disk(tmp_path / "w", values, order=order), frame, reduction, Job()).pixels
    np.testing.assert_allclose(pixels, expected(values, frame, reduction), atol=1e-12)
    assert np.isnan(pixels).sum() == 1


def test_a_signalling_nan_is_drawn_like_any_other():
    values = np.array([[0x7F800001, 0]], np.uint32).view(np.float32)
    picture = draw(Watched(values), Frame(range(1), range(2)), "extreme", Job())
    np.testing.assert_equal(picture.pixels, [[np.nan, 0]])


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(10**5, 10**5), (1, 10**9), (10**9, 1), (3, 5)])
def test_a_sketch_reads_little_of_any_matrix(shape, reduction):
    array = Watched(np.broadcast_to(np.float32(2), shape))
    frame = Frame(*(range(0, n, -(-n // 500)) for n in shape))
    picture = sketch(array, frame, reduction)
    assert not picture.exact
    assert np.unique(picture.pixels).tolist() == [2]
    assert array.values_read < 4_000_000


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_rms_holds_where_squares_leave_float64(scale):
    values = np.random.default_rng(0).normal(size=(4, 6))
    values[0, :2] = np.inf, np.nan
    frame = Frame(range(0, 4, 2), range(0, 6, 3))
    pixels = draw(as_array(values * scale), frame, "rms", Job()).pixels
    expected = np.sqrt(np.square(values).reshape(2, 2, 2, 3).mean((1, 3))) * scale
    np.testing.assert_allclose(pixels, expected, rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("order", ["as bits", "shuffled"])
def test_the_extremes_of_every_16_bit_value_are_those_in_float64(dtype, order):
    bits = np.arange(2**16, dtype=np.uint16)
    if order == "shuffled":
        np.random.default_rng(0).shuffle(bits)
    values = bits.view(dtype).reshape(-1, 4)
    frame = Frame(range(0, len(values), 2), range(0, 4, 2))
    picture = draw(as_array(values), frame, "extreme", Job())
    with np.errstate(invalid="ignore"):
        cells = values.astype(np.float64).reshape(-1, 2, 2, 2)
    np.testing.assert_array_equal(picture.low, cells.min((1, 3)))
    np.testing.assert_array_equal(picture.high, cells.max((1, 3)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize(
    ("shape", "steps"), [((1500, 900), (7, 13)), ((5, 1_200_000), (2, 9001)), ((900, 3), (50, 2))]
)
def test_a_large_matrix_has_the_extremes_of_float64(tmp_path, monkeypatch, dtype, shape, steps):
    monkeypatch.setattr(pictures, "_FEWEST_FOR_KERNEL", 0)
    random = np.random.default_rng(0)
    values = random.normal(np.linspace(-9, 9, shape[0])[:, None], 1, shape).astype(dtype)
    odd = np.array([np.nan, -np.nan, np.inf, -np.inf] * 3, dtype)
    values.reshape(-1)[random.choice(values.size, odd.size, replace=False)] = odd
    frame = Frame(range(1, shape[0], steps[0]), range(0, shape[1], steps[1]))
    picture = draw(on_disk(tmp_path / "w", values), frame, "extreme", Job())
    for found, join in ((picture.low, np.minimum), (picture.high, np.maximum)):
        wanted = values.astype(np.float64)
        for axis, span in enumerate(frame):
            with np.errstate(invalid="ignore"):
                wanted = join.reduceat(wanted, list(span), axis)
        np.testing.assert_array_equal(found, wanted)
