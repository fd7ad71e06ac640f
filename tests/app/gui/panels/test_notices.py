import numpy as np
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication, QLineEdit, QMessageBox
from safetensors.numpy import load_file

from tensorloupe_app.gui.dialogs.export import ExportDialog
from tests.app.gui.driving import facts_of, normal


def export(user, path, *, wait=True, **answers):
    def answer():
        dialog = QApplication.activeModalWidget()
        if isinstance(dialog, QMessageBox):
            dialog.button(QMessageBox.StandardButton.Yes).click()
        elif isinstance(dialog, ExportDialog):
            for name, value in {"format": path.suffix, **answers}.items():
                box = getattr(dialog, name)
                box.setCurrentIndex(value if isinstance(value, int) else box.findText(value))
            dialog.accept()
        elif dialog:
            dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
            dialog.accept()

    timer = QTimer(interval=5)
    timer.timeout.connect(answer)
    timer.start()
    try:
        user.press("Ctrl+Shift+E", wait=wait)
    finally:
        timer.stop()
    return path


def test_the_slice_in_view_exports_with_a_cast(user, tmp_path):
    values = normal(30, 20)
    page = user.look_at(values)
    user.type(page.tensor.slice, "2:9, ::-1")
    got = np.load(export(user, tmp_path / "part.npy", cast="float16"))
    np.testing.assert_array_equal(got, values[2:9, ::-1].astype(np.float16), strict=True)
    assert "Wrote 1 tensor" in user.workspace.status.message.text()


def test_an_export_replaces_a_file_that_the_user_gives_up(user, tmp_path):
    user.look_at(values := normal(3, 2))
    np.save(tmp_path / "old.npy", np.ones(1))
    np.testing.assert_array_equal(np.load(export(user, tmp_path / "old.npy")), values)


def test_the_tensors_in_view_export_from_the_chosen_side(user, save, tmp_path):
    a, b = ({"keep": normal(3, seed=seed), "drop": normal(2)} for seed in (1, 2))
    page = user.open(save(a), save(b, "b.safetensors"))
    user.type(page.layers.filter, "keep", enter=False)
    got = load_file(export(user, tmp_path / "out.safetensors", side=1))
    np.testing.assert_equal(got, {"keep": b["keep"]})


def test_a_refusal_stays_in_view(user, model):
    before = model.read_bytes()
    page = user.open(model)
    export(user, model)
    assert page.exports.isVisible() and "never written over" in page.exports.line.text()
    assert model.read_bytes() == before


def test_a_cancelled_export_leaves_no_file(user, tmp_path):
    page = user.look_at(normal(2000, 2000))
    folder = tmp_path / "out"
    folder.mkdir()
    export(user, folder / "w.csv", wait=False)
    user.until(lambda: any(folder.iterdir()))
    user.press("Ctrl+.")
    assert "cancelled" in user.workspace.status.message.text()
    assert not any(folder.iterdir()) and not page.exports.isVisible()


def test_another_version_opens_from_the_notice(user, save, tmp_path):
    save({"w": np.ones(2, np.float32)}, "net/model.safetensors")
    save({"w": np.ones(2, np.float16)}, "net/model.fp16.safetensors")
    page = user.open(tmp_path / "net")
    assert page.versions.isVisible() and "Opened model.safetensors" in page.versions.line.text()
    (action,) = page.versions.menu.actions()
    action.trigger()
    user.settle()
    opened = [page.session.sheet.arrays[0].dtype for page in user.workspace.pages]
    assert opened == [np.float32, np.float16]


def test_packed_codes_are_called_so(user, save):
    tensors = {"q.qweight": np.ones((2, 8), np.int32), "q.scales": np.ones((1, 8), np.float16)}
    page = user.open(save(tensors), select="q.qweight")
    assert "packed (GPTQ)" in page.caption.text()
    assert "packed codes" in str(facts_of(page))
