import json

import numpy as np
import pytest

from tests.app.gui.driving import (
    canvas_of,
    children,
    chosen,
    column_of,
    facts_of,
    layered,
    middle_of,
    node,
    normal,
)
from tests.chat_models import TEMPLATE, converted, folder

MOVED = {"h.0.mlp.weight": 0.01, "h.1.attn.q.weight": 0.3, "h.3.attn.v.weight": 0.1}


def change(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    return np.linalg.norm(b - a) / np.linalg.norm(a)


@pytest.fixture
def a():
    return layered(4)


@pytest.fixture
def b(a):
    return a | {
        name: a[name] + size * normal(*a[name].shape, seed=99) for name, size in MOVED.items()
    }


def test_compare_with_keeps_the_chosen_tensor(user, save, a, b):
    user.open(save(a), select="h.0.mlp.weight")
    with user.answering(save(b, "b.safetensors")):
        user.press("Ctrl+D")
    assert user.workspace.page.title == "a.safetensors ⇄ b.safetensors"
    assert chosen(user.workspace.page) == "h.0.mlp.weight"


def test_any_two_open_sources_can_be_compared(user, save, a, b):
    for name in "xyz":
        user.open(save(a, name))
    user.click_tab(user.workspace.tabs, "y")
    others = user.submenu("With open or recent")
    assert set(others) == {"x", "z"}
    others["z"].trigger()
    user.settle()
    assert user.workspace.page.title == "y ⇄ z"
    assert "identical" in user.workspace.page.overview.verdict.accessibleDescription().lower()


def test_it_opens_on_the_map_with_the_largest_change_first(user, a, b):
    page = user.open(a, b)
    expected = sorted(MOVED, key=MOVED.get, reverse=True)
    assert page.overview.roles.map.isVisible()
    assert expected[0] in page.overview.verdict.accessibleDescription()
    assert column_of(page.rows.table, "name")[:3] == expected
    shown = [float(each) for each in column_of(page.rows.table, "rel. L2")[:3]]
    assert shown == pytest.approx([change(a[name], b[name]) for name in expected], rel=1e-9)
    assert column_of(page.rows.table, "status") == ["changed"] * 3 + ["identical"] * 10


def test_a_small_change_comes_before_a_large_rounding_error(user, a):
    changed, rounded, _ = MOVED
    b = a | {
        changed: a[changed] + 1e-4 * normal(*a[changed].shape, seed=99),
        rounded: a[rounded].astype("float8_e5m2"),
    }
    assert column_of(user.open(a, b).rows.table, "name")[:2] == [changed, rounded]


def test_a_layers_bar_is_its_relative_change(user, a, b):
    page = user.open(a, b)
    cells = [page.layers.model.cells(node(page, "h", layer))[2] for layer in "0123"]
    for layer in (0, 1, 3):
        names = [name for name in a if name.startswith(f"h.{layer}.")]
        flat = (np.concatenate([side[name].ravel() for name in names]) for side in (a, b))
        assert float(cells[layer].full) == pytest.approx(change(*flat))
    assert cells[1].bar > cells[3].bar > cells[0].bar > 0
    assert (cells[2].text, cells[2].bar) == ("identical", None)


@pytest.mark.parametrize("size", [1e200, 1e-200])
def test_a_layers_change_does_not_depend_on_its_magnitude(user, size):
    a = {name: array.astype(float) * size for name, array in layered(2).items()}
    page = user.open(a, {name: array * 1.5 for name, array in a.items()})
    assert page.layers.model.cells(node(page, "h"))[2].text == "50.0 %"


def test_three_maps_share_a_zoom_and_a_cursor_and_two_a_scale(user):
    a = normal(120, 90)
    b = 3 * a
    page = user.look_at(a, b)
    canvas = canvas_of(page)
    user.wheel(canvas, 6, middle_of(canvas, (60, 40), side=2))
    seen = np.ix_(*canvas.painting.frame)
    assert a[seen].size < a.size / 4
    panes, sides = canvas.painting.panes, (a, b, b.astype(float) - a)
    for pane, values in zip(panes, sides, strict=True):
        np.testing.assert_array_equal(pane.picture.pixels, values[seen])
    assert panes[0].limit == panes[1].limit != panes[2].limit
    user.hover(canvas, middle_of(canvas, (60, 40), side=1))
    index, *told = page.tensor.view.readout.text().split("   ")
    assert index == "[60, 40]"
    assert [np.float32(each.split()[-1]) for each in told] == [np.float32(s[60, 40]) for s in sides]


def test_one_changed_bit_is_found_and_reached(user):
    a = normal(1500, 900)
    b = a.copy()
    b[1234, 567] = np.nextafter(b[1234, 567], np.float32(9))
    page = user.look_at(a, b)
    difference = canvas_of(page).painting.panes[2]
    assert np.count_nonzero(difference.picture.pixels) == len(difference.rings) == 1
    assert float(facts_of(page)["max |Δ|"].full) == float(b[1234, 567]) - float(a[1234, 567])
    user.go_to("max |Δ|")
    assert canvas_of(page).marked == (1234, 567)
    view = user.view("Values")
    assert [cell for cell, shown in view.grid.cells.items() if shown.changed] == [(1234, 567)]
    for title, values in (("B", b), ("A", a)):
        user.pick(view.side, title)
        view.grid.setFocus()
        assert np.float32(user.copied()) == values[1234, 567]


@pytest.mark.parametrize("shape", [(14, 8), (96,), (40, 35, 2)])
def test_a_pair_of_unequal_shapes_shows_both(user, shape):
    a, b = normal(12, 8), 10 * normal(*shape, seed=1)
    page = user.look_at(a, b)
    assert facts_of(page)["status"].full == "incomparable"
    for number, values in enumerate((a, b)):
        (pane,) = canvas_of(page, number).painting.panes
        assert np.isin(pane.picture.pixels, values).all()
        assert pane.limit == np.quantile(np.abs(b), 0.99, method="higher")  # One scale for both.
    assert len(user.view("Distribution").charts[0].distribution.histograms) == 2
    assert "one shape" in user.view("B against A").message


def test_tensors_on_one_side_are_marked_and_shown(user, a):
    old, new = normal(3, 4), normal(5, seed=1)
    page = user.open(a | {"old": old}, a | {"new": new})
    labels = [page.layers.model.cells(node(page, name))[0].text for name in ("old", "new")]
    assert labels == ["− old", "+ new"]
    assert "1 only in A, 1 only in B" in page.summary
    for name, title, values in (("old", "A", old), ("new", "B", new)):
        user.click_item(page.layers.tree, node(page, name))
        assert canvas_of(page).titles == [title]
        drawn = canvas_of(page).painting.panes[0].picture.pixels
        np.testing.assert_array_equal(drawn, np.atleast_2d(values))
        assert float(facts_of(page)["max"].full) == values.max()


def test_histograms_are_overlaid_and_b_is_plotted_against_a(user):
    a, b = normal(30, 20), normal(30, 20, seed=1) + 2
    user.look_at(a, b)
    both, difference = user.view("Distribution").charts
    edges = both.distribution.histograms[0].bins.edges
    for histogram, values in zip(both.distribution.histograms, (a, b), strict=True):
        np.testing.assert_array_equal(histogram.counts, np.histogram(values, edges)[0])
    assert (len(both.chart.items), len(difference.chart.items)) == (2, 1)
    points = user.view("B against A").chart.items[-1].getData()
    np.testing.assert_allclose(points, [a.ravel(), b.ravel()])


def test_keys_step_through_the_changes(user, a, b):
    page, first, second, third = user.open(a, b), *MOVED
    for key, name in (
        ("F8", first),
        ("F8", second),
        ("F8", third),
        ("F8", first),
        ("Shift+F8", third),
    ):
        user.press(key)
        assert chosen(page) == name


def test_keys_follow_the_tables_order_once_it_has_been_used(user, a, b):
    page, (most, middle, least) = user.open(a, b), sorted(MOVED, key=MOVED.get, reverse=True)
    user.click_cell(page.rows.table, 0)
    user.click(canvas_of(page))
    for key, name in (("F8", middle), ("F8", least), ("F8", most), ("Shift+F8", least)):
        user.press(key)
        assert chosen(page) == name
    user.click_cell(page.rows.table, 1)
    user.press("Ctrl+L", "Shift+F8", "Shift+F8")
    assert chosen(page) == min(MOVED)
    user.press("Ctrl+T", "Shift+F8", "Shift+F8")
    assert chosen(page) == most


def test_a_faulty_pair_of_equal_values_is_called_by_its_fault(user):
    a = {f"h.{n}.q.weight": normal(16, 16, seed=n) for n in range(8)}
    b = {name: values if ".3." in name else values.T for name, values in a.items()}
    page = user.open(a, b, select="h.3.q.weight")
    assert column_of(page.rows.table, "status", "text") == ["✖ untransposed"] + ["identical"] * 7
    assert page.caption.text().startswith("✖ untransposed")


def test_identical_pairs_can_be_hidden(user, a, b):
    page = user.open(a, b)
    user.tick(page.layers.hide_identical)
    assert set(column_of(page.rows.table, "name")) == set(MOVED)
    assert children(page, "h") == ["0", "1", "3"]
    user.press("Ctrl+Shift+H")
    assert page.rows.table.cells.count == len(a)


def test_metadata_lists_its_differences_first(user, save, a):
    folders = [save(a, f"{name}/model.safetensors").parent for name in "ab"]
    configs = {"act": "gelu", "dropout": 4, "old": 1}, {"act": "gelu", "dropout": 8, "new": 2}
    for path, config in zip(folders, configs, strict=True):
        (path / "config.json").write_text(json.dumps(config))
    table = user.click_tab(user.open(*folders).lists, "Metadata").table
    rows = {key.rpartition(".")[2]: rest for key, *rest in list(table.all_texts())[1:4]}
    assert rows == {
        "dropout": ["changed", "4", "8"],
        "old": ["only in A", "1", ""],
        "new": ["only in B", "", "2"],
    }


def test_what_changes_behaviour_is_counted_and_comes_before_other_metadata(user, tmp_path):
    b = converted(tmp_path / "b", eos_token_id=0, chat_template=TEMPLATE.replace("<|end|>", ""))
    page = user.open(folder(tmp_path / "a"), b)
    rows = list(user.click_tab(page.lists, "Metadata (2 changes matter)").table.all_texts())
    assert rows[2][1:] == ["changed", "<|end|>", "<|pad|>"] and "end token" in rows[2][0]
    assert rows[4][2:] == ["{{ m['content'] + '<|end|>' }}", "{{ m['content'] + '' }}"]
    assert rows[5][0] == "All metadata"


def test_codes_that_are_not_decoded_get_a_reason_and_no_difference(user, a):
    name = "h.1.attn.q.weight"
    codes = (a[name] / np.abs(a[name]).max() * 127).astype(np.int8)
    page = user.open(a, a | {name: codes}, select=name)
    assert page.session.sheet.sentence.startswith("Undecided: ")
    assert "int8 codes" in facts_of(page)["because"].full
    assert len(canvas_of(page).painting.panes) == 2


def test_swapping_turns_the_difference_round(user, save, a, b):
    name = "h.1.attn.q.weight"
    page = user.open(save(a, "x"), save(b, "y"), select=name)
    user.press("Ctrl+Shift+X")
    assert page.title == "y ⇄ x"
    assert float(facts_of(page)["rel. L2"].full) == pytest.approx(change(b[name], a[name]))
    drawn = canvas_of(page).painting.panes[2].picture.pixels
    np.testing.assert_array_equal(drawn, a[name].astype(float) - b[name])


def test_equal_values_of_two_types_read_alike(user):
    values = np.full((3, 4), 0.1, np.float16)
    page = user.look_at(values, values.astype(np.float32))
    user.hover(canvas_of(page), middle_of(canvas_of(page), (1, 1)))
    assert page.tensor.views[0].readout.text().count(repr(float(values[1, 1]))) == 2
    assert user.view("Rows and columns").message == "No value differs here."


def test_bookkeeping_outside_the_model_comes_last_and_is_not_mapped(user):
    a = {"h.0.w": normal(8, 8), "h.1.w": normal(8, 8, seed=1)}
    counters = {f"{layer}.num_batches_tracked": np.array(7) for layer in ("bn", "h.0")}
    page = user.open(a, a | counters)
    names = page.session.sheet.names
    mapped = {names[row] for each in page.overview.roles.map.shaded for row in each.grid.rows}
    assert names[-1] == "bn.num_batches_tracked"
    assert mapped == set(names[:-1])
