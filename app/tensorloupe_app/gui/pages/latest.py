"""The tab of a comparison with a live side, or of a piece of a process."""

from tensorloupe_app.gui.pages.actions import Need
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.panels.live.bar import LiveBar
from tensorloupe_app.gui.panels.model.panel import ModelPanel
from tensorloupe_app.gui.process.copies import Copied, steps_text
from tensorloupe_app.gui.session.pulse import Pulse
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.sheets.compare import CompareSheet


class LatestPage(Page):
    def __init__(self, session: Session, pulse: Pulse, settings: Settings) -> None:
        super().__init__(session, settings, ModelPanel(session))
        self.bar = LiveBar(pulse)
        self.strips.insertWidget(0, self.bar)
        self.commands["pause"] = self.bar.toggle_pause

    @property
    def _offers(self) -> set[Need]:
        return {"values", "following"}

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
