import numpy as np
import pytest
from PySide6.QtCore import QPoint

from tensorloupe_app.gui.kit.theme import theme_of
from tests.app.gui.driving import canvas_of, has_colour, middle_of, normal
from tests.arrays import Watched, tensor_of


def drawn(page):
    return canvas_of(page).painting.panes[0].picture.pixels


def reduced(values, frame, reduce):
    rows, columns = frame
    part = values[rows.start : rows.stop, columns.start : columns.stop].astype(float)
    padding = (0, -part.shape[0] % rows.step), (0, -part.shape[1] % columns.step)
    blocks = np.pad(part, padding, constant_values=np.nan)
    return reduce(blocks.reshape(len(rows), rows.step, len(columns), columns.step), axis=(1, 3))


def extreme(blocks, axis):
    low, high = np.nanmin(blocks, axis), np.nanmax(blocks, axis)
    return np.where(-low > high, low, high)


def rms(blocks, axis):
    return np.sqrt(np.nanmean(blocks**2, axis))


@pytest.mark.parametrize(
    ("name", "reduce"), [("extreme", extreme), ("mean", np.nanmean), ("RMS", rms)]
)
def test_a_pixel_stands_for_all_of_its_cells(user, name, reduce):
    values = normal(1301, 1103)
    page = user.look_at(values)
    user.pick(page.tensor.view.reduction, name)
    frame = canvas_of(page).painting.frame
    assert frame.cells == values.size > drawn(page).size
    np.testing.assert_allclose(drawn(page), reduced(values, frame, reduce), rtol=1e-6, atol=1e-7)


def test_the_wheel_zooms_on_the_pointer_and_a_drag_pans(user):
    values = normal(1301, 1103)
    page = user.look_at(values)
    canvas = canvas_of(page)
    point = middle_of(canvas, (900, 300))
    user.hover(canvas, point)
    under = canvas.cursor_cell
    user.wheel(canvas, 7, point)
    before = canvas.painting.frame
    assert canvas.cursor_cell == under
    assert before.cells < values.size / 20

    user.drag(canvas, point, point + QPoint(60, -40))
    after = canvas.painting.frame
    assert canvas.cursor_cell == under
    assert after.rows.start > before.rows.start
    assert after.columns.start < before.columns.start
    np.testing.assert_array_equal(drawn(page), reduced(values, after, extreme))
    user.press("Ctrl+0")
    assert canvas.painting.frame.cells == values.size


def test_keys_zoom_and_pan(user):
    canvas = canvas_of(user.look_at(normal(400, 400)))
    user.press("Ctrl+1", *["Ctrl+="] * 5)
    before = canvas.painting.frame
    user.press("Right", "Down")
    assert canvas.painting.frame.rows.start > before.rows.start > 0
    assert canvas.painting.frame.columns.start > before.columns.start > 0
    user.press("Ctrl+-")
    assert canvas.painting.frame.cells > before.cells


def test_close_in_cells_show_their_numbers_and_hover_the_exact_value(user):
    values = normal(200, 300)
    page = user.look_at(values)
    canvas = canvas_of(page)
    assert not canvas.painting.panes[0].numbers
    user.wheel(canvas, 12)
    rows, columns = canvas.painting.frame
    numbers = [float(number) for number in canvas.painting.panes[0].numbers]
    assert numbers == pytest.approx(values[np.ix_(rows, columns)].ravel(), rel=5e-4)
    cell = rows[2], columns[3]
    user.hover(canvas, middle_of(canvas, cell))
    index, value = page.tensor.view.readout.text().split("=")
    assert index.strip() == str(list(cell))
    assert np.float32(value) == values[cell]


def test_a_double_click_closes_in(user):
    page = user.look_at(normal(100, 200))
    canvas = canvas_of(page)
    user.double_click(canvas, middle_of(canvas, (70, 30)))
    assert canvas.marked == (70, 30)
    assert canvas.painting.panes[0].numbers


def test_non_finite_values_have_their_own_colours_and_an_outlier_spoils_nothing(user):
    values = normal(50, 50)
    values[0, :5] = np.nan, np.inf, -np.inf, 1e30, 0
    page = user.look_at(values)
    pane, theme = canvas_of(page).painting.panes[0], theme_of(page)
    for at, colour in enumerate((theme.nan, theme.positive_inf, theme.negative_inf)):
        assert np.argwhere(has_colour(pane.rgba, colour)).tolist() == [[0, at]]
    assert has_colour(pane.rgba, theme.ramps.diverging[len(theme.ramps.diverging) // 2])[0, 4]
    assert 1 < pane.limit < 4


@pytest.mark.parametrize("shape", [(300, 200), (5000,), (40, 50, 60), (16, 8, 3, 3)])
def test_go_to_leads_to_the_minimum_maximum_and_nan(user, shape):
    values = normal(*shape)
    values.flat[-7] = np.nan
    page = user.look_at(values)
    for label, find in (("min", np.nanargmin), ("max", np.nanargmax), ("NaN", np.argmax)):
        user.go_to(label)
        canvas, index = canvas_of(page), np.unravel_index(find(values), shape)
        (row, column), (rows, columns) = canvas.marked, canvas.painting.frame
        assert canvas.plane.index_of(canvas.marked) == index
        np.testing.assert_equal(drawn(page)[rows.index(row), columns.index(column)], values[index])


@pytest.mark.parametrize("rank", range(6))
def test_every_rank_has_a_view(user, rank):
    values = np.asarray(normal(*(2, 3, 33, 35, 40)[5 - rank :]))
    page = user.look_at(values)
    assert canvas_of(page).plane.is_line == (rank == 1)
    assert page.tensor.framing_bar.isVisible() == (rank >= 3)
    np.testing.assert_array_equal(drawn(page), np.atleast_2d(values[(0,) * (rank - 2)]))


def test_a_convolution_is_a_grid_of_kernels(user):
    values = normal(8, 6, 3, 3)
    page = user.look_at(values)
    np.testing.assert_array_equal(drawn(page), np.block([list(row) for row in values]))
    user.pick(page.tensor.framing_bar.layouts, "All slices")
    np.testing.assert_array_equal(drawn(page), values.reshape(-1, 3))


def test_sliders_and_axis_pickers_choose_the_slice(user):
    values = normal(33, 35, 40)
    page = user.look_at(values)
    bar = page.tensor.framing_bar
    assert [each.isVisible() for each in bar.sliders] == [True, False, False]
    bar.sliders[0].slider.setFocus()
    user.press("Right", "Right")
    np.testing.assert_array_equal(drawn(page), values[2])
    user.pick(bar.rows, "axis 0")
    bar.sliders[1].slider.setFocus()
    user.press("End")
    np.testing.assert_array_equal(drawn(page), values[:, -1])
    user.pick(bar.columns, "axis 1")
    user.pick(bar.columns, "axis 0")
    np.testing.assert_array_equal(drawn(page), values[:, :, 0].T)


def test_the_slice_box_takes_numpys_syntax(user):
    values = normal(33, 35, 40)
    page = user.look_at(values)
    for typed, key in {
        "3": np.s_[3],
        "[-1, 2:20:3, ::-1]": np.s_[-1, 2:20:3, ::-1],
        "..., 7": np.s_[..., 7],
        "1, 2": np.s_[1, 2],
        "1, 2, 3": np.s_[1, 2, 3],
        "": np.s_[0],
    }.items():
        user.type(page.tensor.slice, typed)
        np.testing.assert_array_equal(drawn(page), np.atleast_2d(values[key]))


def test_a_bad_slice_is_explained_and_leaves_the_picture(user):
    values = normal(6, 7)
    page = user.look_at(values)
    for typed in ("6", "1, 2, 3", "::0", "x", "1.5", "..., ...", "print(1)"):
        user.type(page.tensor.slice, typed)
        assert page.tensor.slice.property("faulty"), typed
        assert page.tensor.slice.toolTip()
        np.testing.assert_array_equal(drawn(page), values)
    user.type(page.tensor.slice, "3:3")
    assert not page.tensor.slice.property("faulty")
    assert "no values" in page.tensor.view.message


def test_go_to_leaves_a_slice_that_hides_the_value(user):
    values = normal(60, 70)
    values[50, 60] = 9
    page = user.look_at(values)
    user.type(page.tensor.slice, ":10")
    user.go_to("max")
    assert canvas_of(page).marked == np.unravel_index(values[:10].argmax(), (10, 70))
    table = page.tensor.facts
    user.click_cell(table, max(at for at, fact in enumerate(table.facts) if fact.label == "max"), 2)
    assert canvas_of(page).marked == (50, 60)
    assert not page.tensor.slice.text()


def test_panning_reads_only_what_comes_into_view(user):
    array = Watched(normal(1201, 2503))
    page = user.look_at(tensor_of(array))
    canvas = canvas_of(page)
    user.wheel(canvas, 1)
    middle = canvas.rect().center()
    for shift in (QPoint(17, 11), QPoint(-30, -23), QPoint(-170, -80)):
        before = canvas.painting.frame
        array.regions.clear()
        user.drag(canvas, middle, middle + shift)
        frame, picture = canvas.painting.frame, canvas.painting.panes[0].picture
        assert frame != before
        assert (
            0 < sum(len(rows) * len(columns) for rows, columns in array.regions) < frame.cells / 2
        )
        np.testing.assert_array_equal(picture.high, reduced(array.source, frame, np.nanmax))
        np.testing.assert_array_equal(picture.low, reduced(array.source, frame, np.nanmin))
