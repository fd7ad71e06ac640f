"""The desktop's own programs say what an install did: gio, and desktop-file-validate."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from tensorloupe_app import desktop

TOOLS = ("gio", "desktop-file-validate", "update-desktop-database", "update-mime-database")
FIXTURES = Path(__file__).parents[2] / "fixtures"

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not all(map(shutil.which, TOOLS)), reason=f"needs {TOOLS}"
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (home := tmp_path / "my data").mkdir()
    monkeypatch.setenv("XDG_DATA_HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", "disabled:")
    monkeypatch.setenv("PKGSYSTEM_ENABLE_FSYNC", "0")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    return home


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


def opens_with_us(path):
    kind = ask("gio", "info", "--attributes=standard::content-type", path).split()[-1]
    return ask("gio", "mime", kind).splitlines()[0].endswith(": tensorloupe.desktop")


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_checkpoints_are_claimed_and_their_namesakes_are_not(cli, tmp_path):
    (ours := tmp_path / "ours").mkdir()
    (theirs := tmp_path / "theirs").mkdir()
    for name in ("a.pt", "a.pth", "last.ckpt", "pytorch_model.bin"):
        torch.save({"w": torch.ones(2)}, ours / name)
    torch.save({"w": torch.ones(2)}, ours / "old.pt", _use_new_zipfile_serialization=False)
    save_file({"w": np.ones(2)}, ours / "model.safetensors")
    np.savez(ours / "a.npz", w=np.ones(2))
    (ours / "model.safetensors.index.json").write_text('{"weight_map": {}}')
    shutil.copy(FIXTURES / "gguf/tiny-00001-of-00003.gguf", ours / "sha256-0123")
    for name in ("model.weights.h5", "model.keras", "tract.nnef.tar", "tract.nnef.tgz"):
        shutil.copy(next(FIXTURES.glob(f"*/{name}")), ours)
    for name in ("a.tflite", "a.pte", "a.mlmodel", "saved_model.pb", "ckpt-1.index"):
        (ours / name).write_bytes(bytes(range(256)))
    (ours / "openvino_model.xml").write_text('<?xml version="1.0"?>\n<net name="m"/>')
    (theirs / "pom.xml").write_text('<?xml version="1.0"?><project/>')
    (theirs / "site.pth").write_text("/opt/lib\n")
    (theirs / "page.pt").write_text("<p tal:content='title'/>\n")
    (theirs / "config.json").write_text("{}")
    (theirs / "firmware.bin").write_bytes(bytes(range(256)))
    for name in ("photos.zip", "update.bin"):
        with zipfile.ZipFile(theirs / name, "w") as archive:
            archive.writestr("photos/data/1", "x")
    h5py.File(theirs / "telescope.h5", "w").close()

    assert cli("desktop", "install").status == 0
    assert [path.name for path in ours.iterdir() if not opens_with_us(path)] == []
    assert [path.name for path in (theirs, *theirs.iterdir()) if opens_with_us(path)] == []
    assert cli("desktop", "remove").status == 0
    assert not opens_with_us(ours / "model.safetensors")


def test_the_entry_starts_the_script_of_this_install(cli, home, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin")
    cli("desktop", "install")
    entry = home / "applications/tensorloupe.desktop"
    assert f"TryExec={Path(sys.executable).with_name('tensorloupe-gui')}\n" in entry.read_text()
    assert ask("desktop-file-validate", entry) == ""


@pytest.mark.parametrize(
    "folder", ["plain", "My Apps", "模型 (1)", 'it\'s "$HOME" `x` \\n;', "100%f", "a=b c", "{x}"]
)
def test_a_bundle_in_any_folder_gets_both_files_at_once(cli, home, tmp_path, monkeypatch, folder):
    (tmp_path / folder).mkdir()
    script = tmp_path / folder / "tensorloupe-gui"
    script.write_text(f"#!{sys.executable} -S\nimport json, sys\nprint(json.dumps(sys.argv))")
    script.chmod(0o755)
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", str(script.with_name("tensorloupe")))
    assert cli("desktop", "install").status == 0
    entry = home / "applications/tensorloupe.desktop"
    assert ask("desktop-file-validate", entry) == ""
    files = [str(tmp_path / name) for name in ("base model.pt", "it's $tuned.pt")]
    assert json.loads(ask("gio", "launch", entry, *files)) == [str(script), *files]


def test_removing_leaves_a_fresh_home_empty(cli, home):
    for action in ("install", "install", "remove"):
        assert cli("desktop", action).status == 0
    assert tree(home) == {}
    assert cli("desktop", "remove") == (0, "It was not installed.\n", "")


def test_removing_leaves_other_programs_as_they_were(cli, home):
    for name, text in {
        "applications/other.desktop": "[Desktop Entry]\nType=Application\nMimeType=text/x-other;\n",
        "icons/hicolor/scalable/apps/other.svg": "<svg/>",
        "mime/packages/other.xml": (
            '<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">'
            '<mime-type type="text/x-other"><glob pattern="*.other"/></mime-type></mime-info>'
        ),
    }.items():
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(text)
    ask("update-mime-database", home / "mime")
    ask("update-desktop-database", home / "applications")
    before = tree(home)
    cli("desktop", "install")
    assert tree(home) != before
    cli("desktop", "remove")
    assert tree(home) == before


def test_a_failed_install_leaves_nothing(cli, home):
    (home / "applications/tensorloupe.desktop").mkdir(parents=True)
    before = tree(home)
    status, _, said = cli("desktop", "install")
    assert status == 2 and "tensorloupe.desktop cannot be written" in said
    assert tree(home) == before


def test_missing_programs_are_named_with_their_packages(cli, home, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    status, _, said = cli("desktop", "install")
    assert status == 2 and "apt install shared-mime-info desktop-file-utils" in said
    assert tree(home) == {}


def test_a_path_cannot_add_lines_to_the_entry():
    with pytest.raises(desktop.Error, match="plain text"):
        desktop.entry("/opt/a\nExec=other")


@pytest.mark.parametrize("action", ["install", "remove"])
def test_other_systems_are_told_that_it_is_for_linux(cli, monkeypatch, action):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        status, _, said = cli("desktop", action)
    assert status == 2 and "for Linux desktops" in said
