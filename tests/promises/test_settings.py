"""Settings that a release saved, with every key that it had."""

import shutil

from PySide6.QtWidgets import QSplitter, QWidget

from tensorloupe_app.gui.settings import Settings
from tests.promises.pinning import STORED


def test_settings_of_format_1_are_read_whole_and_outlive_a_change(qtbot, tmp_path):
    path = shutil.copy(STORED / "settings-1.ini", tmp_path)
    Settings(path).remember("new.gguf")
    settings = Settings(path)
    assert (settings.scheme, settings.scheduler) == ("dark", "tcp://127.0.0.1:8786")
    assert settings.recent == [
        "new.gguf",
        "/models/b, tuned::model",
        "C:\\模型\\last.pt",
        "hf://openai-community/gpt2",
    ]
    assert settings.thresholds.ignored == {"zero", "duplicate"}
    assert settings.thresholds.changed == {
        "extreme": 2e4,
        "extreme_std": 300,
        "spike": 50,
        "vanishing": 1e-9,
        "dead_rows": 0.25,
        "out_of_line": 8,
        "vanishing_gradient": 1e-12,
        "exploding_gradient": 1e3,
    }
    splitter = QSplitter()
    qtbot.addWidget(splitter)
    for _ in range(2):
        splitter.addWidget(QWidget())
    splitter.resize(1440, 100)
    assert splitter.restoreState(settings.layout("across"))
    assert splitter.sizes() == [500, 939]
