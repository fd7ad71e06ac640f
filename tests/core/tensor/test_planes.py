import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tensorloupe.system.errors import BadIndex
from tensorloupe.tensor.planes import Framing, Plane, layouts_for
from tensorloupe.tensor.slicing import parse_index
from tests.arrays import Watched


def counting(shape):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


@st.composite
def framed(draw):
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=5, max_side=4))
    key = draw(st.just(()) | arrays.basic_indices(shape, allow_newaxis=True))
    small = st.integers(0, 4)
    return counting(shape), Framing(
        key if isinstance(key, tuple) else (key,),
        draw(st.sampled_from([None, "slice", "stacked", "kernels"])),
        draw(st.none() | st.tuples(small, small)),
        draw(st.tuples(*[small] * len(shape))),
    )


@settings(max_examples=300)
@given(framed())
def test_cells_and_indices_lead_to_each_other_and_to_the_same_value(case):
    values, framing = case
    plane = Plane(Watched(values), framing)
    matrix = plane.matrix.values()
    assert matrix.ndim == 2
    cells = {plane.index_of(cell): cell for cell in np.ndindex(matrix.shape)}
    for index in np.ndindex(values.shape):
        assert plane.cell_of(index) == cells.get(index)
    assert [values[index] for index in cells] == matrix.ravel().tolist()
    if plane.framing.layout != "slice":
        assert sorted(matrix.flat) == sorted(values[framing.key].flat)


@given(framed(), st.integers(0))
def test_any_index_can_be_brought_onto_the_plane(case, position):
    values, framing = case
    array = Watched(values)
    index = tuple(map(int, np.unravel_index(position % values.size, values.shape)))
    plane = Plane(array, Plane(array, framing).framing_that_shows(index))
    assert plane.matrix.value_at(plane.cell_of(index)) == values[index]


@pytest.mark.parametrize(
    ("shape", "axes"), [((8, 6, 3, 2), (0, 2, 1, 3)), ((3, 2, 6, 8), (3, 0, 2, 1))]
)
def test_a_convolution_of_torch_or_keras_is_a_grid_of_outputs_by_inputs(shape, axes):
    values = counting(shape)
    plane = Plane(Watched(values), Framing())
    assert np.array_equal(plane.matrix.values(), values.transpose(axes).reshape(24, 12))
    assert (plane.group, plane.label(0, 23), plane.label(1, 11)) == ((3, 2), "7", "5")


def test_a_stack_of_large_matrices_is_sliced():
    assert layouts_for((8, 512, 256))[0] == layouts_for((1, 1, 1024, 1024))[0] == "slice"


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3, 3, 3)])
def test_an_empty_tensor_has_no_cells(shape):
    assert Plane(Watched(counting(shape)), Framing()).matrix.shape == (0, 0)


@pytest.mark.parametrize(
    ("text", "index"), [("2, -1", (2, 3)), ("[1]", (1, 0)), ("(−3,0,)", (0, 0))]
)
def test_an_index_is_read_as_numpy_would(text, index):
    assert parse_index(text, (3, 4)) == index


@pytest.mark.parametrize(
    ("text", "shape"),
    [*((text, (3, 4)) for text in ("3", "0,-5", "0,0,0", "1:2", "1.5")), ("1", (3, 0)), ("0", ())],
)
def test_an_index_of_no_single_value_is_refused(text, shape):
    with pytest.raises(BadIndex):
        parse_index(text, shape)
