import csv
from xml.etree import ElementTree

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QTextDocumentFragment
from PySide6.QtWidgets import QLabel, QWidget

from tensorloupe_app.gui.kit.theme import theme_of
from tests.app.gui.driving import canvas_of, column_of, node, normal

MARKUP, FORMULA = "<img src=x>", "=1+1"


def saved(user, keys, path):
    with user.answering(path):
        user.press(keys)
    return path


def rows_in(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def rendered(tip):
    return QTextDocumentFragment.fromHtml(tip).toPlainText()


def test_the_table_saves_as_csv_with_exact_figures(user, model, weights, tmp_path):
    user.open(model)
    titles, *rows = rows_in(saved(user, "Ctrl+Shift+S", tmp_path / "table.csv"))
    minima = {row[0]: float(row[titles.index("min")]) for row in rows}
    assert minima == {name: float(array.min()) for name, array in weights.items()}


def test_the_values_save_as_csv(user, tmp_path):
    values = normal(300, 70)
    user.look_at(values)
    user.press("Ctrl+2")
    rows = rows_in(saved(user, "Ctrl+Shift+S", tmp_path / "values.csv"))
    np.testing.assert_array_equal(np.array(rows, np.float32), values)


def test_a_saved_heat_map_has_its_colours(user, tmp_path):
    page = user.look_at(np.full((3, 3), np.nan))
    image = QImage(str(saved(user, "Ctrl+S", tmp_path / "map").with_suffix(".png")))
    assert image.width() == canvas_of(page).width() * 2
    assert 0 < image.height() - canvas_of(page).height() * 2 < 100  # Its title.
    assert image.pixelColor(image.width() // 3 + 90, image.height() // 3 + 40).name() == (
        theme_of(page).nan
    )


@pytest.mark.parametrize("keys", ["Esc", "Ctrl+1", "Ctrl+3", "Ctrl+4", "Ctrl+5"])
def test_every_plot_saves_as_png_and_svg(user, tmp_path, keys):
    user.open({MARKUP: normal(9, 8)}, {MARKUP: normal(9, 8, seed=1)})
    user.press(keys)
    image = QImage(str(saved(user, "Ctrl+S", tmp_path / "plot.png")))
    assert len(np.unique(np.frombuffer(image.constBits(), np.uint32))) > 10
    drawing = ElementTree.parse(saved(user, "Ctrl+S", tmp_path / "plot.svg"))
    tags = {element.tag.rpartition("}")[2] for element in drawing.iter()}
    assert tags & {"image", "path", "polyline"}
    assert "img" not in tags
    fonts = {element.get("font-family") for element in drawing.iter()} - {None}
    assert {font.rpartition(", ")[2] for font in fonts} == {"sans-serif"}
    assert keys != "Ctrl+1" or "clipPath" in tags


@pytest.mark.parametrize("keys", ["Ctrl+S", "Ctrl+Shift+S"])
@pytest.mark.parametrize("page", ["this page", "another page"])
def test_an_open_source_is_never_written_over(user, model, weights, keys, page):
    before = model.read_bytes()
    user.open(model)
    if page == "another page":
        user.open(weights)
    saved(user, keys, model)
    assert model.read_bytes() == before
    assert "never written over" in user.workspace.page.exports.line.text()


def test_a_file_is_replaced_only_if_the_user_agrees_under_its_whole_name(user, model, tmp_path):
    user.open(model)
    (path := tmp_path / "table.csv").write_text("old")
    with user.answering(path.with_suffix(""), replace=False) as dialogs:
        user.press("Ctrl+Shift+S")
    assert (path.read_text(), dialogs[-1]) == ("old", "Replace a file")
    assert rows_in(saved(user, "Ctrl+Shift+S", path))[0][0] == "name"


@pytest.mark.parametrize(
    ("keys", "suffix"), [("Ctrl+S", "png"), ("Ctrl+S", "svg"), ("Ctrl+P", "html")]
)
def test_a_picture_or_report_replaces_only_its_like(user, model, weights, tmp_path, keys, suffix):
    page, before = user.open(weights, weights), model.read_bytes()
    path = model.rename(tmp_path / f"out.{suffix}")
    assert saved(user, keys, path).read_bytes() == before
    assert "not replaced" in page.exports.line.text()
    path.unlink()
    first = saved(user, keys, path).stat().st_ino
    assert saved(user, keys, path).stat().st_ino != first


def test_a_failed_save_stays_in_view_until_the_next(user, model, tmp_path):
    page = user.open(model)
    saved(user, "Ctrl+Shift+S", model)
    assert page.exports.isVisible()
    saved(user, "Ctrl+Shift+S", tmp_path / "table.csv")
    assert not page.exports.isVisible()


def test_a_formula_leaves_as_text(user, save, tmp_path):
    page = user.open(save({FORMULA: np.float32([-1.5]), MARKUP: normal(2)}))
    names = column_of(page.rows.table, "name", "text")
    assert set(names) == {FORMULA, MARKUP}
    rows = rows_in(saved(user, "Ctrl+Shift+S", tmp_path / "table.csv"))
    assert {row[0] for row in rows[1:]} == {f"'{FORMULA}", MARKUP}
    user.click_cell(page.rows.table, names.index(FORMULA))
    copied = user.copied().split("\t")
    assert copied[0] == f"'{FORMULA}"
    assert "-1.5" in copied


def test_markup_stays_text_in_labels_and_tooltips(user, save):
    path = save({MARKUP: np.float32([1, np.nan])}, f"{MARKUP}.safetensors", note=MARKUP)
    page = user.open(path, select=MARKUP)
    user.type(page.tensor.slice, MARKUP)
    labels = [each for each in user.window.findChildren(QLabel) if MARKUP in each.text()]
    assert page.heading in labels
    assert {each.textFormat() for each in labels} == {Qt.TextFormat.PlainText}
    indexes = (
        node(page, MARKUP),
        page.rows.table.cells.index(0, 0),
        page.findings.table.cells.index(0, 2),
        page.metadata.table.cells.index(0, 1),
    )
    tips = [index.data(Qt.ItemDataRole.ToolTipRole) for index in indexes]
    tips += [user.workspace.tabs.tabToolTip(0)]
    tips += [w.toolTip() for w in user.window.findChildren(QWidget) if "src=x" in w.toolTip()]
    for tip in tips:
        assert MARKUP in rendered(tip)
