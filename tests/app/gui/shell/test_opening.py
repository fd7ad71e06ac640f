import os
import shutil

import numpy as np
import pytest
from PySide6.QtCore import Qt

from tensorloupe.storage.source import Source
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.pages.run import RunPage
from tests.app.gui.driving import canvas_of, chosen, column_of, facts_of, normal


def test_a_new_window_says_what_to_do(user):
    assert user.workspace.welcome.isVisible()
    assert not user.window.menus.actions["Reload"].isEnabled()


def test_a_file_opens_by_dialog(user, model, weights):
    with user.answering(model):
        user.press("Ctrl+O")
    assert set(column_of(user.workspace.page.rows.table, "name")) == set(weights)
    values = sum(array.size for array in weights.values())
    assert f"{len(weights)} tensors · {values:,} values" in user.workspace.status.summary.text()
    assert model.name in user.window.windowTitle()


def test_a_folder_opens_by_dialog(user, save, weights):
    with user.answering(save(weights, "base/model.safetensors").parent):
        user.press("Ctrl+Shift+O")
    assert set(user.workspace.page.session.sheet.names) == set(weights)


@pytest.mark.parametrize("keys", ["Ctrl+O", "Ctrl+Shift+O"])
def test_a_cancelled_dialog_opens_nothing(user, keys):
    with user.answering() as dialogs:
        user.press(keys)
    assert dialogs
    assert not user.workspace.pages


@pytest.mark.parametrize(("count", "sides"), [(1, [1]), (2, [2]), (3, [3])])
def test_dropped_files_open_together(user, save, weights, count, sides):
    event = user.drop(*(save(weights, f"é #{n}.safetensors") for n in "abc"[:count]))
    assert [len(page.snapshots) for page in user.workspace.pages] == sides
    assert event.dropAction() == Qt.DropAction.CopyAction


def test_a_folder_that_turns_out_a_run_keeps_its_place_behind_a_later_tab(user, save, model):
    steps = [save({"w": normal(4, 4, seed=n)}, f"run/step-{n}.safetensors") for n in (1, 2)]
    user.workspace.open([steps[0].parent])
    later = user.open(model)
    assert [type(page) for page in user.workspace.pages] == [RunPage, Page]
    assert user.workspace.front is later


def test_an_argument_can_select_a_tensor(user, model, weights):
    page = user.open(str(model), select="h.3.mlp.weight")
    assert page.heading.text() == "h.3.mlp.weight"
    drawn = canvas_of(page).painting.panes[0].picture.pixels
    np.testing.assert_array_equal(drawn, weights["h.3.mlp.weight"])


def test_the_only_tensor_of_a_file_is_selected(user, tmp_path):
    np.save(path := tmp_path / "one.npy", values := np.arange(12.0).reshape(3, 4))
    page = user.open(path)
    np.testing.assert_array_equal(canvas_of(page).painting.panes[0].picture.pixels, values)
    user.press("Escape")
    assert page.overview.isVisible()
    assert user.open(path, path).overview.isVisible()


def test_selecting_a_missing_name_says_so_and_shows_the_model(user, model):
    page = user.open(model, select="wte.wieght")
    assert page.notice.isVisible()
    assert "wte.wieght" in page.notice.text()
    assert page.overview.isVisible()
    user.click_cell(page.rows.table, 0)
    assert not page.notice.isVisible()


def test_a_recent_source_opens_from_the_welcome_page_and_the_menu(user, model):
    user.open(model)
    user.press("Ctrl+W")
    recent = user.workspace.welcome.recent.table
    user.click_item(recent, recent.model().index(0, 0))
    user.submenu("Open recent")[model.name].trigger()
    user.settle()
    assert [page.session.sources for page in user.workspace.pages] == [(Source.of(model),)] * 2


BAD_FILES = {
    "missing": (None, "exist"),
    "empty": (b"", "empty"),
    "pointer": (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n",
        "LFS",
    ),
    "page": (b"<!DOCTYPE html><html><body>Not found</body></html>", "HTML"),
}


@pytest.mark.parametrize(("content", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_bad_input_is_named_and_the_rest_stays_usable(user, model, tmp_path, content, cause):
    good, path = user.open(model), tmp_path / "bad.safetensors"
    if content is not None:
        path.write_bytes(content)
    user.drop(path)
    message = user.workspace.page.cover.message
    assert path.name in message
    assert cause in message.rpartition(path.name)[2]
    assert user.workspace.settings.recent == [str(model)]
    user.press("Ctrl+W")
    user.click_cell(good.rows.table, 0)
    assert canvas_of(good).painting.exact


def test_a_mended_file_can_be_tried_again(user, save, weights, tmp_path):
    page = user.open(tmp_path / "a.safetensors")
    save(weights)
    user.click(page.remedy)
    assert page.session.state == "complete"
    assert not page.notice.isVisible()


def test_a_cut_off_download_is_named(user, model):
    os.truncate(model, model.stat().st_size - 100)
    page = user.open(model)
    assert page.notice.isVisible()
    assert model.name in page.trouble


@pytest.mark.parametrize("change", ["cut", "replaced", "copied over", "deleted"])
def test_a_changed_file_offers_a_reload_that_leaves_no_old_figure(user, save, change):
    old, new = normal(30, 20), normal(31, 20, seed=1)
    path = save({"v": old, "w": old})
    page = user.open(path, select="w")
    if change == "cut":
        os.truncate(path, 200)
    elif change == "replaced":
        save({"v": new, "w": new}, "new.safetensors").replace(path)
    elif change == "copied over":
        shutil.copystat(path, other := save({"v": old, "w": old * np.nan}, "new.safetensors"))
        shutil.copy2(other, path)
    else:
        path.unlink()
    user.until(page.notice.isVisible)
    assert path.name in page.notice.text()
    assert page.remedy.text() == "Reload"
    for title in ("Values", "Distribution", "Heat map"):
        user.view(title)

    save({"v": new, "w": new})
    user.click(page.remedy)
    assert not page.notice.isVisible()
    assert chosen(page) == "w"
    assert float(facts_of(page)["max"].full) == new.max()
    assert [float(each) for each in column_of(page.rows.table, "max")] == [new.max()] * 2
    np.testing.assert_array_equal(canvas_of(page).painting.panes[0].picture.pixels, new)


def test_values_of_a_rewritten_file_are_never_drawn_beside_old_figures(user, save):
    path = save({"v": normal(30, 20), "w": normal(30, 20)})
    page = user.open(path)
    path.write_bytes(save({"v": normal(40, 20), "w": normal(40, 20)}, "new").read_bytes())
    user.click_cell(page.rows.table, 1)
    assert page.session.state == "stale"
    assert canvas_of(page).painting is None
