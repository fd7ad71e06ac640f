"""The tab of a process, or of its recording."""

from pathlib import Path

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QTabBar, QWidget

from tensorloupe.api.sources import SnapshotHolder
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.kit.widgets import button
from tensorloupe_app.gui.pages.actions import Need
from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.panels.live.bar import AlertNotice, LiveBar
from tensorloupe_app.gui.panels.live.flow import FlowPanel
from tensorloupe_app.gui.panels.live.relations import RelationsPanel
from tensorloupe_app.gui.process.parts import PARTS, split
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.session.steps.series import GONE, Series
from tensorloupe_app.gui.settings import Settings

_HINT = "Click a cell to {}; with Ctrl, to keep its curve. The wheel zooms."


class _Evidence(SnapshotHolder):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot


class LivePage(RunPage):
    FINDINGS = "Alerts"
    LAYOUT = "live-"
    STAGE_SHARE = 64

    keep_asked = Signal()

    def __init__(self, session: Session, series: Series, settings: Settings) -> None:
        self.series = series
        super().__init__(session, settings)
        self.steps_map.hint = _HINT.format(
            "see its curve" if series.is_recording else "look at its tensor"
        )
        self.flow = FlowPanel(session, series)
        self.lists.insertTab(1, self.flow, "Gradient flow")
        self.corner.addWidget(self.flow.controls)
        self.relations = RelationsPanel(session, series)
        self.lists.addTab(self.relations, "Dependencies")
        for panel, is_there in ((self.metadata, False), (self.relations, not series.is_recording)):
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
        self._evidence_buttons = self.evidence, offer
        for each in self._evidence_buttons:
            each.setToolTip("The values that were kept from the step of the first NaN or Inf")
        self.keep = button("Keep this step", self.keep_asked.emit)
        self.keep.setToolTip("The process waits between two steps while its values go to disk")
        self.bar = LiveBar(series.pulse, self.parts, self.evidence, self.keep)
        self.alert = AlertNotice(offer)
        self.strips.insertWidget(0, self.bar)
        self.strips.insertWidget(1, self.alert)
        if series.is_recording:
            self.bar.health.set("Recording", "title")
            self.bar.line.set(
                "Figures and alerts, without values. It is followed as it grows.", "muted"
            )
            self.keep.hide()

        self.parts.currentChanged.connect(self._choose_part)
        self.alert.chosen.connect(session.show_finding)
        series.alerted.connect(self.alert.show_alerts)
        session.cursor.timeline_changed.connect(self._note_parts)
        session.cursor.timeline_changed.connect(self.rows.sort_in_place)
        for signal in (session.cursor.step_changed, series.evidence_changed, series.pulse.changed):
            signal.connect(self._show_live)
        self.commands |= {
            "pause": self.bar.toggle_pause,
            "weights": lambda: series.show_part(""),
            "gradients": lambda: series.show_part("gradients"),
            "activations": lambda: series.show_part("activations"),
            "evidence": self.open_evidence,
            "flow": lambda: self.show_list(self.flow),
            "dependencies": lambda: self.show_list(self.relations),
        }
        self._show_controls()
        self._show_live()

    @property
    def _offers(self) -> set[Need]:
        offers: set[Need] = {"run", "series", "following"}
        return offers if self.series.is_recording else offers | {"values", "process"}

    def _step_buttons(self) -> tuple[QWidget, ...]:
        self.latest = button("Latest", lambda: self._cursor.go_to_step(None))
        self.latest.setToolTip("Keep to the latest step")
        return (self.latest,)

    @property
    def shows_tensor(self) -> bool:
        """The map stays if there will never be values to put in its place."""
        return super().shows_tensor and not (
            self.series.is_recording or self.series.has_lost_choice
        )

    @property
    def title(self) -> str:
        return str(self.sources[0]) if self.series.connection else super().title

    def _caption(self, row: int) -> str:
        return GONE if self.series.has_lost_choice else super()._caption(row)

    def refresh(self) -> None:
        super().refresh()
        self.flow.refresh()

    def zoom(self, factor: float | None) -> None:
        if self.flow.isAncestorOf(self.focusWidget() or self):
            self.flow.zoom(factor)
        else:
            super().zoom(factor)

    def holds(self, path: Path) -> bool:
        return self.series.is_recording and path.resolve() == self.sources[0].path.resolve()

    def open_steps(self, *columns: int) -> None:
        self.told.emit("Earlier steps have figures, but no values. “Keep this step” keeps some.")

    def open_evidence(self) -> None:
        if (evidence := self.series.evidence) is None:
            self.told.emit(
                "There is no evidence. Only watch() keeps it, once values go non-finite."
            )
        else:
            culprit = next((name for name in evidence.entries if "." not in name), None)
            self.wanted.emit([_Evidence(evidence)], culprit)

    def _choose_part(self, at: int) -> None:
        self.series.show_part(list(PARTS)[at])

    def _note_parts(self) -> None:
        names = self.series.history.names if self.series.history else ()
        self._measured = {split(name)[0] for name in names}

    def _show_live(self) -> None:
        session, series = self.session, self.series
        present = {"", series.part, *self._measured, *series.pulse.parts}
        with QSignalBlocker(self.parts):
            for at, part in enumerate(PARTS):
                self.parts.setTabEnabled(at, part in present)
            self.parts.setCurrentIndex(list(PARTS).index(series.part))
        for each in self._evidence_buttons:
            each.setVisible(series.evidence is not None)
        self.keep.setEnabled(session.sheet is not None and series.pulse.answers)
        self.latest.setEnabled(not session.cursor.keeps_to_latest)
        if self.stage.currentWidget() is self.tensor and not self.shows_tensor:
            self._show_selection()  # The process has ended.

    def _show_controls(self) -> None:
        super()._show_controls()
        self.flow.controls.setVisible(self.lists.currentWidget() is self.flow)
