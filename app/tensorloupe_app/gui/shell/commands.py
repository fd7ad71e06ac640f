"""What the menus' actions do. `menus.py` lists them."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFileDialog, QLabel, QLineEdit, QListView, QMessageBox, QWidget

from tensorloupe import __version__
from tensorloupe.storage.output import ANY_FILE, REPORT, Replaceable, check_writable, pictures_like
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import printable
from tensorloupe_app.gui.dialogs.cluster import ClusterDialog
from tensorloupe_app.gui.dialogs.export import ExportDialog
from tensorloupe_app.gui.dialogs.far import FarDialog
from tensorloupe_app.gui.dialogs.url import UrlDialog
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.pages.survey import SurveyPage
from tensorloupe_app.gui.panels.tensor.panel import VIEWS
from tensorloupe_app.gui.panels.tensor.values import ValuesView
from tensorloupe_app.gui.requests.far import is_far
from tensorloupe_app.gui.requests.rules import SaveReport, SaveRules
from tensorloupe_app.gui.sheets.compare import CompareSheet
from tensorloupe_app.gui.sheets.kin import KinSheet
from tensorloupe_app.gui.sheets.two_traces import TwoTracesSheet
from tensorloupe_app.gui.shell import exporter, pictures
from tensorloupe_app.gui.shell.tabs import AnyPage
from tensorloupe_app.gui.shell.workspace import Workspace

_RULE_FILES = "Rules (*.toml)"
_PICTURES = {"PNG (*.png)": ".png", "SVG (*.svg)": ".svg", "PDF (*.pdf)": ".pdf"}


def ask_for_sources(workspace: Workspace, title: str, *, folder: bool) -> list[str]:
    recent = [source for source in workspace.settings.recent if not Source.of(source).is_url]
    start = str(Path(recent[0]).parent) if recent else ""
    if folder:
        return _ask_for_folder(workspace, title, start)
    return QFileDialog.getOpenFileNames(workspace, title, start)[0]


def _ask_for_folder(workspace: Workspace, title: str, start: str) -> list[str]:
    """Qt's own dialog selects each folder that the typing passes, and would give that one."""
    dialog = QFileDialog(workspace, title, start)
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    dialog.setOption(QFileDialog.Option.ShowDirsOnly)
    field, view = (
        dialog.findChild(QLineEdit, "fileNameEdit"),
        dialog.findChild(QListView, "listView"),
    )
    if field and view:
        field.textChanged.connect(lambda: view.clearSelection() if field.isModified() else None)
    chosen = dialog.selectedFiles() if dialog.exec() else []
    dialog.deleteLater()
    return chosen


def open_sources(workspace: Workspace, *, folder: bool) -> None:
    title = (
        "Open a model's folder, or a run's"
        if folder
        else "Open a checkpoint, or several to compare"
    )
    if sources := ask_for_sources(workspace, title, folder=folder):
        workspace.open(sources)


def open_run(workspace: Workspace, *, folder: bool) -> None:
    title = "Open a run's folder" if folder else "Open checkpoints as the steps of a run"
    if sources := ask_for_sources(workspace, title, folder=folder):
        workspace.opener.open_run(sources)


def compare_with(workspace: Workspace, *, folder: bool) -> None:
    for source in ask_for_sources(workspace, "Compare with", folder=folder):
        workspace.compare_with(source)


def show_view(page: Page, number: int) -> None:
    if page.session.row is None and page.rows.rows.size:
        page.session.choose(int(page.rows.rows[0]))
    page.tensor.show_view(number)


def show_map(page: Page) -> None:
    page.session.choose(None)
    plots = filter(pictures.is_plot, page.overview.findChildren(QWidget))
    if plot := next(filter(QWidget.isVisible, plots), None):
        plot.setFocus()


def show_list(page: Page, number: int) -> None:
    panels = page.rows, page.findings, page.metadata, page.rules
    page.show_list(panels[number])
    panels[number].table.setFocus()


def go_to_index(page: Page) -> None:
    show_view(page, VIEWS.index(ValuesView))
    if isinstance(view := page.tensor.view, ValuesView):
        edit(view.index)


def edit(field: QLineEdit) -> None:
    field.setFocus()
    field.selectAll()


def edit_filter(page: AnyPage) -> None:
    edit(page.layers.filter if isinstance(page, Page) else page.tensors.filter)


def choose_imatrix(workspace: Workspace) -> None:
    page, title = workspace.front, "Open an importance matrix from llama-imatrix"
    assert isinstance(page, SurveyPage)
    start = str(page.imatrix or "")
    if path := QFileDialog.getOpenFileName(workspace, title, start)[0]:
        page.weigh_by(Path(path))


def copy(workspace: Workspace, page: AnyPage) -> None:
    focused = page.focusWidget()
    if isinstance(focused, QLabel) and focused.hasSelectedText():
        QGuiApplication.clipboard().setText(focused.selectedText())
    elif isinstance(table := _nearest(page, exporter.is_table, page.lists), exporter.Tabular):
        workspace.exporter.copy(table)


def copy_summary(workspace: Workspace) -> None:
    page = workspace.front
    if sheet := page.session.sheet if isinstance(page, Page) else page.sheet:
        QGuiApplication.clipboard().setText(printable(sheet.sentence))
        workspace.status.tell("Copied the summary.")


def save_table(workspace: Workspace, page: AnyPage) -> None:
    table = _nearest(page, exporter.is_table, page.lists)
    if not isinstance(table, exporter.Tabular):
        workspace.status.tell("There is no table in view to save.")
    elif path := ask_where(workspace, table.accessibleName(), {"CSV (*.csv)": ".csv"}):
        workspace.exporter.save(table, path, workspace.snapshots)


def save_plot(workspace: Workspace, page: AnyPage, *, as_figure: bool = False) -> None:
    """A figure is of the stage, and a PDF unless the user says otherwise."""
    if as_figure:
        page.stage.setFocus()
    plot = _nearest(page, pictures.is_plot, page.stage)
    kinds = dict(reversed(_PICTURES.items())) if as_figure else _PICTURES
    if plot is None:
        workspace.status.tell("There is no plot in view to save.")
    elif path := ask_where(workspace, plot.accessibleName(), kinds, over=pictures_like):
        title = plot.property("title") or plot.accessibleName()
        if isinstance(page, Page) and page.tensor.isAncestorOf(plot):
            key = page.session.key
            title = f"{title} of {page.heading.text()}{key and f'[{key}]'}"
        plot = plot.property("figure") or plot
        try:
            pictures.save_picture(plot, path, workspace.snapshots, titles=(title, page.title))
        except Error as error:
            workspace.warn(str(error))
        else:
            workspace.status.tell(f"Saved {path}.")


def export(workspace: Workspace, page: Page) -> None:
    dialog = ExportDialog(page, page.session, page.names, page.session.key)
    if dialog.exec():
        suffix = dialog.format.currentText()
        if path := ask_where(workspace, "tensors", {f"{suffix[1:]} (*{suffix})": suffix}):
            page.exports.start(dialog.order(path, workspace.snapshots))
    dialog.deleteLater()


def save_report(workspace: Workspace) -> None:
    page = workspace.front
    sheet = page.session.sheet if isinstance(page, Page) else page.sheet
    survey = sheet.survey if isinstance(sheet, KinSheet) else None
    result = sheet.comparison if isinstance(sheet, CompareSheet | TwoTracesSheet) else survey
    if not result:
        workspace.status.tell("There is no report until every value has been read.")
    elif path := ask_where(
        workspace, "report", {"Web page (*.html)": ".html"}, over=lambda _: REPORT
    ):
        workspace.exporter.write(SaveReport(result, path))


def save_rules(workspace: Workspace) -> None:
    if path := ask_where(workspace, "rules", {_RULE_FILES: ".toml"}):
        workspace.exporter.write(SaveRules(workspace.page.session.rules, path, workspace.snapshots))


def load_rules(workspace: Workspace) -> None:
    kinds = f"{_RULE_FILES};;All files (*)"
    if path := QFileDialog.getOpenFileName(workspace, "Load rules", "", kinds)[0]:
        workspace.page.rules.load(Path(path))


def about(workspace: Workspace) -> None:
    told = "Open model checkpoints, browse their tensors by layer, compare two, and follow a run."
    QMessageBox.about(workspace, "About tensorloupe", f"tensorloupe {__version__}\n\n{told}")


def _nearest(page: AnyPage, wanted: Callable[[QWidget], bool], fallback: QWidget) -> QWidget | None:
    """The widget that has the keyboard if it is of the wanted sort, or the first in `fallback`."""
    candidates = [page.focusWidget(), *fallback.findChildren(QWidget)]
    return next((w for w in candidates if w and w.isVisible() and wanted(w)), None)


def ask_where(
    workspace: Workspace,
    title: str,
    suffixes: dict[str, str],
    name: str = "",
    over: Callable[[Path], Replaceable] = lambda _: ANY_FILE,
) -> Path | None:
    """A path that is free, or whose file may be replaced and the user agrees to lose."""
    workspace.warn("")
    what = title.lower()
    dialog = QFileDialog(workspace, f"Save {what}", name or what.replace(" ", "-"))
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
        if holder := next((page for page in workspace.pages if page.holds(path)), None):
            whose = "a survey" if isinstance(holder, SurveyPage) else "a run"
            raise Error(f"{path} belongs to {whose}, and is never written over.")
        check_writable(path, workspace.snapshots, over(path))
    except Error as error:
        workspace.warn(str(error))
        return None
    return path if not path.exists() or _agrees_to_replace(workspace, path) else None


def _agrees_to_replace(workspace: Workspace, path: Path) -> bool:
    question = printable(f"{path} exists already. Replace it?")
    answers = QMessageBox.StandardButton
    box = QMessageBox(
        QMessageBox.Icon.Warning, "Replace a file", question, answers.Yes | answers.No, workspace
    )
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(answers.No)
    agreed = box.exec() == answers.Yes
    box.deleteLater()
    return agreed


def edit_cluster(workspace: Workspace) -> None:
    """It holds for the work that starts from now on, and for the next run."""
    dialog = ClusterDialog(workspace, workspace.worker, workspace.settings.scheduler)
    if dialog.exec():
        workspace.settings.scheduler = dialog.address
        workspace.worker.use_cluster(dialog.address)
    dialog.deleteLater()


def open_url(workspace: Workspace) -> None:
    if url := _ask_for_url(workspace, "Open a URL"):
        workspace.open([url])


def compare_with_url(workspace: Workspace) -> None:
    if url := _ask_for_url(workspace, "Compare with a URL"):
        workspace.compare_with(url)


def open_far(workspace: Workspace, start: str = "") -> None:
    if sources := _ask_for_far(workspace, start):
        workspace.open(sources)


def compare_with_far(workspace: Workspace) -> None:
    for url in _ask_for_far(workspace, "")[:1]:
        workspace.compare_with(url)


def _ask_for_far(workspace: Workspace, start: str) -> list[str]:
    """It starts in the folder around the last such source."""
    last = next((each.place.rstrip("/") for each in workspace.recent if is_far(each)), "")
    around = last.rpartition("/")[0] + "/" if last.count("/") > 2 else last
    dialog = FarDialog(workspace, workspace.worker, start or around)
    chosen = dialog.chosen if dialog.exec() else []
    dialog.deleteLater()
    return chosen


def _ask_for_url(workspace: Workspace, title: str) -> str:
    dialog = UrlDialog(workspace, title)
    url = dialog.url if dialog.exec() else ""
    dialog.deleteLater()
    return url
