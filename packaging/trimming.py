"""What of PyInstaller's findings stays in the bundle."""

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_QT_PLUGINS = re.compile(
    r"""PySide6/Qt/plugins/(
        platforms/libq(xcb|wayland|offscreen)
        | platformthemes/ | platforminputcontexts/lib(compose|ibus)
        | iconengines/ | imageformats/libqsvg
        | wayland-decoration-client/ | wayland-shell-integration/libxdg-shell
    )""",
    re.VERBOSE,
)
_UNUSED = re.compile(
    r"""PySide6/Qt/(plugins|translations)/
    | botocore/data/(?!(s3|sts|sso|sso-oidc|signin)/)[^/]+/  # Of AWS, only S3 and signing in.
    | distributed/http/ | pyqtgraph/examples/
    | [^/]+\.dist-info/(sboms/|direct_url\.json)  # The latter names the builder's folder.
    """,
    re.VERBOSE,
)
# What Qt needs of a desktop stays the desktop's own, and so matches its drivers, fonts and
# keyboard maps. These helpers match any desktop, and many lack them.
_X11_HELPERS = re.compile(r"libxcb-(cursor|icccm|image|keysyms|render-util|util)\.")
# Every system has these, and an older copy would break its graphics drivers.
_COMPILER_RUNTIME = re.compile(r"lib(stdc\+\+|gcc_s)\.")
# Only these: strip can ruin a library whose search path was patched, as in most wheels.
_WITH_SYMBOLS = ("libpython*", "python3*/lib-dynload/*", "llvmlite/*/*.so", "tensorstore/*.so")


class Entry(NamedTuple):
    """A row of one of PyInstaller's tables."""

    name: str
    source: str
    kind: str


def trimmed(rows: Iterable[tuple[str, str, str]]) -> list[Entry]:
    entries = [
        entry
        for entry in map(Entry._make, rows)
        if _QT_PLUGINS.match(entry.name) or not _UNUSED.match(entry.name)
    ]
    shared = {Path(entry.name).name: entry for entry in entries if _is_shared(entry)}
    loaded = [e for e in entries if e.kind in ("BINARY", "EXTENSION") and not _is_shared(e)]
    for_all = _needed(loaded, shared)
    for_python = _needed([e for e in loaded if not e.name.startswith("PySide6/")], shared)

    def is_wanted(entry: Entry) -> bool:
        if not _is_shared(entry):
            return True
        if entry.name.startswith("PySide6/") or _X11_HELPERS.match(entry.name):
            return entry in for_all
        return entry in for_python and not _COMPILER_RUNTIME.match(entry.name)

    kept = {entry.name: entry for entry in entries if is_wanted(entry)}
    return [entry for entry in kept.values() if entry.kind != "SYMLINK" or entry.source in kept]


def strip_symbols(folder: Path) -> None:
    files = [file for pattern in _WITH_SYMBOLS for file in folder.glob(pattern)]
    subprocess.run(["strip", *files], check=True)


def _is_shared(entry: Entry) -> bool:
    """Whether it is a library of Qt or the system, here only because another is linked to it."""
    if entry.kind != "BINARY" or entry.name.startswith("libpython"):
        return False
    return entry.name.startswith("PySide6/Qt/lib/") or not entry.source.startswith(sys.prefix)


def _needed(entries: Iterable[Entry], shared: dict[str, Entry]) -> set[Entry]:
    found: set[Entry] = set()
    while sources := [entry.source for entry in entries]:
        headers = subprocess.check_output(["objdump", "--private-headers", *sources], text=True)
        names = re.findall(r"^ +NEEDED +(\S+)$", headers, re.MULTILINE)
        entries = {shared[name] for name in names if name in shared} - found
        found |= entries
    return found
