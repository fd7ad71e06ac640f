"""What the Live menu's actions do."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QMenu

from tensorloupe_app.gui.dialogs.processes import AttachDialog
from tensorloupe_app.gui.kit.widgets import menu_text
from tensorloupe_app.gui.requests.kept_steps import Kept, SaveKept
from tensorloupe_app.gui.shell.commands import ask_where
from tensorloupe_app.gui.shell.workspace import Workspace


def _ask_for_processes(workspace: Workspace, title: str, most: int) -> list[str]:
    dialog = AttachDialog(workspace, workspace.worker, title, most)
    chosen = [process.source for process in dialog.chosen] if dialog.exec() else []
    dialog.deleteLater()
    return chosen


def attach(workspace: Workspace) -> None:
    if sources := _ask_for_processes(workspace, "Attach to a process", 2):
        workspace.open(sources)


def compare_with_process(workspace: Workspace) -> None:
    for source in _ask_for_processes(workspace, "Compare with a process", 1):
        workspace.compare_with(source)


def keep(workspace: Workspace) -> None:
    workspace.keeper.keep(workspace.page.session.sources[0])


def list_kept(act: Callable[[Workspace, Kept], None], workspace: Workspace, menu: QMenu) -> None:
    for kept in reversed(workspace.keeper.kept):
        menu.addAction(menu_text(kept.title), partial(act, workspace, kept))


def compare_kept(workspace: Workspace, kept: Kept) -> None:
    workspace.keeper.compare(kept)


def open_kept(workspace: Workspace, kept: Kept) -> None:
    workspace.keeper.open(kept)


def save_kept(workspace: Workspace, kept: Kept) -> None:
    kinds = {"safetensors (*.safetensors)": ".safetensors"}
    if path := ask_where(workspace, "the kept step", kinds, kept.path.name):
        workspace.exporter.write(SaveKept(kept, path, workspace.snapshots))
