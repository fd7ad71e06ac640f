"""What the Live menu's actions do."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QMenu

from tensorloupe_app.gui.commands import ask_where
from tensorloupe_app.gui.live.attaching import AttachDialog
from tensorloupe_app.gui.live.keeping import Kept, SaveKept
from tensorloupe_app.gui.live.page import LivePage, RefreshingPage
from tensorloupe_app.gui.widgets import menu_text

if TYPE_CHECKING:
    from tensorloupe_app.gui.window import Window


def page_of(window: "Window") -> LivePage:
    assert isinstance(window.page, LivePage)
    return window.page


def _ask_for_processes(window: "Window", title: str, most: int) -> list[str]:
    dialog = AttachDialog(window, window.worker, title, most)
    chosen = [process.source for process in dialog.chosen] if dialog.exec() else []
    dialog.deleteLater()
    return chosen


def attach(window: "Window") -> None:
    window.open_all(_ask_for_processes(window, "Attach to a process", 2))


def compare_with_process(window: "Window") -> None:
    for source in _ask_for_processes(window, "Compare with a process", 1):
        window.compare_with(source)


def toggle_pause(window: "Window") -> None:
    assert isinstance(window.page, LivePage | RefreshingPage)
    window.page.bar.toggle_pause()


def show_part(window: "Window", part: str) -> None:
    page_of(window).live.show_part(part)


def show_flow(window: "Window") -> None:
    page_of(window).show_list(page_of(window).flow)


def show_relations(window: "Window") -> None:
    page_of(window).show_list(page_of(window).relations)


def keep(window: "Window") -> None:
    window.keeper.keep(str(window.page.session.sources[0]))


def list_kept(act: Callable[["Window", Kept], None], window: "Window", menu: QMenu) -> None:
    for kept in reversed(window.keeper.kept):
        menu.addAction(menu_text(kept.title), partial(act, window, kept))


def compare_kept(window: "Window", kept: Kept) -> None:
    window.keeper.compare(kept)


def open_kept(window: "Window", kept: Kept) -> None:
    window.keeper.open(kept)


def save_kept(window: "Window", kept: Kept) -> None:
    kinds = {"safetensors (*.safetensors)": ".safetensors"}
    if path := ask_where(window, "the kept step", kinds, kept.path.name):
        window.exporter.write(SaveKept(kept, path, window.snapshots))
