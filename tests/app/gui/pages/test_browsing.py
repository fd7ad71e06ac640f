import numpy as np
import pytest
from PySide6.QtCore import QPoint

from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.plots.model_map import Spot
from tests.app.gui.driving import (
    canvas_of,
    children,
    chosen,
    column_of,
    facts_of,
    has_colour,
    middle_of,
    node,
    normal,
    pixels_of,
)


def spot_of(page, name):
    row = page.session.sheet.row_of[name]
    return next(
        Spot(at, *cell)
        for at, shaded in enumerate(page.overview.roles.map.shaded)
        for cell in np.argwhere(shaded.leaders == row).tolist()
    )


def test_the_tree_is_in_natural_order(user, model):
    assert children(user.open(model), "h") == [str(n) for n in range(12)]


def test_layers_roll_up_values_bytes_and_findings(user, weights):
    weights["h.2.mlp.weight"][1, 1] = np.nan
    weights["h.10.attn.q.weight"][0, 0] = np.inf
    page = user.open(weights)
    inside = [array for name, array in weights.items() if name.startswith("h.")]
    _, badge, values, size = page.layers.model.cells(node(page, "h"))
    assert badge.full == "2 critical findings"
    assert values.full == f"36 tensors, {sum(array.size for array in inside):,} values"
    assert size.full == f"{sum(array.nbytes for array in inside):,} bytes"
    badges = [page.layers.model.cells(node(page, "h", str(n)))[1].text for n in range(12)]
    assert np.flatnonzero(badges).tolist() == [2, 10]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("WTE", ["wte.weight"]),
        ("h.1 mlp", ["h.1.mlp.weight", "h.10.mlp.weight", "h.11.mlp.weight"]),
        ("h.2.*.?.weight", ["h.2.attn.q.weight", "h.2.attn.v.weight"]),
        ("[", []),
    ],
)
def test_the_filter_narrows_tree_and_table(user, weights, words, names):
    page = user.open(weights)
    user.type(page.layers.filter, words, enter=False)
    assert column_of(page.rows.table, "name") == names
    in_tree = [n for at, n in enumerate(weights) if page.layers.model.index_of_row(at).isValid()]
    assert in_tree == names
    assert bool(page.rows.message) == (not names)
    user.press("Ctrl+A", "Backspace")
    assert column_of(page.rows.table, "name") == list(weights)


def test_return_straight_after_typing_chooses_the_first_match(user, weights):
    page = user.open(weights)
    user.type(page.layers.filter, "wte")
    assert chosen(page) == "wte.weight"


def test_choosing_a_layer_narrows_the_table(user, weights):
    page = user.open(weights)
    user.click_item(page.layers.tree, node(page, "h", "1"))
    assert column_of(page.rows.table, "name") == [n for n in weights if n.startswith("h.1.")]
    user.click(page.back)
    assert column_of(page.rows.table, "name") == list(weights)


def test_the_tables_figures_are_numpys(user, model, weights):
    table = user.open(model).rows.table
    arrays = [weights[name].astype(float) for name in column_of(table, "name")]
    figures = {"min": np.min, "max": np.max, "mean": np.mean, "L2 norm": np.linalg.norm}
    for title, figure in {**figures, "std": np.std}.items():
        shown = [float(each) for each in column_of(table, title)]
        assert shown == pytest.approx([figure(array) for array in arrays], rel=1e-9)


def test_a_heading_sorts_both_ways_and_keeps_the_selection(user, weights):
    page = user.open(weights, select="h.4.mlp.weight")
    table, header = page.rows.table, page.rows.table.horizontalHeader()
    at = [heading.title for heading in table.cells.headings].index("max")
    rising = sorted(weights, key=lambda name: weights[name].max())
    for expected in (rising[::-1], rising):
        user.click(header.viewport(), QPoint(header.sectionViewportPosition(at) + 20, 8))
        assert column_of(table, "name") == expected
        assert expected[table.currentIndex().row()] == chosen(page) == "h.4.mlp.weight"


@pytest.mark.parametrize("where", ["tree", "table", "map", "findings"])
def test_the_panels_share_one_selection(user, weights, where):
    name = "h.7.mlp.weight"
    weights[name][3, 5] = np.nan
    page = user.open(weights)
    row = list(weights).index(name)
    if where == "tree":
        user.click_item(page.layers.tree, page.layers.model.index_of_row(row))
    elif where == "table":
        user.click_cell(page.rows.table, row)
    elif where == "map":
        user.click(
            page.overview.roles.map, page.overview.roles.map.cell_area(spot_of(page, name)).center()
        )
    else:
        user.click_cell(user.click_tab(page.lists, "Findings (1)").table, 0)
        assert canvas_of(page).marked == (3, 5)
    assert page.heading.text() == name
    assert [page.layers.model.node(i).start for i in page.layers.tree.selectedIndexes()] == [row]
    assert {index.row() for index in page.rows.table.selectedIndexes()} == {row}
    assert {index.row() for index in page.findings.table.selectedIndexes()} == {0}
    painting = canvas_of(page).painting
    seen = weights[name][np.ix_(*painting.frame)]
    np.testing.assert_array_equal(painting.panes[0].picture.pixels, seen)


def test_the_map_has_a_place_for_every_tensor(user, weights):
    layers, loose = user.open(weights).overview.roles.map.shaded
    np.testing.assert_array_equal(layers.leaders, np.arange(36).reshape(12, 3))
    assert loose.grid.layers == ("wte.weight",)


def test_the_map_is_coloured_by_the_chosen_statistic(user, weights):
    page = user.open(weights)
    user.pick(page.overview.roles.measure, "values")
    rgba = page.overview.roles.map.shaded[0].rgba
    assert (rgba[:, :2] == rgba[0, 0]).all()
    assert (rgba[:, 2] == rgba[0, 2]).all()
    assert (rgba[0, 0] != rgba[0, 2]).any()


def test_the_map_works_by_keyboard(user, weights):
    page = user.open(weights)
    page.overview.roles.map.setFocus()
    user.press("Down", "Down", "Down", "Right", "Return")
    assert chosen(page) == "h.2.attn.v.weight"
    user.press("Esc")
    assert page.overview.roles.map.isVisible()


@pytest.mark.parametrize("cell", [(0, 0), (3217, 811), (5002, 1200)])
def test_one_nan_shows_at_every_level_and_is_two_clicks_away(user, save, weights, cell):
    weights["wte.weight"] = normal(5003, 1201)
    weights["wte.weight"][cell] = np.nan
    page = user.open(save(weights))
    colour, whole, spot = theme_of(page).nan, page.overview.roles.map, spot_of(page, "wte.weight")
    in_tree = page.layers.model.index_of_row(page.session.sheet.row_of["wte.weight"])
    assert page.layers.model.cells(in_tree)[1].full == "1 critical finding"
    assert sum(has_colour(shaded.rgba, colour).sum() for shaded in whole.shaded) == 1
    corner = whole.cell_area(spot).topLeft().toPoint()
    assert has_colour(pixels_of(whole), colour)[corner.y() + 2, corner.x() + 2]

    user.click(whole, whole.cell_area(spot).center())
    canvas = canvas_of(page)
    rows, columns = canvas.painting.frame
    assert (rows.stop, columns.stop) == (5003, 1201)
    assert rows.step * columns.step >= 10
    marked = np.argwhere(has_colour(canvas.painting.panes[0].rgba, colour)).tolist()
    assert marked == [[cell[0] // rows.step, cell[1] // columns.step]]
    near = middle_of(canvas, cell)
    distances = np.abs(np.argwhere(has_colour(pixels_of(canvas), colour)) - [near.y(), near.x()])
    assert (distances.max(axis=1) <= 2).any(), "the pixel itself"
    assert (distances.max(axis=1) <= 14).sum() >= 8, "the ring around it"

    user.go_to("NaN")
    rows, columns = canvas.painting.frame
    at = rows.index(cell[0]) * len(columns) + columns.index(cell[1])
    assert canvas.marked == cell
    assert canvas.painting.panes[0].numbers[at] == "NaN"
    assert page.tensor.view.readout.text().startswith(f"{list(cell)}   = NaN")


def test_the_facts_lead_to_what_shares_the_storage(user, tmp_path):
    torch, tied = pytest.importorskip("torch"), normal(6, 4)
    embed = torch.from_numpy(tied)
    torch.save({"embed": embed, "head": embed.T}, tmp_path / "tied.pt")
    page = user.open(tmp_path / "tied.pt", select="head")
    assert facts_of(page)["file"].text == "tied.pt"
    assert facts_of(page)["strides"].text == "1, 4"
    assert facts_of(page)["logical"].full == str(tied.nbytes)
    assert np.float32(facts_of(page)["[0, 1]"].full) == tied[1, 0]
    user.go_to("tied to")
    assert chosen(page) == "embed"


def test_a_file_with_no_tensors_says_so(user, save):
    page = user.open(save({}))
    assert (page.rows.message, page.cover.message) == ("There are no tensors in it.", "")


def test_a_filter_that_hides_the_chosen_layer_looks_in_the_whole_model(user, weights):
    page = user.open(weights)
    user.click_item(page.layers.tree, node(page, "h"))
    user.type(page.layers.filter, "wte")
    assert chosen(page) == "wte.weight"
