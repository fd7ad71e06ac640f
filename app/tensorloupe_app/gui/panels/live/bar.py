"""The strips above a live page: how its processes are doing, and the latest alert."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding
from tensorloupe_app.gui.kit.durations import duration
from tensorloupe_app.gui.kit.widgets import Line, button, column, label, row, tooltip
from tensorloupe_app.gui.process import cadence
from tensorloupe_app.gui.process.parts import identity
from tensorloupe_app.gui.process.vitals import Health, Vitals
from tensorloupe_app.gui.session.pulse import Pulse
from tensorloupe_app.gui.sheets.cells import SEVERITY_MARKS

_LONGEST_ALERT = 400
_LOOKS: dict[Health, tuple[str, str]] = {
    "attaching": ("○ Attaching", "muted"),
    "training": ("● Live", "good"),
    "held": ("● Held", "good"),
    "idle": ("○ Idle", "muted"),
    "stuck": ("▲ No progress", "warning"),
    "silent": ("▲ No answer", "warning"),
    "ended": ("■ Ended", "title"),
}
"""A title and its style."""


def _told(vitals: Vitals) -> str:
    status, seconds = vitals.status, vitals.step_seconds
    if status is None:
        return {"ended": "has ended", "silent": "does not answer"}.get(vitals.health, "")
    step, quiet = f"step {status.step:,}", duration(status.quiet)
    if vitals.health == "training" and seconds:
        pace = f"{1 / seconds:,.1f} steps/s" if seconds < 1 else f"{seconds:,.1f} s a step"
        return f"is at {step} · {pace}"
    return {
        "held": f"waits after {step} while that is kept",
        "idle": f"has taken no step for {quiet}, since {step}",
        "stuck": f"is inside a step, and has finished none for {quiet}, since {step}",
        "silent": f"does not answer: it is suspended or stuck. It was last seen at {step}.",
        "ended": f"has ended, at {step} or soon after. The page keeps what it has.",
    }.get(vitals.health, f"is at {step}")


class LiveBar(QWidget):
    def __init__(self, pulse: Pulse, *controls: QWidget) -> None:
        super().__init__()
        self._pulse = pulse
        self.health, self.line = Line(stretch=False), Line()
        self.pause = button("Pause", self.toggle_pause)
        self.pause.setToolTip("Only this page stands still. The process goes on.")
        self.pause.setMinimumWidth(self.fontMetrics().horizontalAdvance("Resume") + 30)
        self.trouble = label(wrap=True)
        self._banner = row(self.trouble, margins=(10, 5, 8, 5))
        self._banner.setObjectName("banner")
        self._banner.hide()
        bar = row(self.health, self.line, *controls, self.pause, margins=(10, 0, 8, 0))
        bar.setObjectName("header")
        bar.setMinimumHeight(self.pause.sizeHint().height() + 10)
        column(self, bar, self._banner)
        pulse.changed.connect(self._show)

    def toggle_pause(self) -> None:
        self._pulse.pause(not self._pulse.paused)

    def _show(self) -> None:
        paused, vitals = self._pulse.paused, self._pulse.vitals
        self.pause.setText("Resume" if paused else "Pause")
        if not vitals:
            return
        gravest = self._pulse.health
        is_well = gravest in ("training", "held", "idle")
        self.health.set(*(("‖ Paused", "warning") if paused and is_well else _LOOKS[gravest]))
        told = "     ".join(dict.fromkeys(f"{each.name} {_told(each)}" for each in vitals))
        if gravest == "training" and (left := self._pulse.rest_left) > cadence.NOTICED_REST_SECONDS:
            told += f" · values are read again in {duration(left)}, to spare the training"
        self.line.set(told)
        heard = [each.status for each in vitals if each.status]
        self.line.setToolTip(
            tooltip("\n".join(f"{s.name}: pid {s.pid} on {s.host}" for s in heard))
        )
        self.pause.setEnabled(paused or gravest != "ended")
        troubles = dict.fromkeys(f"In {s.name}: {told}" for s in heard for told in s.troubles)
        self.trouble.setText(text.printable(" ".join(troubles))[:_LONGEST_ALERT])
        self._banner.setVisible(bool(troubles))


class AlertNotice(QWidget):
    """The most urgent alert that has not been dismissed. Of equals it is the first."""

    chosen = Signal(object)

    def __init__(self, offer: QWidget) -> None:
        super().__init__()
        self.finding: Finding | None = None
        self._findings: Sequence[Finding] = ()
        self._dismissed: set[object] = set()
        self.sign, self.line = Line(stretch=False), label(wrap=True)
        self.go = button("Show", self._choose)
        dismiss = button("Dismiss", self.dismiss)
        banner = row(self.sign, self.line, self.go, offer, dismiss, margins=(10, 5, 8, 5), grow=1)
        banner.setObjectName("banner")
        column(self, banner)
        self.hide()

    def show_alerts(self, findings: Sequence[Finding]) -> None:
        self._findings = findings
        fresh = (f for f in findings if f.severity != "info" and identity(f) not in self._dismissed)
        self.finding = finding = min(fresh, key=_urgency, default=None)
        if finding:
            self.go.setVisible(bool(finding.tensors) or finding.step is not None)
            sign = SEVERITY_MARKS[finding.severity][0]
            self.sign.set(sign, "error" if finding.severity == "critical" else "warning")
            cut = "…" * (len(finding.message) > _LONGEST_ALERT)
            self.line.setText(text.printable(finding.message[:_LONGEST_ALERT]) + cut)
        self.setVisible(finding is not None)

    def dismiss(self) -> None:
        self._dismissed |= set(map(identity, self._findings))
        self.show_alerts(self._findings)

    def _choose(self) -> None:
        self.chosen.emit(self.finding)


def _urgency(finding: Finding) -> tuple[bool, bool]:
    return finding.severity != "critical", finding.kind not in ("nan", "inf")
