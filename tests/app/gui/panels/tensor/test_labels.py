import threading

import numpy as np
import pytest
from PySide6.QtGui import QFontMetrics

from tensorloupe import Block
from tensorloupe.formats.metatensor import members
from tensorloupe_app.gui.panels.layers import fitted
from tests.app.gui.driving import canvas_of, middle_of
from tests.metatensors import real_block


@pytest.fixture
def path(tmp_path):
    real_block().save(tmp_path / "block.mts")
    return str(tmp_path / "block.mts")


def test_the_heat_map_is_headed_by_labels_and_hover_names_them(user, path):
    page = user.open(path, select="block/values")
    canvas = canvas_of(page)
    assert [heading.title for heading in canvas.headings] == ["system, atom, o3_mu", "l, n"]
    assert (canvas.tick(canvas.plane, 0, 9), canvas.tick(canvas.plane, 1, 3)) == (
        "3, 12, -1",
        "1, 7",
    )
    user.hover(canvas, middle_of(canvas, (9, 3)))
    view = page.tensor.views[0]
    assert view.labels.text() == "system=3 atom=12  ·  o3_mu=-1  ·  l=1 n=7"
    assert repr(float(real_block().values[3, 0, 3])) in view.readout.text()


def test_the_grid_is_headed_by_a_gradients_labels(user, path):
    user.open(path, select="block/gradients/positions/values")
    view = user.view("Values")
    assert [key.name for key in view.grid.keys] == ["sample", "atom", "xyz", "o3_mu"]
    assert view.grid.key_values(14) == [3, 10, 1, 1]
    assert view.grid.label(1, 1) == "l=0 n=7"
    user.hover(view.grid.viewport(), view.grid.cell_area((14, 1)).center())
    assert view.labels.text() == "sample=3 atom=10  ·  xyz=1  ·  o3_mu=1  ·  l=0 n=7"


def test_labels_follow_a_slice(user, path):
    page = user.open(path, select="block/values")
    user.type(page.tensor.slice, "::-1, 2, 4")
    assert canvas_of(page).headings[1].title == "system, atom   ·   at o3_mu=1 l=2 n=5"
    grid = user.view("Values").grid
    assert [grid.key_values(row) for row in range(4)] == [[3, 12], [3, 10], [0, 11], [0, 10]]


def test_a_plain_tensor_after_a_block_has_no_labels(user):
    block = Block(np.eye(2), {"atom": [7, 8]}, [], {"n": [0, 1]})
    page = user.open({"a": block, "b": np.eye(2)}, select="a/values")
    grid = user.view("Values").grid
    assert grid.keys
    page.session.choose(page.session.sheet.row_of["b"])
    user.settle()
    assert (grid.keys, grid.label(1, 1)) == ([], "1")


def test_labels_are_not_read_on_the_gui_thread(user, path, monkeypatch):
    threads, read = set(), members._Columns.read

    def noted(*arguments):
        threads.add(threading.current_thread())
        return read(*arguments)

    monkeypatch.setattr(members._Columns, "read", noted)
    user.open(path, select="block/values")
    user.view("Values")
    assert threads
    assert threading.main_thread() not in threads


def test_a_narrow_tree_shortens_the_names_of_keys_and_keeps_their_values(qapp):
    label, metrics = "o3_lambda=2,o3_sigma=-1,center_type=6", QFontMetrics(qapp.font())
    for expected in (label, "o3_l…=2,o3_s…=-1,cent…=6", "2, -1, 6"):
        assert fitted(label, metrics, metrics.horizontalAdvance(expected)) == expected
