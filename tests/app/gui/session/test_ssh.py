"""The window on sources that the real ssh reaches."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PySide6.QtCore import Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QDialogButtonBox

from tensorloupe.storage.ssh import connection
from tensorloupe.storage.ssh.address import Host
from tensorloupe_app.gui.dialogs.far import FarDialog
from tensorloupe_app.gui.dialogs.question import QuestionDialog
from tensorloupe_app.gui.panels.tensor.facts import FactTable
from tests.app.gui.driving import canvas_of, column_of, facts_of, normal
from tests.app.gui.pages.test_traces import pair  # noqa: F401
from tests.sshd import far_processes

Button = QDialogButtonBox.StandardButton
BIG = normal(2000, 1500)
PHRASE = "a sécret phrase"


def there(path):
    return f"ssh://far{path}"


def moved():
    return connection.connection_to(Host("far")).moved


@pytest.fixture
def user(start, far):
    (user := start()).workspace.attend_to_ssh()
    return user


@pytest.fixture
def config(far):
    """Puts lines before ssh's config. The first value of an option holds."""
    before = (far / "config").read_text()
    yield lambda *lines: (far / "config").write_text("\n".join([*lines, before]))
    (far / "config").write_text(before)


@pytest.fixture
def models(save):
    tensors = ({"wte.weight": BIG * (1 + at / 100), "b": normal(9, 9, seed=at)} for at in range(3))
    return [save(next(tensors), f"{name}.safetensors") for name in ("base", "chat", "code")]


def cut(far):
    for process in far_processes(far):
        os.kill(process, signal.SIGKILL)


def asked(user):
    user.until(lambda: isinstance(QApplication.activeModalWidget(), QuestionDialog))
    return QApplication.activeModalWidget()


def test_sources_on_one_host_are_measured_there_unasked(user, models):
    before = moved()
    page = user.open(*map(there, models[:2]))
    assert (page.session.state, page.fetching.isVisible()) == ("complete", False)
    survey = user.open(*map(there, models))
    assert moved() - before < BIG.nbytes / 10
    here = user.open(*models)
    assert column_of(survey.models, "distance") == column_of(here.models, "distance")
    assert page.session.sheet.sentence == user.open(*models[:2]).session.sheet.sentence


def test_every_view_of_a_pair_and_of_two_traces_is_as_it_is_here(user, save, pair):  # noqa: F811
    paths = [save({"w": normal(90, 70, seed=at)}, f"{at}.safetensors") for at in range(2)]
    seen = []
    for named in (there, str):
        page = user.open(*map(named, paths), select="w")
        assert [user.view(view.TITLE).message for view in page.tensor.views] == [""] * 6
        tables = page.tensor.findChildren(FactTable)
        traces = user.open(*map(named, pair), select="pass0/head/output")
        assert (page.trouble, traces.trouble, traces.tensor.view.message) == ("", "", "")
        told = [[fact.value and fact.value.text for fact in table.facts] for table in tables]
        seen.append((told, traces.session.sheet.sentence))
    assert seen[0] == seen[1] and any(seen[0][0])


def test_values_that_must_travel_are_asked_for_first(user, models):
    before = moved()
    page = user.open(models[0], there(models[1]))
    assert page.fetching.everything.text() == "Compare everything (11.4 MiB)"
    survey = user.open(*models[:2], there(models[2]))
    assert (survey.sheet, survey.remedy.text()) == (None, "Survey everything (11.4 MiB)")
    assert moved() - before < BIG.nbytes / 10
    user.click(survey.remedy)
    assert survey.sheet.survey.distances[0, 2] == pytest.approx(0.02, abs=0.01)
    assert moved() - before > BIG.nbytes / 2


def test_a_page_outlasts_a_lost_connection(user, far, config, models):
    page, notice = user.open(there(models[0]), select="b"), user.workspace.reconnector
    figures = column_of(page.rows.table, "mean")
    config("ProxyCommand false")
    cut(far)
    page.session.choose(page.session.sheet.row_of["wte.weight"])
    user.until(lambda: notice.isVisible() and "Reach" in str(user.ended))
    assert "far was lost" in notice.line.text()
    assert (page.trouble, page.tensor.view.message, page.session.state) == ("", "", "complete")
    assert column_of(page.rows.table, "mean") == figures

    local = user.workspace.open([{"w": BIG}])  # Other work goes on meanwhile.
    user.until(lambda: local.session.state == "complete")
    user.workspace.close_page(1)
    config()
    user.click(notice.now)
    assert not notice.isVisible()
    assert canvas_of(page).painting.panes[0].picture.pixels.max() == BIG.max()
    assert np.float32(facts_of(page)["max"].full) == BIG.max()


def test_a_run_goes_on_when_the_connection_is_back(user, far, config, save, tmp_path):
    for step in (1, 2):
        save({"w": normal(9, 9) * step}, f"run/step_{step}.safetensors")
    page, notice = user.open(there(tmp_path / "run")), user.workspace.reconnector
    config("ProxyCommand false")
    cut(far)
    save({"w": normal(9, 9) * 3}, "run/step_3.safetensors")
    page.session.check_files()
    user.until(notice.isVisible)
    assert not page.trouble
    config()
    user.until(lambda: len(page.session.cursor.timeline.steps) == 3)
    user.settle()
    assert not any(step.problem or step.pending for step in page.session.cursor.timeline.steps)
    assert (notice.isVisible(), page.trouble) == (False, "")


@pytest.mark.parametrize("lost_at", ["generation_config.json", "step_2"])
def test_a_loss_while_a_folder_is_searched_changes_no_answer(user, save, monkeypatch, lost_at):
    folders = [save({"w": normal(9, 9)}, f"step_{n}/model.safetensors").parent for n in (1, 2)]
    for end, folder in enumerate(folders):
        (folder / "generation_config.json").write_text(f'{{"eos_token_id": {end}}}')
    ask, losses = connection.Connection.ask, []

    def losing_once(link, verb, *arguments, check):
        if not losses and str(arguments[0]).endswith(lost_at):
            losses.append(link.close())
        return ask(link, verb, *arguments, check=check)

    monkeypatch.setattr(connection.Connection, "ask", losing_once)
    sources = [folders[0].parent] if lost_at == "step_2" else folders
    far, here = user.open(*map(there, sources)), user.open(*sources)
    assert (losses, type(far), far.trouble) == ([None], type(here), "")
    assert far.session.sheet.sentence == here.session.sheet.sentence


def test_a_key_and_a_passphrase_are_asked_about_in_dialogs(user, far, config, models, tmp_path):
    key = tmp_path / "locked"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", PHRASE, "-f", key], check=True)
    known, allowed = tmp_path / "known", (far / "user.pub").read_text()
    config(f"IdentityFile {key}", f"UserKnownHostsFile {known}", "StrictHostKeyChecking ask")
    connection.close_all()
    try:
        (far / "user.pub").write_text(key.with_suffix(".pub").read_text())
        page = user.workspace.open([there(models[0])])
        asked(user).buttons.button(Button.No).click()
        user.settle()
        assert "Host key verification failed" in page.trouble and not known.exists()

        user.click(page.remedy, wait=False)
        dialog = asked(user)
        assert "SHA256:" in dialog.words.text()
        dialog.buttons.button(Button.Yes).click()
        dialog = asked(user)
        assert "passphrase" in dialog.words.text()
        dialog.field.setText(PHRASE)
        QTest.keyClick(dialog.field, Qt.Key.Key_Return)
        user.settle()
        assert (page.session.state, known.exists()) == ("complete", True)

        # A login that is cancelled is not tried again.
        cut(far)
        page.session.choose(page.session.sheet.row_of["wte.weight"])
        asked(user).reject()
        user.settle()
        assert "Permission denied" in page.tensor.view.message and page.session.state == "complete"
        refused = connection.connection_to(Host("far"))
        user.open(there(models[1]))
        assert refused.failure and connection.connection_to(Host("far")) is refused

        user.click(user.workspace.page.remedy, wait=False)  # Until the user acts.
        asked(user).reject()
        user.settle()
    finally:
        (far / "user.pub").write_text(allowed)
    folder = Path(connection.prompting["SSH_ASKPASS"]).parent
    assert folder.stat().st_mode & 0o077 == 0
    user.window.close()
    assert not (folder.exists() or connection.prompting)


def test_the_picker_walks_the_far_folders_and_starts_where_it_was(user, models, tmp_path):
    def picking(steps):
        def step():
            dialog = QApplication.activeModalWidget()
            if isinstance(dialog, FarDialog) and not dialog.cover.message.endswith("…"):
                try:
                    assert dialog.listed, dialog.cover.message
                    steps.pop(0)(dialog)
                except BaseException:
                    dialog.reject()
                    raise

        timer = QTimer(interval=5)
        timer.timeout.connect(step)
        timer.start()
        return timer

    def choose(dialog):
        assert column_of(dialog.table, "name")[-3:] == [each.name for each in models]
        for back, held in ((1, "NoModifier"), (3, "ControlModifier")):
            cell = dialog.table.visualRect(
                dialog.table.cells.index(dialog.table.cells.count - back, 0)
            )
            click = Qt.MouseButton.LeftButton, Qt.KeyboardModifier[held], cell.center()
            QTest.mouseClick(dialog.table.viewport(), *click)
        dialog.go.click()

    def go(dialog):
        dialog.address.setText(f"far:{tmp_path}/inner")
        QTest.keyClick(dialog.address, Qt.Key.Key_Return)

    (tmp_path / "inner").mkdir()
    timer = picking([go, lambda dialog: dialog.up.click(), choose])
    user.type(user.workspace.welcome.address, "ssh://far")
    timer.stop()
    assert list(map(str, user.workspace.page.sources)) == [there(models[2]), there(models[0])]
    assert user.workspace.settings.works[0].sources == [there(models[2]), there(models[0])]

    seen = []
    timer = picking([lambda dialog: (seen.append(dialog.listed.url), dialog.reject())])
    user.window.menus.actions["Open over ssh…"].trigger()
    timer.stop()
    assert seen == [there(tmp_path)]
