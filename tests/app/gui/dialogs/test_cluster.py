import numpy as np
import pytest
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from tensorloupe.engine.cluster import link
from tensorloupe_app.gui.dialogs.cluster import ClusterDialog
from tensorloupe_app.gui.settings import Settings
from tests.app.gui.driving import column_of, facts_of, normal
from tests.clusters import Dask, dead_address, measured_here


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    started = Dask(tmp_path_factory.mktemp("dask"))
    yield started
    started.close()


def set_cluster(user, address):
    def answer():
        dialog = QApplication.activeModalWidget()
        dialog.field.setText(address)
        dialog.buttons.accepted.emit()

    QTimer.singleShot(0, answer)
    user.window.menus.actions["Cluster…"].trigger()


def table_of(page):
    table = page.rows.table
    return [column_of(table, heading.title) for heading in table.cells.headings if heading.title]


def test_scans_and_comparisons_give_the_same_tables_on_the_cluster(start, dask, save, weights):
    tuned = {name: values * np.float32(1.01) for name, values in weights.items()}
    a, b = save(weights), save(tuned, "b.safetensors")
    user = start()
    expected = [table_of(user.open(*sources)) for sources in ([a], [a, b])]
    set_cluster(user, f" {dask.address} ")
    user.window.close()

    user = start()
    for sources, table in zip(([a], [a, b]), expected, strict=True):
        with measured_here() as pieces:
            page = user.open(*sources)
        assert (page.session.state, table_of(page), pieces) == ("complete", table, [])


def test_the_steps_of_a_run_are_measured_on_the_cluster(user, dask, save, tmp_path):
    for step in range(3):
        save({"w": normal(8, 8, seed=step)}, f"run/step-{step}.safetensors")
    set_cluster(user, dask.address)
    with measured_here() as pieces:
        user.workspace.opener.open_run([str(tmp_path / "run")])
        user.settle()
    session = user.workspace.page.session
    assert (session.state, pieces) == ("complete", [])
    norms = [np.linalg.norm(normal(8, 8, seed=step).astype(float)) for step in range(3)]
    assert session.cursor.timeline.history.figures["l2_norm"][0] == pytest.approx(norms)


def test_what_is_in_view_needs_no_cluster_and_the_scan_resumes_here(
    user, model, weights, settings_file, monkeypatch
):
    monkeypatch.setattr(link, "CONNECT_SECONDS", 0.2)
    name = next(iter(weights))
    with dead_address() as address:
        set_cluster(user, address)
        page = user.open(model, select=name)
    session = page.session
    assert session.state == "stopped"
    assert f"No Dask scheduler answers at {address}" in session.trouble
    assert session.sheet.exact[session.row] and facts_of(page)

    set_cluster(user, "")
    user.click(page.remedy)
    assert (session.state, Settings(settings_file).scheduler) == ("complete", "")


def test_tensors_in_memory_need_no_cluster(user):
    with dead_address() as address:
        set_cluster(user, address)
        assert user.look_at(normal(9, 9)).session.state == "complete"


def test_the_dialog_tries_an_address(user, dask):
    dialog = ClusterDialog(user.window, user.workspace.worker, dask.address)
    dialog.trial.click()
    user.settle()
    assert dialog.outcome.text() == "Ready: 2 workers with 2 threads."
    dialog.field.setText("<b>")
    dialog.trial.click()
    user.settle()
    assert (dialog.outcome.text(), dialog.fault.text()[:12]) == ("", "'<b>' is not")
    dialog.deleteLater()
