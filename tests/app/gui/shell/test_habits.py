"""Settings, menus, shortcuts and accessible names."""

from collections import Counter

import pytest
from PySide6.QtCore import QPoint, QSize, Qt
from PySide6.QtWidgets import (
    QAbstractItemView,
    QComboBox,
    QFileDialog,
    QLineEdit,
    QSlider,
    QTabWidget,
    QWidget,
)

from tensorloupe_app.gui.kit.paint import elided
from tensorloupe_app.gui.kit.theme import DARK, LIGHT, theme_of
from tensorloupe_app.gui.shell.exporter import is_table
from tensorloupe_app.gui.shell.menus import MENUS, Item
from tensorloupe_app.gui.shell.pictures import is_plot
from tests.app.gui.driving import canvas_of, has_colour, layered, normal, pixels_of

# As the first release wrote it. Later ones must go on reading it.
FORMAT_1 = r"""[General]
format=1
recent=/models/a.safetensors, "/models/b, tuned::model"
theme=dark

[layout]
across=@ByteArray(\0\0\0\xff\0\0\0\x1\0\0\0\x2\0\0\x1\xf4\0\0\x3\xab\0\0\0\0\x1\x1\0\0\0\x1\0)
"""
ITEMS = [
    item.text.replace("&", "") for items in MENUS.values() for item in items if type(item) is Item
]
OF_RUNS = ("run", "checkpoints", "series", "process", "following")
RUN_ITEMS = [
    i.text.replace("&", "") for items in MENUS.values() for i in items if i and i.needs in OF_RUNS
]


def test_layout_theme_and_recent_sources_persist(start, model):
    user = start()
    user.window.resize(780, 700)
    page = user.open(model)
    before, handle = page.layers.width(), page.cover.content.handle(1)
    user.drag(handle, handle.rect().center(), handle.rect().center() - QPoint(40, 0))
    width, size = page.layers.width(), user.window.size()
    assert width != before
    user.submenu("Theme")["Dark"].trigger()
    user.press("Ctrl+Q", wait=False)
    assert not user.window.isVisible()

    user = start()
    assert user.window.size().height() == size.height()
    assert theme_of(user.window) is DARK
    assert model.name in user.submenu("Open recent")
    user.window.resize(size)
    assert user.open(model).layers.width() == width


def test_the_first_format_of_settings_is_still_read(start, settings_file, weights):
    settings_file.parent.mkdir()
    settings_file.write_text(FORMAT_1)
    user = start()
    assert user.workspace.settings.recent == ["/models/a.safetensors", "/models/b, tuned::model"]
    assert theme_of(user.window) is DARK
    assert user.open(weights).layers.width() == 500


def test_damaged_settings_give_the_defaults(start, settings_file, model):
    settings_file.parent.mkdir()
    settings_file.write_bytes(b"theme=plaid\n[layout]\nacross=3\nwindow=@ByteArray(\xff\n\0[")
    user = start()
    assert user.workspace.settings.scheme == "system"
    assert user.open(model).session.state == "complete"


def test_the_recent_list_can_be_cleared(user, model):
    user.open(model)
    user.submenu("Open recent")["Clear the list"].trigger()
    assert list(user.submenu("Open recent")) == ["Clear the list"]


def test_a_new_theme_repaints_the_heat_map_at_its_zoom(user):
    values = normal(200, 200)
    values[100, 100] = float("nan")
    canvas = canvas_of(user.look_at(values))
    user.go_to("NaN")
    frame = canvas.painting.frame
    for name, theme in (("Dark", DARK), ("Light", LIGHT)):
        user.submenu("Theme")[name].trigger()
        user.settle()
        assert canvas.painting.frame == frame
        assert has_colour(pixels_of(canvas), theme.nan).any()


def test_the_window_fits_a_small_screen(user):
    page = user.look_at(normal(40, 41, 42, 2), normal(40, 41, 42, 2, seed=1))
    for view in page.tensor.views:
        user.view(view.TITLE)
    assert user.window.minimumSizeHint().expandedTo(QSize(1280, 680)) == QSize(1280, 680)


@pytest.mark.parametrize("state", ["nothing", "failed", "model", "tensor", "pair"])
def test_every_enabled_action_runs(user, tmp_path, state):
    sources = {
        "failed": [tmp_path / "missing"],
        "pair": [layered(2), layered(3)],
    }.get(state, [layered(2)])
    select = "wte.weight" if state in ("tensor", "pair") else None
    ran = []
    for name in sorted(ITEMS, key=["Close", "Quit"].__contains__):
        if user.workspace.pages and user.workspace.is_at_start:
            user.workspace.toggle_start()
        if state != "nothing" and not user.workspace.pages:
            user.open(*sources)
        if user.workspace.pages and (sheet := user.workspace.page.session.sheet):
            user.workspace.page.session.choose(sheet.row_of.get(select))
        if (action := user.window.menus.actions[name]).isEnabled():
            with user.answering():
                action.trigger()
            ran.append(name)
    assert not user.window.isVisible()
    tested_apart = {"Tokens that moved most", "Fetch everything", "Fetch this tensor", *RUN_ITEMS}
    tested_apart |= {"Stored codes", "Forward", "Run both on a prompt…"}
    tested_apart |= {"Importance matrix…", "Open these as a history", "Open these as a survey"}
    ran = [name for name in ran if "held" not in name and "Hold" not in name]
    tested_apart |= {"Hold this tensor", "With the held tensor"}
    assert (set(ran) == set(ITEMS) - tested_apart) == (state == "pair")
    assert tested_apart.isdisjoint(ran) and {"Quit", "About tensorloupe"} <= set(ran)


def test_the_table_sorts_from_the_menu_by_every_column(user):
    page = user.open(layered(2), layered(3))
    for at, action in enumerate(list(user.submenu("Sort by").values())):
        action.trigger()
        user.settle()
        assert page.rows.table.cells.sorted_by[0] == at
        assert sorted(page.rows.rows) == list(range(10))


def test_shortcuts_and_mnemonics_are_unique(user):
    actions = user.window.menus.actions.values()
    keys = Counter(key.toString() for action in actions for key in action.shortcuts())
    del keys[""]
    keys.update(
        (title, item.text.partition("&")[2][:1].lower())
        for title, items in MENUS.items()
        for item in items
        if item and "&" in item.text
    )
    assert [key for key, count in keys.items() if count > 1] == []


def test_interactive_widgets_have_accessible_names(user):
    page = user.look_at(normal(40, 41, 42), normal(40, 41, 42, seed=1))
    for view in page.tensor.views:
        user.view(view.TITLE)
    kinds = QAbstractItemView | QComboBox | QLineEdit | QSlider | QTabWidget
    ours = [
        widget
        for widget in user.window.findChildren(QWidget)
        if (isinstance(widget, kinds) or is_plot(widget) or is_table(widget))
        and widget.window() is user.window
        and not widget.inherits("QHeaderView")
    ]
    assert len(ours) > 20
    assert [widget for widget in ours if not widget.accessibleName()] == []
    assert not user.window.windowIcon().pixmap(32).isNull()


def test_the_window_fits_a_small_screen_and_a_tab_closes_by_its_cross(user, weights):
    window = user.window
    first, second = user.open(weights), user.open(weights)
    bar = window.workspace.tabs.tabBar()
    user.click(bar.tabButton(window.workspace.tabs.indexOf(first), bar.ButtonPosition.RightSide))
    assert window.workspace.pages == [second]
    window.resize(1280, window.screen().availableSize().height() + 100)
    window.fit_screen()
    assert window.height() < window.screen().availableSize().height()


def test_giving_a_table_or_the_tree_the_keyboard_chooses_nothing(user, weights):
    page = user.open(weights)
    user.press("Ctrl+F", "Ctrl+L", "Ctrl+T")
    assert page.rows.table.hasFocus()
    assert (page.session.row, page.session.scope) == (None, None)
    user.press("Down")
    assert page.session.row == 0


@pytest.mark.parametrize(
    ("name", "beginning"),
    [
        ("decoder.block.11.layer.0.SelfAttention.k.weight", "decoder.block.11…"),
        ("model.diffusion_model.input_blocks.4.1.transformer_blocks.0.attn1.k.weight", "…"),
        ("first_stage_model.encoder.middle.attention.k.weight", "…"),
    ],
)
def test_a_long_name_keeps_its_block_and_its_end(user, name, beginning):
    metrics = user.window.fontMetrics()
    width = metrics.horizontalAdvance("decoder.block.11.…SelfAttention.k.weight")
    shown = elided(metrics, name, Qt.TextElideMode.ElideLeft, width)
    assert shown.startswith(beginning)
    assert shown.endswith("k.weight")
    assert ("blocks.4" in shown) == ("blocks.4" in name)
    assert metrics.horizontalAdvance(shown) <= width + 1


def test_the_file_dialogs_arrows_show_in_the_dark(user):
    user.workspace.set_scheme("dark")
    dialog = QFileDialog(user.window)
    dialog.show()
    assert pixels_of(dialog.findChild(QWidget, "toParentButton"))[..., :3].max() > 140
    dialog.reject()
