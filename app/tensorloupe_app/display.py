"""Whether a window can be shown here and, if not, what is missing and how to get it.

Qt aborts the process when it cannot reach a display, so a child process tries first.
"""

import os
import select
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple, Self

from tensorloupe.system.errors import Error

_PATIENCE_SECONDS = 15


class NoWindow(Error):
    """There is no display, or Qt cannot be loaded."""


class _Library(NamedTuple):
    file: str
    apt: str
    dnf: str


_ALWAYS_NEEDED = (
    _Library("libEGL.so.1", "libegl1", "libglvnd-egl"),
    _Library("libGL.so.1", "libgl1", "libglvnd-glx"),
    _Library("libxkbcommon.so.0", "libxkbcommon0", "libxkbcommon"),
    _Library("libfontconfig.so.1", "libfontconfig1", "fontconfig"),
    _Library("libfreetype.so.6", "libfreetype6", "freetype"),
    _Library("libdbus-1.so.3", "libdbus-1-3", "dbus-libs"),
    _Library("libglib-2.0.so.0", "libglib2.0-0", "glib2"),
    _Library("libX11.so.6", "libx11-6", "libX11"),
)
_NEEDED_FOR_X11 = (
    _Library("libxcb-cursor.so.0", "libxcb-cursor0", "xcb-util-cursor"),
    _Library("libxcb-icccm.so.4", "libxcb-icccm4", "xcb-util-wm"),
    _Library("libxcb-image.so.0", "libxcb-image0", "xcb-util-image"),
    _Library("libxcb-keysyms.so.1", "libxcb-keysyms1", "xcb-util-keysyms"),
    _Library("libxcb-render-util.so.0", "libxcb-render-util0", "xcb-util-renderutil"),
    _Library("libxcb-util.so.1", "libxcb-util1", "xcb-util"),
    _Library("libxcb-randr.so.0", "libxcb-randr0", "libxcb"),
    _Library("libxcb-render.so.0", "libxcb-render0", "libxcb"),
    _Library("libxcb-shape.so.0", "libxcb-shape0", "libxcb"),
    _Library("libxcb-shm.so.0", "libxcb-shm0", "libxcb"),
    _Library("libxcb-sync.so.1", "libxcb-sync1", "libxcb"),
    _Library("libxcb-xfixes.so.0", "libxcb-xfixes0", "libxcb"),
    _Library("libxcb-xkb.so.1", "libxcb-xkb1", "libxcb"),
    _Library("libxkbcommon-x11.so.0", "libxkbcommon-x11-0", "libxkbcommon-x11"),
    _Library("libX11-xcb.so.1", "libx11-xcb1", "libX11-xcb"),
)
_NEEDED_FOR_WAYLAND = (
    _Library("libwayland-client.so.0", "libwayland-client0", "libwayland-client"),
    _Library("libwayland-cursor.so.0", "libwayland-cursor0", "libwayland-cursor"),
)

_SETTINGS = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
_WAYS_OUT = "Use a desktop session or 'ssh -X', or save a picture with --screenshot F.png."


class Probe:
    """Starts trying the display at once, so that the caller can import the window meanwhile."""

    def __init__(self) -> None:
        self.known_problem: str | None = None
        """What is plain without waiting."""
        self._child: subprocess.Popen[bytes] | None = None
        if _is_safe():
            return
        if not any(map(os.environ.get, _SETTINGS)):
            self.known_problem = f"There is no display to open the window on. {_WAYS_OUT}"
            return
        # -P, so that no module is taken from the current folder, which may be a download.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "tensorloupe_app.display_trial"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def problem(self) -> str | None:
        """Why no window can be shown, or None if one can. Waits for the answer."""
        if self._child is None or self._child.stdout is None:
            return self.known_problem
        answer = self._child.stdout.fileno()
        while select.select([answer], [], [], _PATIENCE_SECONDS)[0]:
            said = os.read(answer, 4096)
            if b"\0" in said:
                return None
            if not said:
                break
        settings = ", ".join(f"{name}={os.environ[name]}" for name in _SETTINGS if os.getenv(name))
        return _missing_libraries() or f"The display cannot be reached ({settings}). {_WAYS_OUT}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._child is not None:
            with self._child:
                self._child.kill()


def why_not_imported(error: ImportError) -> str:
    """The sentence for an error in importing the window."""
    if sys.platform == "linux" and (missing := _missing_libraries()):
        return missing
    if getattr(sys, "frozen", False):
        return f"The window cannot be loaded: {error}. Unpack this bundle afresh."
    return (
        f"The window cannot be loaded: {error}. "
        "Try: pip install --force-reinstall PySide6-Essentials pyqtgraph"
    )


def _is_safe() -> bool:
    """Whether Qt cannot fail for want of a display."""
    if sys.platform in ("win32", "darwin"):
        return True
    core = sys.modules.get("PySide6.QtCore")
    if core is not None and core.QCoreApplication.instance() is not None:
        return True
    return os.environ.get("QT_QPA_PLATFORM", "").partition(":")[0] == "offscreen"


def _missing_libraries() -> str | None:
    """Names them all, where the loader stops at the first."""
    needed: tuple[_Library, ...] = _ALWAYS_NEEDED
    if os.environ.get("DISPLAY"):
        needed += _NEEDED_FOR_X11
    elif os.environ.get("WAYLAND_DISPLAY"):
        needed += _NEEDED_FOR_WAYLAND
    missing = [library for library in needed if not _loads(library.file)]
    if not missing:
        return None
    files, apt, dnf = (dict.fromkeys(column) for column in zip(*missing, strict=True))
    return (
        f"The window needs {', '.join(files)}, which this system lacks. "
        f"Run 'sudo apt install {' '.join(apt)}' or 'sudo dnf install {' '.join(dnf)}'."
    )


def _loads(file: str) -> bool:
    import ctypes

    with suppress(OSError):
        ctypes.CDLL(file)
        return True
    return False
