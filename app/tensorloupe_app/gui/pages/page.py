"""One tab of the window: a source, or the comparison of two, with all its panels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import ClassVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import (
    QApplication,
    QHBoxLayout,
    QMenu,
    QPushButton,
    QStackedWidget,
    QTabWidget,
    QToolButton,
    QWidget,
)

from tensorloupe.storage.source import Source
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.kit.crumbs import Crumbs
from tensorloupe_app.gui.kit.widgets import (
    Covered,
    Line,
    button,
    column,
    label,
    menu_text,
    row,
    tooltip,
)
from tensorloupe_app.gui.pages.actions import Command, Need
from tensorloupe_app.gui.pages.arrangement import Arrangement
from tensorloupe_app.gui.panels.layers import LayersPanel
from tensorloupe_app.gui.panels.lists.findings import FindingsPanel
from tensorloupe_app.gui.panels.lists.metadata import MetadataPanel
from tensorloupe_app.gui.panels.lists.rows import RowsPanel
from tensorloupe_app.gui.panels.lists.rules import RulesPanel
from tensorloupe_app.gui.panels.notices import ExportNotice, FetchNotice, ModelNotice, VersionNotice
from tensorloupe_app.gui.panels.overview import Overview
from tensorloupe_app.gui.panels.tensor.changes import ChangesView
from tensorloupe_app.gui.panels.tensor.panel import VIEWS, TensorPanel
from tensorloupe_app.gui.requests.worker import Channel
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.sheets.remarks import Target
from tensorloupe_app.gui.titles import short_names


class Page(QWidget):
    WHOLE: ClassVar[str] = "Whole model"
    FINDINGS: ClassVar[str] = "Findings"
    LAYOUT: ClassVar[str] = ""
    """What sets its layout apart in the settings."""
    STAGE_SHARE: ClassVar[int] = 80
    """Of its height, in percent."""
    ZOOMS_WHOLE: ClassVar[bool] = False
    """Whether the menu zooms its map, and not only a tensor."""

    wanted = Signal(object, object)
    """With one or two sources for a page of their own, and the tensor to choose there."""
    replaced = Signal(object)
    """With a source to open in its place."""
    told = Signal(str)
    changed = Signal()
    """Something that the window's title, menus or status bar show."""

    def __init__(self, session: Session, settings: Settings, overview: Overview) -> None:
        super().__init__()
        self.session = session
        self.commands: dict[Command, Callable[[], object]] = {}
        self.opener: Callable[[], None] | None = None
        """While it is not known whether its source is a model, this finds that out."""
        session.setParent(self)
        session.thresholds = settings.thresholds
        session.listing = session.listing._replace(by_execution=settings.by_execution)
        self.names = short_names(session.sources)
        self.layers = LayersPanel(session)
        self.overview = overview
        self.tensor = TensorPanel(session)
        self.rows, self.findings = RowsPanel(session), FindingsPanel(session, settings)
        self.metadata = MetadataPanel(session)
        self.rules = RulesPanel(session, self)
        self.rules.hide()

        self.notice = label(wrap=True)
        self.remedy = button("", self._remedy)
        self.choices = QPushButton("Choose one")
        self.choices.setMenu(QMenu(self.choices))
        self._banner = row(self.notice, self.choices, self.remedy, margins=(10, 5, 8, 5), grow=0)
        self._banner.setObjectName("banner")
        self.versions, self.exports = VersionNotice(session), ExportNotice(session.worker)
        self.fetching, self.model_notice = FetchNotice(session), ModelNotice(session)
        self.heading, self.caption = Crumbs(), Line("muted")
        self.arrows = {way: _arrow(way, session) for way in (-1, 1)}
        self.back = button(self.WHOLE, self.show_whole_model)
        header = row(
            *self.arrows.values(),
            self.back,
            self.heading,
            self.caption,
            grow=4,
            margins=(4, 4, 8, 4),
        )
        header.setObjectName("header")
        header.setFixedHeight(self.layers.header.sizeHint().height())
        self.stage = QStackedWidget()
        self.stage.addWidget(self.overview)
        self.stage.addWidget(self.tensor)
        self.lists = QTabWidget()
        self.lists.setAccessibleName("Lists")
        for panel in (self.rows, self.findings, self.metadata):
            self.lists.addTab(panel, "")
        if self.is_comparison:
            self.lists.insertTab(1, self.rules, "Rules")
        self._scope = Line("muted", stretch=False)
        self.lists.setCornerWidget(QWidget())
        self.corner = QHBoxLayout(self.lists.cornerWidget())
        self.corner.setContentsMargins(8, 2, 8, 2)
        self.corner.setSpacing(12)
        self.corner.addWidget(self._scope)

        top = QWidget()
        self.upper = column(top, header, self.stage)
        self.upper.setStretch(1, 1)
        side, main = (self.layers, self.tensor.facts), (top, self.lists)
        self.arrangement = Arrangement(settings, self.LAYOUT, self.STAGE_SHARE, side, main)
        self.cover = Covered(self.arrangement, surface=False)
        notices = self._banner, self.versions, self.model_notice, self.fetching, self.exports
        self.strips = column(self, *notices, self.cover)
        self.strips.setStretch(len(notices), 1)

        self._is_led_by_table = False
        """Whether the table has had the keyboard since the tree last did."""
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._note_focus)
        overview.verdict.followed.connect(self._follow)
        for change in (overview.view_changed, session.sliced):
            change.connect(self.changed)
        self.heading.chosen.connect(session.choose_above)
        self.findings.counted.connect(self._count_findings)
        self.metadata.counted.connect(self._count_metadata)
        self.rules.counted.connect(self._count_rules)
        self.rules.refused.connect(self.exports.say)
        self._count_findings(0)
        self._count_metadata(0)
        session.state_changed.connect(self.show_state)
        for signal in (
            session.selection_changed,
            session.shown_changed,
            session.figures_changed,
            session.surveyor.changed,
        ):
            signal.connect(self._show_selection)

    @property
    def sources(self) -> tuple[Source, ...]:
        """What was opened."""
        return self.session.steps.given

    @property
    def needs_met(self) -> set[Need]:
        session, sheet = self.session, self.session.sheet
        needs: dict[Need, object] = {
            "tab": True,
            "page": True,
            "sheet": sheet,
            "figures": sheet,
            "report": sheet and self.is_comparison,
            "several": len(self.sources) > 2,
            "tensor": self.shows_tensor,
            "one tensor": self.shows_tensor and not self.is_comparison,
            "zoom": session.row is not None or self.ZOOMS_WHOLE,
            "comparison": sheet and self.is_comparison,
            "pairing": sheet and self.is_comparison and sheet.IS_MODEL,
            "two models": session.can_run_both,
            "waiting": session.state == "waiting",
            "withheld": session.withheld_of_choice,
            "tokens": sheet and sheet.embedding is not None,
            "back": session.trail.can_go(-1),
            "forward": session.trail.can_go(1),
            "still": sheet and sheet.IS_MODEL and session.steps.IS_STILL,
            "codes": (survey := session.surveyor.survey) and survey.has_codes,
        }
        return {need for need, met in needs.items() if met} | (self._offers if sheet else set())

    @property
    def _offers(self) -> set[Need]:
        """What this kind of page gives, once it has a sheet."""
        return {"values"}

    @property
    def is_comparison(self) -> bool:
        return len(self.session.sources) == 2

    @property
    def shows_tensor(self) -> bool:
        return self.session.row is not None

    @property
    def title(self) -> str:
        return " ⇄ ".join(self.names)

    @property
    def _sides(self) -> str:
        survey, names = self.session.surveyor.survey, list(self.names)
        for side, is_adapter in enumerate(survey.adapters if survey and self.is_comparison else ()):
            names[side] += " (adapter)" * is_adapter
        return f"A  {names[0]}   ⇄   B  {names[1]}" if self.is_comparison else names[0]

    @property
    def _whole_caption(self) -> str:
        sheet, survey = self.session.sheet, self.session.surveyor.survey
        return survey.architecture if survey else sheet.about if sheet else ""

    def _caption(self, row: int) -> str:
        return self.session.sheet.caption(row) if self.session.sheet else ""

    @property
    def summary(self) -> str:
        sheet = self.session.sheet
        if sheet is None:
            return ""
        return f"{self._sides}   ·   {sheet.summary()}" if self.is_comparison else sheet.summary()

    @property
    def trouble(self) -> str:
        """What the page says is wrong, if anything."""
        session = self.session
        damage = (
            [told for s in session.sheet.snapshots for told in s.damage] if session.sheet else []
        )
        return session.trouble or " ".join(dict.fromkeys(damage)) or self._slip

    @property
    def _slip(self) -> str:
        """What is wrong with the user's request, which no reload would mend."""
        faults = list(self.session.faults.values())
        if not faults:
            return self.session.not_found
        others = f" So are {len(faults) - 1:,} more." if len(faults) > 1 else ""
        return f"{faults[0]} That rule is left out.{others}"

    @property
    def snapshots(self) -> tuple[Snapshot, ...]:
        return self.session.sheet.snapshots if self.session.sheet else ()

    def reload(self) -> None:
        (self.opener or self.session.reload)()

    def holds(self, path: Path) -> bool:
        """Whether it is one of the page's files that no open snapshot knows of."""
        return False

    def show_whole_model(self) -> None:
        self.session.choose_layer(None)

    def step(self, direction: int) -> None:
        self.session.step(direction, self.rows.rows if self._is_led_by_table else None)

    def _note_focus(self, _: QWidget | None, now: QWidget | None) -> None:
        if now is self.rows.table or now is self.layers.tree:
            self._is_led_by_table = now is self.rows.table

    def _follow(self, target: Target) -> None:
        session, lists = (
            self.session,
            {"rows": self.rows, "findings": self.findings, "metadata": self.metadata},
        )
        if isinstance(target, Finding):
            session.show_finding(target)
        elif isinstance(target, tuple) and session.sheet:
            session.choose(session.sheet.row_of.get(target[0]))
        elif target == "tokens":
            self.show_tokens()
        elif isinstance(target, str):
            self.show_list(lists[target])

    def show_list(self, panel: QWidget) -> None:
        if self.arrangement.is_stage_alone:
            self.arrangement.toggle_stage_alone()
        self.lists.setCurrentWidget(panel)
        panel.setFocus()

    def show_tokens(self) -> None:
        if self.session.sheet and (row := self.session.sheet.embedding) is not None:
            self.session.choose(row)
            self.tensor.show_view(VIEWS.index(ChangesView))

    def refresh(self) -> None:
        """Colour every plot anew."""
        self.overview.refresh()
        self.tensor.refresh()

    def zoom(self, factor: float | None) -> None:
        if not self.shows_tensor:
            self.overview.zoom(factor)
        elif not self.tensor.view.message:
            self.tensor.view.zoom(factor)

    def shut(self) -> None:
        self.arrangement.save()
        for channel in self.findChildren(Channel):
            channel.drop()
        self.session.close()

    def show_state(self) -> None:
        state, trouble = self.session.state, self.trouble
        if state == "opening":  # A and B may have been swapped.
            self.names = short_names(self.session.sources)
        self.cover.say(
            {"opening": f"Opening {self.title}…", "failed": trouble}.get(state, ""),
            error=state == "failed",
        )
        hints = {
            "failed": "This folder holds several models."
            if self.session.choices
            else "Open another source, or try again once this one is mended.",
            "stale": f"{trouble} What is shown is from before that.",
        }
        self.notice.setText(text.printable(hints.get(state, trouble)))
        self.remedy.setText({"stopped": "Resume", "failed": "Try again"}.get(state, "Reload"))
        self.remedy.setVisible(trouble != self._slip)
        self._offer_choices()
        self._banner.setVisible(bool(trouble))
        self._show_selection()

    def _offer_choices(self) -> None:
        choices, (first, *others) = self.session.choices, self.sources
        is_offered = self.session.state == "failed" and first.kind == "path" and not others
        self.choices.setVisible(is_offered and bool(choices))
        self.choices.menu().clear()
        for name in choices if is_offered else ():
            self.choices.menu().addAction(
                menu_text(name), partial(self.replaced.emit, first.path / name)
            )

    def _remedy(self) -> None:
        if self.session.state == "stopped":
            self.session.scan()
        else:
            self.reload()

    def _show_selection(self) -> None:
        session = self.session
        sheet, chosen = session.sheet, session.row
        self.stage.setCurrentWidget(self.tensor if self.shows_tensor else self.overview)
        self.tensor.facts.setVisible(self.shows_tensor)
        self.heading.is_name = chosen is not None
        for way, arrow in self.arrows.items():
            arrow.setEnabled(session.trail.can_go(way))
        self.back.setVisible(chosen is not None or session.scope is not None)
        if sheet and chosen is not None:
            self.heading.set(sheet.names[chosen])
            self.caption.set(self._caption(chosen))
        else:
            self.heading.set(self._sides)
            self.heading.setToolTip(tooltip("\n".join(map(str, self.sources))))
            self.caption.set(self._whole_caption)
        if sheet:
            self._entitle(self.rows, sheet.ROWS_TITLE)
            count, total = int(session.in_view().sum()), len(sheet.names)
            layer = f" in {sheet.layer_name(session.scope)}" if session.scope else ""
            self._scope.set(f"{count:,} of {total:,}{layer}" if count < total else "")
            self.lists.cornerWidget().adjustSize()
        self.changed.emit()

    def _entitle(self, panel: QWidget, title: str) -> None:
        self.lists.setTabText(self.lists.indexOf(panel), title)

    def _count_rules(self, count: int) -> None:
        self._entitle(self.rules, f"Rules ({count:,})" if count else "Rules")

    def _count_findings(self, count: int) -> None:
        self._entitle(self.findings, f"{self.FINDINGS} ({count:,})" if count else self.FINDINGS)

    def _count_metadata(self, count: int) -> None:
        told = text.counted(count, "change matters", "changes matter")
        self._entitle(self.metadata, f"Metadata ({told})" if count else "Metadata")


def _arrow(way: int, session: Session) -> QToolButton:
    arrow, name = QToolButton(), "Back" if way < 0 else "Forward"
    arrow.setObjectName("arrow")
    arrow.setText("‹" if way < 0 else "›")
    arrow.setAccessibleName(name)
    arrow.setToolTip(name)
    arrow.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    arrow.clicked.connect(partial(session.trail.go, way))
    return arrow
