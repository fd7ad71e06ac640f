import numpy as np
import pytest
from PySide6.QtCore import Qt

from tests.app.gui.driving import normal
from tests.arrays import Watched, tensor_of


def parsed(copied):
    return np.array([line.split("\t") for line in copied.splitlines()], np.float32)


def test_the_grid_shows_four_digits_and_hover_gives_all(user):
    values = normal(300, 200)
    user.look_at(values)
    view = user.view("Values")
    user.wheel(view.grid.viewport(), -10)
    assert view.grid.corner == (30, 0)
    assert (32, 1) in view.grid.cells
    for cell, shown in view.grid.cells.items():
        assert float(shown.text) == float(f"{values[cell]:.4g}")
    user.hover(view.grid.viewport(), view.grid.cell_area((32, 1)).center())
    assert np.float32(view.readout.text().split("=")[1]) == values[32, 1]


def test_a_selection_is_copied_exactly(user):
    values = normal(30, 20)
    user.look_at(values)
    grid = user.view("Values").grid
    start, end = grid.cell_area((1, 1)).center(), grid.cell_area((4, 3)).center()
    user.drag(grid.viewport(), start, end)
    np.testing.assert_array_equal(parsed(user.copied()), values[1:5, 1:4])
    user.click(grid.viewport(), grid.cell_area((0, 0)).center(), Qt.KeyboardModifier.ShiftModifier)
    np.testing.assert_array_equal(parsed(user.copied()), values[:2, :2])
    user.press("Ctrl+End", "Shift+Up")
    np.testing.assert_array_equal(parsed(user.copied()), values[-2:, -1:])
    user.press("Ctrl+A")
    np.testing.assert_array_equal(parsed(user.copied()), values)


@pytest.mark.parametrize(
    ("shape", "index"),
    [
        ((900,), (777,)),
        ((300, 200), (-1, 150)),
        ((40, 50, 60), (33, 2, 59)),
        ((8, 3, 3, 3), (7,) + (1,) * 3),
    ],
)
def test_go_to_index_reaches_the_value(user, shape, index):
    values = normal(*shape)
    page = user.look_at(values)
    user.press("Ctrl+G")
    assert page.tensor.view.index.hasFocus()
    user.type(page.tensor.view.index, ", ".join(map(str, index)))
    assert np.float32(user.copied()) == values[index]


def test_a_bad_index_is_explained(user):
    user.look_at(normal(6, 7))
    view = user.view("Values")
    for typed in ("6, 0", "1, 2, 3", "x", "1:3"):
        user.type(view.index, typed)
        assert view.index.property("faulty"), typed
        assert view.grid.current == (0, 0)


def test_wide_integers_keep_every_digit(user):
    user.look_at(np.array([2**64 - 1, 2**53 + 1], np.uint64))
    user.press("Ctrl+2", "Ctrl+A")
    assert user.copied().split() == [str(2**64 - 1), str(2**53 + 1)]


@pytest.mark.parametrize("shape", [(5_000_000_000, 3), (3, 5_000_000_000), (5_000_000_000,)])
def test_the_grid_goes_past_32_bits(user, shape):
    class Sparse(Watched):
        """Zeros but for its last value but one, and too long to scan."""

        def read(self, region, buffer=None):
            block = super().read(region)
            if all(at in span for at, span in zip(index, region, strict=True)):
                block = block.copy()
                block[tuple(s.index(at) for at, s in zip(index, region, strict=True))] = 7.5
            return block

    index = tuple(length - 2 for length in shape)
    array = Sparse(np.broadcast_to(np.float32(0), shape))
    page = user.workspace.open([{"w": tensor_of(array)}], "w")
    page.tensor.tabs.setCurrentIndex(1)
    user.until(lambda: page.session.sheet)
    user.until(lambda: user.workspace.worker.cancel_all() or user.workspace.is_settled)
    view = page.tensor.view
    if view.message:  # Cancelling the scan also caught the grid's own read.
        user.click(view)
    user.type(view.index, ", ".join(map(str, index)))
    assert view.readout.text() == f"{list(index)}   = 7.5"
    assert user.copied() == "7.5"
    user.press("Ctrl+Home", "Ctrl+End")
    assert view.readout.text() == f"{[length - 1 for length in shape]}   = 0.0"
    user.press("Ctrl+A")
    assert not user.copied()
    assert "too many" in user.workspace.status.message.text()
