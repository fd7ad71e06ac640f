"""Every action of the window, as one table, and the menus made from it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QObject
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu, QMenuBar

from tensorloupe_app.gui.kit.theme import SCHEMES
from tensorloupe_app.gui.kit.widgets import menu_text
from tensorloupe_app.gui.pages.actions import Command, Need
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.panels.model.panel import TITLES
from tensorloupe_app.gui.panels.tensor.panel import VIEWS
from tensorloupe_app.gui.plots.zoomable import ZOOM_STEP
from tensorloupe_app.gui.shell import commands, navigation
from tensorloupe_app.gui.shell.live_commands import (
    attach,
    compare_kept,
    compare_with_process,
    keep,
    list_kept,
    open_kept,
    save_kept,
)
from tensorloupe_app.gui.shell.runner import run_both
from tensorloupe_app.gui.shell.workspace import Workspace
from tensorloupe_app.gui.titles import short_names


class Item(NamedTuple):
    text: str
    keys: str
    """Shortcuts, separated by semicolons."""
    needs: Need
    run: Callable[[Workspace], object]
    is_on: Callable[[Workspace], bool] | None = None
    """For a toggle. Asked only while its need is met."""


class Submenu(NamedTuple):
    text: str
    needs: Need
    fill: Callable[[Workspace, QMenu], None]
    """Called each time that it opens."""


def _recent(workspace: Workspace, menu: QMenu) -> None:
    recent = workspace.recent
    for source, name in zip(recent, short_names(recent), strict=True):
        menu.addAction(menu_text(name), partial(workspace.open, [source]))
    menu.addSeparator()
    menu.addAction("Clear the list", workspace.forget_recent).setEnabled(bool(recent))


def _others(workspace: Workspace, menu: QMenu) -> None:
    """The other open sources, then the recent ones."""
    pages = (page for page in workspace.pages if isinstance(page, Page))
    opened = [source for page in pages for source in page.session.sources]
    known = {s.lasting or s: s for s in [*opened, *workspace.recent]}
    mine = workspace.page.session.sources[0]
    known.pop(mine.lasting or mine, None)
    for source, name in zip(known.values(), short_names(list(known.values())), strict=True):
        menu.addAction(menu_text(name), partial(workspace.compare_with, source))
    if not known:
        menu.addAction("No other source is open").setEnabled(False)


def _themes(workspace: Workspace, menu: QMenu) -> None:
    for scheme in SCHEMES:
        action = menu.addAction(f"&{scheme.capitalize()}", partial(workspace.set_scheme, scheme))
        action.setCheckable(True)
        action.setChecked(scheme == workspace.settings.scheme)


def _sorting(workspace: Workspace, menu: QMenu) -> None:
    rows = workspace.page.rows
    for at, heading in enumerate(rows.table.cells.headings):
        if heading.title:
            menu.addAction(heading.title, partial(rows.sort_by, at))


def _views() -> Iterator[Item]:
    for at, view in enumerate(VIEWS):
        needs: Need = "comparison" if view.FOR_PAIRS_ONLY else "values"
        yield Item(view.TITLE, f"Ctrl+{at + 1}", needs, partial(_on_page, commands.show_view, at))


def _on_page(command: Callable[..., None], argument: object, workspace: Workspace) -> None:
    command(workspace.page, argument)


def _own(command: Command) -> Callable[[Workspace], object]:
    """What the page in front does by that name."""
    return lambda workspace: workspace.page.commands[command]()


MENUS: dict[str, tuple[Item | Submenu | None, ...]] = {
    "&File": (
        Item("&Open file…", "Ctrl+O", "nothing", partial(commands.open_sources, folder=False)),
        Item(
            "Open &folder…", "Ctrl+Shift+O", "nothing", partial(commands.open_sources, folder=True)
        ),
        Item("Ope&n URL…", "Ctrl+Shift+U", "nothing", commands.open_url),
        Item("Open over ssh…", "", "nothing", commands.open_far),
        Item("Start page", "Ctrl+N", "nothing", Workspace.toggle_start, lambda w: w.is_at_start),
        Submenu("Open &recent", "nothing", _recent),
        Item("Re&load", "F5; Ctrl+R", "tab", lambda w: w.front.reload()),
        Item("Fetch th&is tensor", "", "withheld", lambda w: w.page.session.fetch_choice()),
        Item("Fetch e&verything", "Ctrl+Shift+F", "waiting", lambda w: w.page.session.scan()),
        None,
        Item("&Copy", "Ctrl+C", "figures", lambda w: commands.copy(w, w.front)),
        Item("Copy the tensor's name", "", "tensor", lambda w: navigation.copy_name(w.page)),
        Item("Copy the &summary", "Ctrl+Shift+C", "figures", commands.copy_summary),
        Item(
            "Save &plot as picture…", "Ctrl+S", "figures", lambda w: commands.save_plot(w, w.front)
        ),
        Item(
            "Save figure…", "", "figures", lambda w: commands.save_plot(w, w.front, as_figure=True)
        ),
        Item(
            "Save &table as CSV…",
            "Ctrl+Shift+S",
            "figures",
            lambda w: commands.save_table(w, w.front),
        ),
        Item("E&xport tensors…", "Ctrl+Shift+E", "values", lambda w: commands.export(w, w.page)),
        Item("Save report as &HTML…", "Ctrl+P", "report", commands.save_report),
        None,
        Item("Cl&uster…", "", "nothing", commands.edit_cluster),
        Item("Cancel the &work", "Ctrl+.", "tab", lambda w: w.worker.cancel_all()),
        Item("Clos&e", "Ctrl+W", "tab", lambda w: w.close_page(w.tabs.currentIndex())),
        Item("&Quit", "Ctrl+Q", "nothing", lambda w: w.window().close()),
    ),
    "&View": (
        Item("&Whole model", "Esc", "figures", lambda w: w.front.show_whole_model()),
        *(
            Item(title, f"Ctrl+Alt+{at}", "sheet", partial(navigation.show_model_view, title=title))
            for at, title in enumerate(TITLES, 1)
        ),
        None,
        *_views(),
        None,
        Item("M&ap", "Ctrl+Shift+M", "sheet", lambda w: commands.show_map(w.page)),
        Item("&Layers", "Ctrl+L", "sheet", lambda w: w.page.layers.tree.setFocus()),
        Item("&Table", "Ctrl+T", "sheet", partial(_on_page, commands.show_list, 0)),
        Item("R&ules", "Ctrl+J", "comparison", partial(_on_page, commands.show_list, 3)),
        Item("F&indings", "Ctrl+I", "sheet", partial(_on_page, commands.show_list, 1)),
        Item("&Metadata", "Ctrl+M", "sheet", partial(_on_page, commands.show_list, 2)),
        Submenu("S&ort by", "sheet", _sorting),
        None,
        Item(
            "Order of execution",
            "",
            "still",
            Workspace.toggle_order,
            lambda w: w.page.session.listing.by_execution,
        ),
        Item(
            "Stored codes",
            "",
            "codes",
            lambda w: w.page.model_notice.toggle_codes(),
            lambda w: not w.page.session.listing.decoded,
        ),
        Item(
            "Only the picture",
            "F11",
            "page",
            lambda w: w.page.arrangement.toggle_stage_alone(),
            lambda w: w.page.arrangement.is_stage_alone,
        ),
        None,
        Item("Zoom in", "Ctrl++; Ctrl+=", "zoom", lambda w: w.page.zoom(ZOOM_STEP)),
        Item("Zoom out", "Ctrl+-", "zoom", lambda w: w.page.zoom(1 / ZOOM_STEP)),
        Item("Zoom to fit", "Ctrl+0", "zoom", lambda w: w.page.zoom(None)),
        None,
        Submenu("T&heme", "nothing", _themes),
        Item("&Reset the layout", "", "page", lambda w: w.page.arrangement.forget()),
    ),
    "&Go": (
        Item("Find a&nything…", "Ctrl+K", "nothing", navigation.find),
        Item("&Filter…", "Ctrl+F", "figures", lambda w: commands.edit_filter(w.front)),
        Item("&Slice…", "Ctrl+E", "tensor", lambda w: commands.edit(w.page.tensor.slice)),
        Item("&Go to index…", "Ctrl+G", "tensor", lambda w: commands.go_to_index(w.page)),
        None,
        Item("&Back", "Ctrl+[", "back", lambda w: w.page.session.trail.go(-1)),
        Item("For&ward", "Ctrl+]", "forward", lambda w: w.page.session.trail.go(1)),
        Item("Next &layer", "Ctrl+Down", "tensor", partial(_on_page, navigation.step_layer, 1)),
        Item("&Previous layer", "Ctrl+Up", "tensor", partial(_on_page, navigation.step_layer, -1)),
    ),
    "&Compare": (
        Item("With &file…", "Ctrl+D", "values", partial(commands.compare_with, folder=False)),
        Item(
            "With f&older…", "Ctrl+Shift+D", "values", partial(commands.compare_with, folder=True)
        ),
        Item("&With URL…", "", "values", commands.compare_with_url),
        Item("With one over ssh…", "", "values", commands.compare_with_far),
        Submenu("With open or &recent", "values", _others),
        Item("With a r&unning process…", "", "values", compare_with_process),
        Item("Hol&d this tensor", "", "one tensor", navigation.hold),
        Item("With the h&eld tensor", "", "held", navigation.compare_with_held),
        None,
        Item("&Next change or finding", "F8; Alt+Down", "sheet", lambda w: w.page.step(1)),
        Item(
            "&Previous change or finding",
            "Shift+F8; Alt+Up",
            "sheet",
            lambda w: w.page.step(-1),
        ),
        Item(
            "&Hide identical pairs",
            "Ctrl+Shift+H",
            "comparison",
            lambda w: w.page.layers.hide_identical.toggle(),
            lambda w: w.page.layers.hide_identical.isChecked(),
        ),
        Item("To&kens that moved most", "Ctrl+7", "tokens", lambda w: w.page.show_tokens()),
        Item("Run &both on a prompt…", "", "two models", run_both),
        Item("&Swap A and B", "Ctrl+Shift+X", "comparison", lambda w: w.page.session.swap()),
        None,
        Item("P&air by hand…", "Ctrl+Shift+P", "pairing", lambda w: w.page.rules.pair()),
        Item("Change the &transforms…", "F2", "pairing", lambda w: w.page.rules.change()),
        Item("&Ignore…", "Ctrl+Shift+I", "pairing", lambda w: w.page.rules.ignore()),
        Item("Re&move the rule", "", "comparison", lambda w: w.page.rules.remove()),
        Item(
            "Inferen&ce of pairs",
            "Ctrl+Shift+N",
            "pairing",
            lambda w: w.page.rules.toggle_inference(),
            lambda w: w.page.session.rules.infer,
        ),
        Item("&Load rules…", "", "comparison", commands.load_rules),
        Item("Sa&ve rules…", "", "comparison", commands.save_rules),
        None,
        Item("Importance matri&x…", "", "survey", commands.choose_imatrix),
    ),
    "Hi&story": (
        Item("Open a &run's folder…", "", "nothing", partial(commands.open_run, folder=True)),
        Item(
            "Open &checkpoints as steps…", "", "nothing", partial(commands.open_run, folder=False)
        ),
        Item("Open the run as one &model", "", "checkpoints", _own("as model")),
        Item("Open these as a &history", "", "survey", lambda w: w.opener.switch(w.front)),
        Item("Open these as a &survey", "", "several", lambda w: w.opener.switch(w.front)),
        None,
        Item("Step sli&der", "Ctrl+Shift+L", "run", _own("slider")),
        Item("&Next step", "Alt+Right", "run", _own("next step")),
        Item("&Previous step", "Alt+Left", "run", _own("previous step")),
        Item("&First step", "Alt+Home", "run", _own("first step")),
        Item("Keep to the &latest step", "Alt+End", "run", _own("latest step")),
        None,
        Item("&Open this step", "Ctrl+Shift+T", "checkpoints", _own("open step")),
        Item("Compare with the step &before", "Ctrl+B", "checkpoints", _own("compare with last")),
        Item("Compare &two steps…", "Ctrl+Shift+B", "checkpoints", _own("compare steps")),
        None,
        Item("Cur&ves", "Ctrl+U", "run", _own("curves")),
        Item("&Keep or drop this curve", "Ctrl+Alt+K", "run", _own("keep curve")),
    ),
    "&Live": (
        Item("&Attach…", "Ctrl+Shift+A", "nothing", attach),
        Item("&Pause or resume", "Ctrl+Space; Pause", "following", _own("pause")),
        None,
        Item("&Weights", "Alt+1", "series", _own("weights")),
        Item("&Gradients", "Alt+2", "series", _own("gradients")),
        Item("Acti&vations", "Alt+3", "series", _own("activations")),
        Item("&Evidence", "Alt+4", "process", _own("evidence")),
        None,
        Item("Gradient &flow", "Ctrl+Shift+G", "series", _own("flow")),
        Item("&Dependencies", "Ctrl+Shift+Y", "process", _own("dependencies")),
        None,
        Item("&Keep this step", "Ctrl+Shift+K", "process", keep),
        Submenu("&Compare with a kept step", "kept", partial(list_kept, compare_kept)),
        Submenu("&Open a kept step", "kept", partial(list_kept, open_kept)),
        Submenu("&Save a kept step", "kept", partial(list_kept, save_kept)),
    ),
    "&Help": (
        Item("&Manual", "F1", "nothing", navigation.show_manual),
        Item("Try the &demo", "", "nothing", Workspace.try_demo),
        Item("&About tensorloupe", "", "nothing", commands.about),
    ),
}


class Menus(QObject):
    def __init__(self, bar: QMenuBar, workspace: Workspace) -> None:
        super().__init__(bar)
        self._workspace = workspace
        self.actions: dict[str, QAction] = {}
        """By their text, without its ampersand."""
        self._items: dict[str, Item | Submenu] = {}
        for title, items in MENUS.items():
            menu = QMenu(title, bar)
            bar.addMenu(menu)
            for item in items:
                if item is None:
                    menu.addSeparator()
                else:
                    name = item.text.replace("&", "")
                    self.actions[name], self._items[name] = self._add(menu, item), item

    def menu_of(self, *names: str) -> QMenu:
        menu = QMenu(self._workspace)
        menu.addActions([self.actions[name] for name in names])
        return menu

    def enable(self, met: set[Need]) -> None:
        for name, action in self.actions.items():
            item = self._items[name]
            action.setEnabled(item.needs in met)
            if isinstance(item, Item) and item.is_on:
                action.setChecked(item.needs in met and item.is_on(self._workspace))

    def _refill(self, menu: QMenu, item: Submenu) -> None:
        menu.clear()
        item.fill(self._workspace, menu)

    def _add(self, menu: QMenu, item: Item | Submenu) -> QAction:
        if isinstance(item, Submenu):
            submenu = QMenu(item.text, menu)
            submenu.aboutToShow.connect(partial(self._refill, submenu, item))
            menu.addMenu(submenu)
            return submenu.menuAction()
        action = menu.addAction(item.text)
        action.setShortcuts(QKeySequence.listFromString(item.keys))
        action.setObjectName("item")
        action.setCheckable(item.is_on is not None)
        action.triggered.connect(partial(self._run, item))
        return action

    def _run(self, item: Item, *_: object) -> None:
        item.run(self._workspace)
        if item.is_on:
            self.enable(self._workspace.needs_met)
