"""An exception in a slot, in a paint or on the worker fails whichever test causes it."""

import ml_dtypes
import numpy as np
import pytest

from tests.app.gui.driving import canvas_of, column_of, normal, pixels_of

SMALL = np.array([[0, 1, 2], [3, 4, 1]])
LARGEST = np.finfo(float).max
DTYPES = {
    np.dtype(dtype).name: SMALL.astype(dtype)
    for dtype in (
        *"?bBhHiIqQefdFD",
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e5m2,
        ml_dtypes.float4_e2m1fn,
    )
}
EXTREMES = {
    "huge": normal(9, 8).astype(float) * 1e200,
    "tiny": normal(9, 8).astype(float) * 1e-200,
    "largest": np.array([LARGEST, -LARGEST, 0]),
    "subnormal": np.array([5e-324, 0, 1e-323]),
    "wide integers": np.array([-(2**63), 2**63 - 1, 5]),
    "all NaN": np.full((4, 5), np.nan),
    "line of NaN": np.full(5, np.nan),
    "all Inf": np.array([[np.inf, -np.inf]]),
    "constant": np.full((4, 5), 3.0),
    "zeros": np.zeros(7),
    "scalar": np.array(2.5),
}
NOT_DRAWN = {
    "strings": np.array([["<b>a</b>", "b\n"], ["", "é"]]),
    "bytes": np.array([b"a", b"\xff"]),
    "empty": np.zeros((0, 4)),
    "empty line": np.zeros(0),
    "empty cube": np.zeros((3, 0, 2)),
}


def tour(user, page):
    """Paint and zoom every tab. Returns what each says in place of its content."""
    said = {}
    for view in page.tensor.views:
        user.view(view.TITLE)
        user.press("Ctrl+=", "Ctrl+0")
        if view.TITLE == "Distribution" and not view.message:
            view.show_whole_range()
            user.settle()
            user.tick(view.log_magnitude)
            view.show_whole_range()
            user.settle()
        said[view.TITLE] = view.message
    assert not [request for request, outcome in user.ended if outcome == "failed"]
    return said


def test_every_dtype_is_measured_drawn_and_listed(user):
    page = user.open(DTYPES)
    assert sorted(column_of(page.rows.table, "dtype")) == sorted(DTYPES)
    for row, name in enumerate(column_of(page.rows.table, "name")):
        user.click_cell(page.rows.table, row)
        for view in page.tensor.views[::-1]:
            assert not user.view(view.TITLE).message, name
        np.testing.assert_array_equal(
            canvas_of(page).painting.panes[0].picture.pixels, np.abs(DTYPES[name]).astype(float)
        )
        assert len(page.tensor.views[1].grid.cells) == SMALL.size


def test_every_dtype_is_compared(user):
    page = user.open(DTYPES, {name: array[::-1] for name, array in DTYPES.items()})
    assert set(column_of(page.rows.table, "status")) == {"changed"}
    for name in ("bool", "uint64", "complex64", "bfloat16", "float4_e2m1fn"):
        user.click_cell(page.rows.table, column_of(page.rows.table, "name").index(name))
        for view in page.tensor.views:
            assert not user.view(view.TITLE).message


@pytest.mark.parametrize("name", EXTREMES)
def test_extreme_values_show_in_every_tab(user, name):
    values = EXTREMES[name]
    page = user.look_at(values)
    assert not any(tour(user, page).values())
    drawn = canvas_of(page).painting.panes[0].picture.pixels
    np.testing.assert_array_equal(drawn, np.atleast_2d(values).astype(float))
    shown = [each.text for each in page.tensor.views[1].grid.cells.values()]
    assert shown.count("0") == (values == 0).sum()

    said = tour(user, user.look_at(values, np.asarray(np.flip(values))))
    assert bool(said.pop("B against A")) == (not np.isfinite(values).any())
    same = np.array_equal(values, np.flip(values), equal_nan=True)
    assert said.pop("Rows and columns") == "No value differs here." * same
    assert not any(said.values())


@pytest.mark.parametrize("name", NOT_DRAWN)
@pytest.mark.parametrize("sides", [1, 2])
def test_what_cannot_be_drawn_says_why(user, name, sides):
    values = NOT_DRAWN[name]
    said = tour(user, user.look_at(*[values] * sides))
    assert bool(said.pop("Values")) == (not values.size)
    assert all(said.values())


@pytest.mark.parametrize("sides", [1, 2])
def test_the_map_takes_odd_tensors_under_every_measure(user, sides):
    odd = EXTREMES | NOT_DRAWN
    page = user.open(*[odd, {name: np.asarray(np.flip(a)) for name, a in odd.items()}][:sides])
    for measure in page.session.sheet.MEASURES:
        user.pick(page.overview.roles.measure, measure.title)
        pixels_of(user.window)
        assert sorted(page.overview.roles.map.shaded[0].leaders.ravel()) == list(range(len(odd)))
