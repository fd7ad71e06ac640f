"""The tabs of a process, of its recording, and of a comparison with a live side."""

from pathlib import Path

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QTabBar, QWidget

from tensorloupe.api.sources import SnapshotHolder
from tensorloupe.system.paths import path_of
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.kit.widgets import button
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.panels.live.bar import AlertNotice, LiveBar
from tensorloupe_app.gui.panels.live.flow import FlowPanel
from tensorloupe_app.gui.panels.live.relations import RelationsPanel
from tensorloupe_app.gui.panels.overview import OverviewPanel
from tensorloupe_app.gui.process.copies import Copied, steps_text
from tensorloupe_app.gui.process.parts import PARTS, split
from tensorloupe_app.gui.session.latest import RefreshingSession
from tensorloupe_app.gui.session.series import GONE, LiveSession
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.sheets.compare import CompareSheet

_HINT = "Click a cell to {}; with Ctrl, to keep its curve. The wheel zooms."


class _Evidence(SnapshotHolder):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot


class LivePage(RunPage):
    FINDINGS = "Alerts"
    LAYOUT = "live-"
    STAGE_SHARE = 64

    keep_asked = Signal()

    def __init__(self, session: LiveSession, settings: Settings) -> None:
        self.live = session
        super().__init__(session, settings)
        self.steps_map.hint = _HINT.format(
            "see its curve" if session.is_recording else "look at its tensor"
        )
        self.flow = FlowPanel(session)
        self.lists.insertTab(1, self.flow, "Gradient flow")
        self.corner.addWidget(self.flow.controls)
        self.relations = RelationsPanel(session)
        self.lists.addTab(self.relations, "Dependencies")
        for panel, is_there in ((self.metadata, False), (self.relations, not session.is_recording)):
            self.lists.setTabVisible(self.lists.indexOf(panel), is_there)

        self._measured: set[str] = set()
        """The parts that have series."""
        self.parts = QTabBar()
        self.parts.setAccessibleName("Part of the process")
        self.parts.setExpanding(False)
        self.parts.setUsesScrollButtons(False)
        for title in PARTS.values():
            self.parts.addTab(title)
        self.evidence, offer = (button("Evidence", self.open_evidence) for _ in range(2))
        self._offers = self.evidence, offer
        for each in self._offers:
            each.setToolTip("The values that were kept from the step of the first NaN or Inf")
        self.keep = button("Keep this step", self.keep_asked.emit)
        self.keep.setToolTip("The process waits between two steps while its values go to disk")
        self.bar = LiveBar(session.pulse, self.parts, self.evidence, self.keep)
        self.alert = AlertNotice(offer)
        self.strips.insertWidget(0, self.bar)
        self.strips.insertWidget(1, self.alert)
        if session.is_recording:
            self.bar.health.set("Recording", "title")
            self.bar.line.set(
                "Figures and alerts, without values. It is followed as it grows.", "muted"
            )
            self.keep.hide()

        self.parts.currentChanged.connect(self._choose_part)
        self.alert.chosen.connect(session.show_finding)
        session.alerted.connect(self.alert.show_alerts)
        session.timeline_changed.connect(self._note_parts)
        session.timeline_changed.connect(self.rows.sort_in_place)
        for signal in (session.step_changed, session.evidence_changed, session.pulse.changed):
            signal.connect(self._show_live)
        self._show_controls()
        self._show_live()

    def _step_buttons(self) -> tuple[QWidget, ...]:
        self.latest = button("Latest", lambda: self.live.go_to_step(None))
        self.latest.setToolTip("Keep to the latest step")
        return (self.latest,)

    @property
    def shows_tensor(self) -> bool:
        """The map stays if there will never be values to put in its place."""
        return super().shows_tensor and not (self.live.is_recording or self.live.obstacle == GONE)

    @property
    def title(self) -> str:
        connection = self.live.connection
        return connection.source_of("") if connection else super().title

    def _caption(self, row: int) -> str:
        return GONE if self.live.obstacle == GONE else super()._caption(row)

    def refresh(self) -> None:
        super().refresh()
        self.flow.refresh()

    def zoom(self, factor: float | None) -> None:
        if self.flow.isAncestorOf(self.focusWidget() or self):
            self.flow.zoom(factor)
        else:
            super().zoom(factor)

    def holds(self, path: Path) -> bool:
        return self.live.is_recording and path.resolve() == path_of(self.live.given[0]).resolve()

    def show_list(self, panel: QWidget) -> None:
        self.lists.setCurrentWidget(panel)
        panel.setFocus()

    def open_steps(self, *columns: int) -> None:
        self.told.emit("Earlier steps have figures, but no values. “Keep this step” keeps some.")

    def open_evidence(self) -> None:
        if (evidence := self.live.evidence) is None:
            self.told.emit("There is no evidence. It is kept once values go non-finite.")
        else:
            culprit = next((name for name in evidence.entries if "." not in name), None)
            self.wanted.emit([_Evidence(evidence)], culprit)

    def _choose_part(self, at: int) -> None:
        self.live.show_part(list(PARTS)[at])

    def _note_parts(self) -> None:
        names = self.live.history.names if self.live.history else ()
        self._measured = {split(name)[0] for name in names}

    def _show_live(self) -> None:
        session = self.live
        present = {"", session.part, *self._measured, *session.pulse.parts}
        with QSignalBlocker(self.parts):
            for at, part in enumerate(PARTS):
                self.parts.setTabEnabled(at, part in present)
            self.parts.setCurrentIndex(list(PARTS).index(session.part))
        for each in self._offers:
            each.setVisible(session.evidence is not None)
        self.keep.setEnabled(session.sheet is not None and session.pulse.answers)
        self.latest.setEnabled(not session.keeps_to_latest)
        if self.stage.currentWidget() is self.tensor and not self.shows_tensor:
            self._show_selection()  # The process has ended.

    def _show_controls(self) -> None:
        super()._show_controls()
        self.flow.controls.setVisible(self.lists.currentWidget() is self.flow)


class RefreshingPage(Page):
    def __init__(self, session: RefreshingSession, settings: Settings) -> None:
        super().__init__(session, settings, OverviewPanel(session))
        self.bar = LiveBar(session.pulse)
        self.strips.insertWidget(0, self.bar)

    @property
    def _whole_caption(self) -> str:
        snapshots = self.session.sheet.snapshots if self.session.sheet else ()
        return self._when([snapshot.span() for snapshot in snapshots])

    def _caption(self, row: int) -> str:
        sheet = self.session.sheet
        assert sheet is not None
        names = (
            sheet.counterparts(row)[:2] if isinstance(sheet, CompareSheet) else [sheet.names[row]]
        )
        entries = (
            s.entries.get(name or "") for s, name in zip(sheet.snapshots, names, strict=True)
        )
        arrays = (entry.array if entry else None for entry in entries)
        when = self._when([a.steps if isinstance(a, Copied) else None for a in arrays])
        return " · ".join(filter(None, (when, super()._caption(row))))

    def _when(self, spans: list[tuple[int, int] | None]) -> str:
        sides = ("A at", "B at") if self.is_comparison else ("values of",)
        told = (
            f"{side} {steps_text(span)}" for side, span in zip(sides, spans, strict=False) if span
        )
        return ", ".join(told)
