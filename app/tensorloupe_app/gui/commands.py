"""What the menus' actions do. `menus.py` lists them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFileDialog, QLabel, QLineEdit, QMessageBox, QWidget

from tensorloupe import __version__
from tensorloupe.storage.output import ANY_FILE, REPORT, Replaceable, check_writable, pictures_like
from tensorloupe.storage.urls import is_url
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import printable
from tensorloupe_app.gui import exporting
from tensorloupe_app.gui.export_dialog import ExportDialog
from tensorloupe_app.gui.history.page import RunPage
from tensorloupe_app.gui.models.compare_sheet import CompareSheet
from tensorloupe_app.gui.page import Page
from tensorloupe_app.gui.panels.tensor import VIEWS
from tensorloupe_app.gui.panels.values import ValuesView
from tensorloupe_app.gui.requests.rules import SaveReport, SaveRules

if TYPE_CHECKING:
    from tensorloupe_app.gui.window import Window

_RULE_FILES = "Rules (*.toml)"
_PICTURES = {"PNG (*.png)": ".png", "SVG (*.svg)": ".svg"}


def ask_for_sources(window: "Window", title: str, *, folder: bool) -> list[str]:
    recent = [source for source in window.settings.recent if not is_url(source)]
    start = str(Path(recent[0]).parent) if recent else ""
    if folder:
        return list(filter(None, [QFileDialog.getExistingDirectory(window, title, start)]))
    return QFileDialog.getOpenFileNames(window, title, start)[0]


def open_sources(window: "Window", *, folder: bool) -> None:
    title = (
        "Open a model's folder, or a run's" if folder else "Open a checkpoint, or two to compare"
    )
    window.open_all(ask_for_sources(window, title, folder=folder))


def open_run(window: "Window", *, folder: bool) -> None:
    title = "Open a run's folder" if folder else "Open checkpoints as the steps of a run"
    if sources := ask_for_sources(window, title, folder=folder):
        window.open_run(sources)


def open_as_model(window: "Window") -> None:
    """A run's folder gives one version of its model, and offers the others."""
    page = window.page
    window.open_plain(page.sources if len(page.sources) == 1 else page.session.sources)


def compare_with(window: "Window", *, folder: bool) -> None:
    for source in ask_for_sources(window, "Compare with", folder=folder):
        window.compare_with(source)


def show_view(page: Page, number: int) -> None:
    if page.session.row is None and page.rows.rows.size:
        page.session.choose(int(page.rows.rows[0]))
    page.tensor.show_view(number)


def show_map(page: Page) -> None:
    page.session.choose(None)
    if plot := next(filter(exporting.is_plot, page.overview.findChildren(QWidget)), None):
        plot.setFocus()


def show_list(page: Page, number: int) -> None:
    panels = page.rows, page.findings, page.metadata, page.rules
    page.lists.setCurrentWidget(panels[number])
    panels[number].table.setFocus()


def go_to_index(page: Page) -> None:
    show_view(page, VIEWS.index(ValuesView))
    if isinstance(view := page.tensor.view, ValuesView):
        edit(view.index)


def edit(field: QLineEdit) -> None:
    field.setFocus()
    field.selectAll()


def copy(window: "Window", page: Page) -> None:
    focused = page.focusWidget()
    if isinstance(focused, QLabel) and focused.hasSelectedText():
        QGuiApplication.clipboard().setText(focused.selectedText())
    elif isinstance(table := _nearest(page, exporting.is_table, page.lists), exporting.Tabular):
        window.exporter.copy(table)


def copy_summary(window: "Window") -> None:
    if sheet := window.page.session.sheet:
        QGuiApplication.clipboard().setText(printable(sheet.sentence))
        window.status.tell("Copied the summary.")


def save_table(window: "Window", page: Page) -> None:
    table = _nearest(page, exporting.is_table, page.lists)
    if not isinstance(table, exporting.Tabular):
        window.status.tell("There is no table in view to save.")
    elif path := ask_where(window, table.accessibleName(), {"CSV (*.csv)": ".csv"}):
        window.exporter.save(table, path, window.snapshots)


def save_plot(window: "Window", page: Page) -> None:
    plot = _nearest(page, exporting.is_plot, page.stage)
    if plot is None:
        window.status.tell("There is no plot in view to save.")
    elif path := ask_where(window, plot.accessibleName(), _PICTURES, over=pictures_like):
        try:
            exporting.save_picture(plot, path, window.snapshots)
        except Error as error:
            window.warn(str(error))
        else:
            window.status.tell(f"Saved {path}.")


def export(window: "Window", page: Page) -> None:
    dialog = ExportDialog(page)
    if dialog.exec():
        suffix = dialog.format.currentText()
        if path := ask_where(window, "tensors", {f"{suffix[1:]} (*{suffix})": suffix}):
            page.exports.start(dialog.order(path, window.snapshots))
    dialog.deleteLater()


def save_report(window: "Window") -> None:
    sheet = window.page.session.sheet
    if not (isinstance(sheet, CompareSheet) and sheet.comparison):
        window.status.tell("There is no report until every value has been read.")
    elif path := ask_where(window, "report", {"Web page (*.html)": ".html"}, over=lambda _: REPORT):
        window.exporter.write(SaveReport(sheet.comparison, path))


def save_rules(window: "Window") -> None:
    if path := ask_where(window, "rules", {_RULE_FILES: ".toml"}):
        window.exporter.write(SaveRules(window.page.session.rules, path, window.snapshots))


def load_rules(window: "Window") -> None:
    kinds = f"{_RULE_FILES};;All files (*)"
    if path := QFileDialog.getOpenFileName(window, "Load rules", "", kinds)[0]:
        window.page.rules.load(Path(path))


def about(window: "Window") -> None:
    told = "Open model checkpoints, browse their tensors by layer, compare two, and follow a run."
    QMessageBox.about(window, "About tensorloupe", f"tensorloupe {__version__}\n\n{told}")


def _nearest(page: Page, wanted: Callable[[QWidget], bool], fallback: QWidget) -> QWidget | None:
    """The widget that has the keyboard if it is of the wanted sort, or the first in `fallback`."""
    candidates = [page.focusWidget(), *fallback.findChildren(QWidget)]
    return next((w for w in candidates if w and w.isVisible() and wanted(w)), None)


def ask_where(
    window: "Window",
    title: str,
    suffixes: dict[str, str],
    name: str = "",
    over: Callable[[Path], Replaceable] = lambda _: ANY_FILE,
) -> Path | None:
    """A path that is free, or whose file may be replaced and the user agrees to lose."""
    window.warn("")
    what = title.lower()
    dialog = QFileDialog(window, f"Save {what}", name or what.replace(" ", "-"))
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setNameFilters(list(suffixes))
    # A desktop's own dialog would ask about the name as typed, before Qt adds the suffix.
    dialog.setOption(QFileDialog.Option.DontConfirmOverwrite)
    dialog.setDefaultSuffix(next(iter(suffixes.values())))
    dialog.filterSelected.connect(lambda chosen: dialog.setDefaultSuffix(suffixes[chosen]))
    chosen = dialog.selectedFiles() if dialog.exec() else []
    dialog.deleteLater()
    if not chosen:
        return None
    path = Path(chosen[0])
    try:
        if any(page.holds(path) for page in window.pages if isinstance(page, RunPage)):
            raise Error(f"{path} belongs to a run, and is never written over.")
        check_writable(path, window.snapshots, over(path))
    except Error as error:
        window.warn(str(error))
        return None
    return path if not path.exists() or _agrees_to_replace(window, path) else None


def _agrees_to_replace(window: "Window", path: Path) -> bool:
    question = printable(f"{path} exists already. Replace it?")
    answers = QMessageBox.StandardButton
    box = QMessageBox(
        QMessageBox.Icon.Warning, "Replace a file", question, answers.Yes | answers.No, window
    )
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(answers.No)
    agreed = box.exec() == answers.Yes
    box.deleteLater()
    return agreed
