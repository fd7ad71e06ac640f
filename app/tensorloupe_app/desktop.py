"""One user's desktop entry, icon and MIME types, as freedesktop.org lays them out."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import files
from pathlib import Path
from xml.etree import ElementTree

from platformdirs import user_data_path

from tensorloupe.storage.output import written_whole
from tensorloupe.system.errors import Error
from tensorloupe_resources import resource

_SCRIPT = "tensorloupe-gui"
_ENTRY = Path("applications/tensorloupe.desktop")
_ICON = Path("icons/hicolor/scalable/apps/tensorloupe.svg")
_TYPES = Path("mime/packages/tensorloupe.xml")
_INDEXERS = {
    "update-mime-database": ("shared-mime-info", "mime"),
    "update-desktop-database": ("desktop-file-utils", "applications"),
}
"""Each with its package, and the folder that it indexes."""
_MIME_INDEX = (
    "XMLnamespaces aliases generic-icons globs globs2 icons magic mime.cache subclasses treemagic "
    "types version"
)

_TEMPLATE = """\
[Desktop Entry]
Type=Application
Name=tensorloupe
GenericName=Checkpoint Viewer
Comment=Open model checkpoints, browse their tensors, and compare two of them
Keywords=model;weights;tensor;diff;safetensors;pytorch;gguf;onnx;
Categories=Development;
Icon=tensorloupe
StartupWMClass=tensorloupe
TryExec={program}
Exec={command} %F
MimeType={types}
"""


def install() -> list[Path]:
    """Gives the files written. They replace those of any earlier install."""
    home = _data_home()
    _require_indexers()
    texts = {
        home / _ICON: resource("icon.svg").read_text("utf-8"),
        home / _TYPES: resource("mime.xml").read_text("utf-8"),
        home / _ENTRY: entry(_program()),
    }
    try:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with written_whole(path) as draft:
                draft.write_text(text, "utf-8")
        _index(home)
    except (Error, OSError):
        with suppress(Error, OSError):
            remove()
        raise
    return list(texts)


def remove() -> list[Path]:
    """Gives the files that were there."""
    home = _data_home()
    found = [home / file for file in (_ICON, _TYPES, _ENTRY) if (home / file).is_file()]
    if found:
        _require_indexers()
        for path in found:
            path.unlink()
        _index(home)
        _clear_away(home)
    return found


def entry(program: str) -> str:
    """The desktop entry that starts `program` on all the chosen files at once."""
    if re.search("[\0-\x1f\x7f\ud800-\udfff]", program):
        raise Error(f"A desktop entry cannot name {program!r}: move it to a path of plain text.")
    command = _argument(program)
    # The specification forbids = in a program's path, and GLib takes %% there for two signs.
    if re.search("[=%]", program):
        command = f"""/bin/sh -c {_argument('exec "$0" "$@"')} {command}"""
    types = ElementTree.parse(resource("mime.xml")).getroot()
    return _TEMPLATE.format(
        program=program.replace("\\", "\\\\"),
        command=command.replace("\\", "\\\\"),
        types="".join(f"{each.attrib['type']};" for each in types),
    )


def _argument(word: str) -> str:
    """Quoted only where it must be, since xdg-open's own launcher does not know quotes."""
    if re.search(r"""[ "'\\><~|&;$*?#()`]""", word):
        word = '"' + re.sub(r'["`$\\]', r"\\\g<0>", word) + '"'
    return word.replace("%", "%%")


def _program() -> str:
    """Of this very install, whatever the path holds."""
    if getattr(sys, "frozen", False):
        scripts = [Path(sys.executable).with_name(_SCRIPT)]
    else:
        scripts = [
            Path(file.locate()) for file in files("tensorloupe") or () if file.name == _SCRIPT
        ]
    if not any(script.exists() for script in scripts):
        raise Error(f"This install of tensorloupe has no {_SCRIPT} to start. Install it afresh.")
    return os.path.normpath(scripts[0])


def _data_home() -> Path:
    if sys.platform != "linux":
        raise Error("'tensorloupe desktop' is for Linux desktops only.")
    return user_data_path()


def _require_indexers() -> None:
    if missing := [package for name, (package, _) in _INDEXERS.items() if not shutil.which(name)]:
        packages = " ".join(missing)
        raise Error(
            "This system lacks the programs that index a desktop's file types. "
            f"Run 'sudo apt install {packages}' or 'sudo dnf install {packages}'."
        )


def _index(home: Path) -> None:
    with suppress(FileNotFoundError):
        os.utime(home / "icons/hicolor")  # An icon cache that is older than its folder is not used.
    for name, (_, folder) in _INDEXERS.items():
        if (home / folder).exists():
            done = subprocess.run([name, home / folder], capture_output=True, errors="replace")
            if done.returncode:
                raise Error(f"{name} failed on {home / folder}: {done.stderr.strip()}")


def _clear_away(home: Path) -> None:
    """Indexes of nothing, and folders that are left empty."""
    if not any((home / _TYPES).parent.glob("*")):
        for name in _MIME_INDEX.split():
            (home / "mime" / name).unlink(missing_ok=True)
    if not any(map(Path.is_file, (home / _ENTRY).parent.rglob("*.desktop"))):
        (home / _ENTRY).with_name("mimeinfo.cache").unlink(missing_ok=True)
    for file in (_ICON, Path("mime/application/any.xml"), _TYPES, _ENTRY):
        with suppress(OSError):
            for folder in file.parents[:-1]:
                (home / folder).rmdir()
