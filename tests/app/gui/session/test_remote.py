import threading

import numpy as np
import pytest
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication, QDialogButtonBox
from safetensors.numpy import save_file

from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.sheets import costs
from tests.app.gui.driving import canvas_of, normal
from tests.servers import Answer

KIB = 1024
TENSORS = {"a": normal(256, 256), "b": normal(256, 256, seed=1), "large": normal(4096, 512)}


@pytest.fixture
def url(web, tmp_path, monkeypatch):
    monkeypatch.setattr(costs, "UNASKED_BYTES", 1024 * KIB)
    save_file(TENSORS, tmp_path / "model.safetensors")
    return f"{web.url}/model.safetensors"


def test_the_tree_takes_the_header_and_a_tensor_only_its_bytes(user, web, url):
    page = user.open(url)
    assert (page.session.sheet.names, web.moved) == (["a", "b", "large"], 16 * KIB)
    page.session.choose(1)
    user.settle()
    assert canvas_of(page).painting.exact
    assert page.session.sheet.figure("max")[1] == TENSORS["b"].max()
    assert web.moved == (16 + 256) * KIB


def test_everything_is_scanned_only_when_asked(user, web, url):
    page = user.open(url)
    assert page.fetching.everything.text() == "Scan everything (8.50 MiB)"
    assert not page.session.sheet.exact.any()
    user.click(page.fetching.everything)
    assert (page.session.state, page.fetching.isVisible()) == ("complete", False)
    assert list(page.session.sheet.figure("min")) == [v.min() for v in TENSORS.values()]


def test_a_large_tensor_is_sampled_until_it_is_asked_for(user, web, url):
    page = user.open(url, select="large")
    assert not canvas_of(page).painting.exact
    assert "takes 8.00 MiB" in user.view("Distribution").message
    assert not user.view("Values").message
    assert web.moved < 1024 * KIB
    user.view("Heat map")
    assert page.fetching.tensor.text() == "Fetch this tensor (8.00 MiB)"
    user.click(page.fetching.tensor)
    assert canvas_of(page).painting.exact and not page.fetching.tensor.isVisible()
    assert list(page.session.sheet.exact) == [False, False, True]
    assert not user.view("Distribution").message


def test_a_slice_is_drawn_if_it_takes_few_bytes(user, url):
    page = user.open(url, select="large")
    for key, is_exact in (("100:200", True), (":, :8", False)):  # A column takes all the gaps.
        user.type(page.tensor.slice, key)
        assert canvas_of(page).painting.exact == is_exact


def test_a_comparison_waits_and_counts_only_the_remote_side(user, web, url, tmp_path):
    page = user.open(tmp_path / "model.safetensors", url)
    assert web.moved == 16 * KIB
    assert page.fetching.everything.text() == "Compare everything (8.50 MiB)"
    user.click(page.fetching.everything)
    assert "identical" in page.summary


def test_a_scan_that_loses_the_server_can_be_resumed(user, web, url):
    page = user.open(url)
    web.hook = lambda asked: Answer(503)
    user.click(page.fetching.everything)
    assert (page.session.state, "503" in page.trouble) == ("stopped", True)
    web.hook = lambda asked: None
    user.click(page.remedy)
    assert page.session.state == "complete"


def test_the_window_answers_and_cancels_while_the_server_is_silent(user, web, url):
    over = threading.Event()
    web.hook = lambda asked: over.wait(20) and None
    page = user.workspace.open([url])
    user.until(lambda: web.asked)
    user.press("Ctrl+.")
    assert (page.trouble, web.sent) == ("Opening was cancelled.", [])
    over.set()


def test_a_typed_url_opens_and_is_remembered_without_its_secrets(user, url, settings_file):
    def answer():
        dialog = QApplication.activeModalWidget()
        dialog.field.setText(url.replace("://", "://ann:SECRET@") + "?sig=SECRET ")
        dialog.buttons.button(QDialogButtonBox.StandardButton.Open).click()

    QTimer.singleShot(0, answer)
    user.window.menus.actions["Open URL…"].trigger()
    user.settle()
    assert user.workspace.settings.recent == [url]
    assert "SECRET" not in user.window.windowTitle() + user.workspace.page.heading.toolTip()
    user.window.close()
    assert "model.safetensors" in settings_file.read_text()
    assert "SECRET" not in settings_file.read_text()


def test_a_run_in_a_bucket_is_read_only_when_asked(user, bucket, tmp_path):
    for step in (10, 20, 30):
        save_file({"w": np.full(256, step, np.float32)}, tmp_path / f"step_{step}.safetensors")
    bucket.upload(tmp_path)
    page = user.open(bucket.url)
    assert isinstance(page, RunPage)
    assert all(step.pending for step in page.session.cursor.timeline.steps)
    assert page.fetching.everything.text() == "Scan everything (3.00 KiB)"
    user.click(page.fetching.everything)
    assert page.session.state == "complete"
    assert not any(step.pending or step.problem for step in page.session.cursor.timeline.steps)


@pytest.mark.parametrize("sides", [1, 2])
def test_what_an_earlier_scan_measured_is_shown_unasked(user, web, url, cache, tmp_path, sides):
    save_file({n: v * 2 + 1 for n, v in TENSORS.items()}, tmp_path / "tuned.safetensors")
    sources = [url, f"{web.url}/tuned.safetensors"][:sides]
    first = user.open(*sources)
    assert first.session.state == "waiting"
    user.press("Ctrl+Shift+F")
    before = web.moved
    page = user.open(*sources)
    assert page.session.state == "complete" and web.moved - before < sides * 17 * KIB
    np.testing.assert_array_equal(page.session.sheet.figures, first.session.sheet.figures)
    page.session.choose(page.session.sheet.row_of["large"])
    user.settle()
    assert page.fetching.tensor.isVisible() and not canvas_of(page).painting.exact
    user.window.menus.actions["Fetch this tensor"].trigger()
    user.until(lambda: canvas_of(page).painting and canvas_of(page).painting.exact)
