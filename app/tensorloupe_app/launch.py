"""Opening the window, for the command line and for `tensorloupe.view`."""

import os
from collections.abc import Sequence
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
    with Probe() as probe:
        if probe.known_problem and screenshot is None:
            raise NoWindow(probe.known_problem)
        try:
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
