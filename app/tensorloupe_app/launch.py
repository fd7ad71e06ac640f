"""Opening the window, for the command line and for `tensorloupe.view`."""

import builtins
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tensorloupe.system.errors import Error
from tensorloupe_app.display import NoWindow, Probe, why_not_imported

if TYPE_CHECKING:  # It imports numpy, which can load while the probe runs.
    from tensorloupe.api.sources import SourceLike


def show_window(
    sources: Sequence["SourceLike"], select: str | None = None, screenshot: Path | None = None
) -> None:
    """Raises `NoWindow` if there can be none here, and `Error` for a screenshot run's trouble."""
    with Probe() as probe, ExitStack() as stack:
        if probe.known_problem and screenshot is None:
            raise NoWindow(probe.known_problem)
        try:
            stack.enter_context(_plain_imports())
            from tensorloupe_app.gui.shell.application import run
        except ImportError as error:
            raise NoWindow(why_not_imported(error)) from None
        if problem := probe.problem():
            if screenshot is None:
                raise NoWindow(problem)
            os.environ["QT_QPA_PLATFORM"] = "offscreen"
        trouble = run(sources, select, screenshot)
    if trouble:
        raise Error(" ".join(trouble))


@contextmanager
def _plain_imports() -> Iterator[None]:
    """PySide reads the source of each module that is imported after it, for a feature that the
    window does not use. A program that has imported PySide itself keeps that."""
    before = builtins.__import__
    import_module("PySide6.QtCore")
    hooked, builtins.__import__ = builtins.__import__, before
    try:
        yield
    finally:
        builtins.__import__ = hooked
