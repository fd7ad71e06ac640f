"""The actions that find things: a tensor, an action, the manual, a tensor's like."""

from PySide6.QtGui import QAction, QGuiApplication

from tensorloupe.anatomy.names.patterns import numbers_of, with_numbers
from tensorloupe.api.sources import Excerpt
from tensorloupe.storage.source import Source
from tensorloupe_app.gui.dialogs.finder import Finder
from tensorloupe_app.gui.dialogs.manual import Manual
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.panels.model.panel import ModelPanel
from tensorloupe_app.gui.shell.workspace import Workspace
from tensorloupe_app.gui.titles import short_names

_FURTHEST_LIKE = 16
"""In layers. A hybrid has attention in only some."""


def find(workspace: Workspace) -> None:
    session = workspace.page.session if "page" in workspace.needs_met else None
    names = session.sheet.names if session and session.sheet else ()
    actions = [
        each for each in workspace.window().findChildren(QAction) if each.objectName() == "item"
    ]
    finder = Finder(workspace, actions, names, lambda row: workspace.page.session.choose(row))
    chosen = finder.chosen if finder.exec() else None
    finder.deleteLater()
    if chosen and (
        chosen.kind != "tensor" or (session and session.sheet and session.sheet.names is names)
    ):
        chosen.run()


def show_manual(workspace: Workspace) -> None:
    manual = workspace.findChild(Manual) or Manual(workspace)
    manual.show()
    manual.raise_()


def show_model_view(workspace: Workspace, title: str) -> None:
    page = workspace.page
    page.session.choose(None)
    if not (isinstance(page.overview, ModelPanel) and page.overview.show_view(title)):
        workspace.status.tell(f"There is no view {'of ' * (' ' not in title)}{title.lower()} here.")


def step_layer(page: Page, direction: int) -> None:
    """To the same role in the next layer that has it."""
    sheet, row = page.session.sheet, page.session.row
    if sheet and row is not None and (numbers := numbers_of(name := sheet.names[row])):
        layers = (int(numbers[0]) + direction * far for far in range(1, _FURTHEST_LIKE + 1))
        likes = (with_numbers(name, [str(layer), *numbers[1:]]) for layer in layers)
        if like := next((each for each in likes if each in sheet.row_of), None):
            page.session.choose(sheet.row_of[like])
            return
    page.told.emit(f"No {'later' if direction > 0 else 'earlier'} layer has this tensor.")


def copy_name(page: Page) -> None:
    QGuiApplication.clipboard().setText(page.session.stored_name or "")


def hold(workspace: Workspace) -> None:
    workspace.held = _excerpt(workspace.page)
    workspace.status.tell("Now choose another tensor, and compare it with the held one.")
    workspace.changed.emit()


def compare_with_held(workspace: Workspace) -> None:
    """Both go by the held one's name, so that they pair."""
    if (held := workspace.held) is None:
        return
    both = held, _excerpt(workspace.page)._replace(called=held.called)
    models = short_names([each.source for each in both])
    sources = [
        Source.in_memory(
            e,
            f"{model} " * (len(set(models)) > 1)
            + e.name.replace("/", ".")
            + (e.key and f"[{e.key}]"),
        )
        for e, model in zip(both, models, strict=True)
    ]
    workspace.status.tell("")
    workspace.opener.open_plain(sources, held.called)


def _excerpt(page: Page) -> Excerpt:
    name = page.session.stored_name or ""
    return Excerpt(page.session.sources[0], name, page.session.key, name)
