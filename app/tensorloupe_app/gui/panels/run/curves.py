"""One figure of a few tensors over the steps, with a key that reads them at a step."""

import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from PySide6.QtCore import QModelIndex, Qt, Signal
from PySide6.QtGui import QKeyEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QFrame, QHBoxLayout, QWidget

from tensorloupe.report.view.scales import LOGARITHMIC_FROM
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.names import split_name
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import Tone
from tensorloupe_app.gui.kit.widgets import button, column, row
from tensorloupe_app.gui.panels.run.measure_box import chosen_of
from tensorloupe_app.gui.plots import new_chart
from tensorloupe_app.gui.plots.zoomable import ARROWS, ZOOM_STEP
from tensorloupe_app.gui.requests.curves import Trace, Traces
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.cells import Cell, Heading, figure
from tensorloupe_app.gui.sheets.facts import share_cell
from tensorloupe_app.gui.sheets.timeline import NORM, Timeline
from tensorloupe_app.gui.tables.table import Table

if TYPE_CHECKING:
    from tensorloupe_app.gui.plots.chart import Chart

# Each has a shape as well as a colour: pyqtgraph's name for it, and its character.
_STYLES: tuple[tuple[Tone, str, str], ...] = (
    ("accent", "o", "●"),
    ("warning", "s", "■"),
    ("added", "t", "▼"),
    ("removed", "d", "◆"),
    ("text", "t1", "▲"),
    ("muted", "t2", "▶"),
    ("critical", "t3", "◀"),
)
_MOST_SYMBOLS = 40
_KEY_DIGITS = 24, 64


class Curves(QFrame):
    """The chart and its key, which are saved as one picture."""

    step_chosen = Signal(object)
    """With a column."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("surface")
        paint.mark_as_plot(self, "Curves")
        self.traces: Traces | None = None
        self.chart: Chart | None = None
        self.kept: Sequence[str] = ()
        self.key = Table("Key to the curves")
        self.key.setObjectName("beside")
        self.key.stretch_limits = 6, 1000
        self.key.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.key.setSelectionMode(Table.SelectionMode.NoSelection)
        self.key.setAlternatingRowColors(False)
        self._column = self._column_read = 0
        self._styles: dict[str, int] = {}
        self._shown_styles: list[tuple[Tone, str, str]] = []
        self._logarithmic = self._zoomed = False
        self._layout = QHBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(0)
        self._layout.addWidget(self.key, 0, Qt.AlignmentFlag.AlignRight)

    def show_traces(self, traces: Traces, logarithmic: bool) -> None:
        self.traces, self._logarithmic = traces, logarithmic
        chart = self.chart = self.chart or self._new_chart()
        x = traces.timeline.numbers.astype(float)
        with np.errstate(all="ignore"):
            heights = np.log10(traces.values) if logarithmic else traces.values
        finite = heights[np.isfinite(heights)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        margin = high / 10 - low / 10 or (0.1 if logarithmic else abs(high) / 10)
        most = sys.float_info.max
        chart.clear()
        if not self._zoomed:
            end = x[-1] if x.size > 1 else x[0] + 10
            spare = (end - x[0]) / 50
            chart.set_axis(0, "", (x[0] - spare, end + spare))
        span = max(low - margin, -most), min(high + 2 * margin, most)
        chart.set_axis(1, "", span, logarithmic=logarithmic)
        self._keep_styles([traces.timeline.names[at] for at in traces.rows])
        for y, (colour, symbol, _) in zip(heights, self._shown_styles, strict=True):
            chart.add_line(x, y, colour, width=2 if x.size <= _MOST_SYMBOLS else 1)
            at = _thinned(np.isfinite(y), x.size)
            chart.add_points(x[at], y[at], colour, size=7, alpha=255, symbol=symbol)
        if (at := _thinned(traces.bad.any(axis=0), x.size)).size:
            top = np.full(at.size, min(high + 1.2 * margin, most))
            chart.add_points(x[at], top, "nan", size=10, alpha=255, symbol="x")
        self.show_column(self._column)

    def _keep_styles(self, names: Sequence[str]) -> None:
        """A tensor keeps its style, unless it comes back when another has taken that."""
        taken: dict[str, int] = {}
        for name in reversed(self._styles):
            if name in names and self._styles[name] not in taken.values():
                taken[name] = self._styles[name]
        for name in (name for name in names if name not in taken):
            ever, now = list(self._styles.values()), list(taken.values())
            taken[name] = min(range(len(_STYLES)), key=lambda at: (now.count(at), ever.count(at)))
            self._styles.pop(name, None)
            self._styles[name] = taken[name]
        self._shown_styles = [_STYLES[taken[name]] for name in names]

    def show_column(self, column: int) -> None:
        self._column = column
        if self.traces and self.chart and column < len(self.traces.timeline.steps):
            self.chart.mark(float(self.traces.timeline.numbers[column]))
            self._read(column)

    def zoom(self, factor: float | None) -> None:
        if self.chart and factor:
            self.chart.zoom(factor)
        elif self.traces:
            self._zoomed = False
            self.show_traces(self.traces, self._logarithmic)

    def all_texts(self) -> Iterable[Sequence[str]]:
        if self.traces is None:
            return ()
        timeline, measure, rows, _, _ = self.traces
        columns = [timeline.exact_texts(measure, at) for at in rows]
        lines = zip(map(str, timeline.numbers.tolist()), *columns, strict=True)
        return chain([["step", *(timeline.names[at] for at in rows)]], lines)

    def selected_texts(self) -> Iterable[Sequence[str]]:
        return self.all_texts()

    def selected_count(self) -> int:
        return self.traces.values.size if self.traces else 0

    def _new_chart(self) -> "Chart":
        chart = new_chart("Chart of the curves")
        chart.setProperty("plot", False)
        chart.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        chart.zoomed.connect(self._note_zoom)
        chart.pointed.connect(self._point)
        chart.clicked.connect(self._choose)
        self._layout.insertWidget(0, chart, 1)
        return chart

    def _note_zoom(self) -> None:
        self._zoomed = True

    def _nearest(self, x: float) -> int:
        return int(np.abs(self.traces.timeline.numbers - x).argmin()) if self.traces else 0

    def _point(self, x: float | None) -> None:
        if (column := self._column if x is None else self._nearest(x)) != self._column_read:
            self._read(column)

    def _choose(self, x: float) -> None:
        self.step_chosen.emit(self._nearest(x))

    def _read(self, column: int) -> None:
        if self.traces is None or column >= len(self.traces.timeline.steps):
            return
        timeline, measure, rows, values, bad = self.traces
        lines, self._column_read = [], column
        for at, (tone, _, sign) in enumerate(self._shown_styles):
            name, value = timeline.names[rows[at]], float(values[at, column])
            known = None if np.isnan(value) else value
            written = share_cell if measure.is_share else figure
            cell = written(known, sampled=bool(timeline.is_estimated[rows[at]]))
            if bad[at, column] and measure.figure != "bad":
                told = timeline.describe(measure, rows[at], column)
                cell = Cell("× not finite" if known is None else f"× {cell.text}", told, "critical")
            note = timeline.history.notes.get(name)
            title = Cell(f"{split_name(name)[-1]} ({note})" if note else name, name)
            kept = Cell("kept" if name in self.kept else "", tone="muted")
            lines.append((Cell(sign, tone=tone), title, kept, cell))
        step = f"step {timeline.steps[column].number:,}"
        width = max(len(step), 12)
        headings = Heading("", 2), Heading(measure.title, 0), Heading("", 4 if self.kept else 1)
        self.key.renew_rows((*headings, Heading(step, width, True)), lines)

    def resizeEvent(self, event: QResizeEvent) -> None:
        least, most = (self.fontMetrics().horizontalAdvance("0") * n for n in _KEY_DIGITS)
        self.key.setFixedWidth(min(max(self.width() * 2 // 5, least), most))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if move := ARROWS.get(event.key(), (0, 0))[1]:
            self.step_chosen.emit(self._column + move)
        elif event.text() in ("+", "=", "-", "0"):
            self.zoom({"-": 1 / ZOOM_STEP, "0": None}.get(event.text(), ZOOM_STEP))
        else:
            super().keyPressEvent(event)


def _thinned(wanted: ArrayLike, steps: int) -> Array:
    """The steps that get a symbol: in a long run only some, and the same ones as it grows."""
    every = 1 if steps <= _MOST_SYMBOLS else 2 << (2 * steps // _MOST_SYMBOLS).bit_length()
    return np.flatnonzero(wanted)[::every]


class CurvesPanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.curves = Curves()
        self.measure = QComboBox()
        self.measure.setAccessibleName("The figure that the curves show")
        chosen_of(self.measure, session.cursor.measures, NORM)
        self.logarithmic = QCheckBox("Log scale")
        self.keep = button("Keep this curve", self._keep)
        self.controls = row(self.keep, self.logarithmic, self.measure, margins=(0, 0, 0, 0))
        """For the page to place."""
        column(self, self.curves)
        self.setFocusProxy(self.curves)
        self._scale_is_chosen = False
        self._occasion: object = None
        """On which the notable tensors that are shown were picked."""
        self._asked_on: object = None
        self._asked_of: Timeline | None = None
        self._tracer = session.channel(self)
        self._tracer.answered.connect(self._show)
        self.measure.currentIndexChanged.connect(self._take_measure)
        self.logarithmic.clicked.connect(self._take_scale)
        self.curves.step_chosen.connect(session.cursor.go_to_step)
        self.curves.key.clicked.connect(self._choose)
        session.cursor.step_changed.connect(self._show_step)
        self._tracer.freed.connect(self._catch_up)
        session.cursor.timeline_changed.connect(self._catch_up)
        for signal in (
            session.selection_changed,
            session.shown_changed,
            session.cursor.pins_changed,
        ):
            signal.connect(self.refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def refresh(self) -> None:
        session, sheet, chosen = self._session, self._session.sheet, self._session.row
        if not (sheet and session.cursor.timeline and self.isVisible()):
            return
        pins = [sheet.row_of[name] for name in session.cursor.pins if name in sheet.row_of]
        self.keep.setVisible(chosen is not None)
        self.keep.setText("Drop this curve" if chosen in pins else "Keep this curve")
        wanted = pins if chosen is None or chosen in pins else [*pins, chosen]
        measure, in_view = chosen_of(self.measure, session.cursor.measures, NORM), session.in_view()
        # A run that grows by the second would otherwise change its notable tensors as often.
        history = session.cursor.timeline.history
        sizes = len(history.names), len(history.findings), len(history.steps).bit_length()
        occasion = sheet, in_view.tobytes(), sizes
        if not wanted and history.stepwise and occasion == self._occasion and self.curves.traces:
            wanted = self.curves.traces.rows
        else:
            self._occasion = None
            self._asked_on = None if wanted else occasion
        self._asked_of = session.cursor.timeline
        self._tracer.send(Trace(session.cursor.timeline, measure, wanted, in_view))

    def _catch_up(self) -> None:
        """Curves under way are awaited, or a run that grows fast would never get any."""
        if not self._tracer.busy and self._session.cursor.timeline is not self._asked_of:
            self.refresh()

    def _keep(self) -> None:
        self._session.cursor.toggle_pin(self._session.row)

    def _take_measure(self) -> None:
        self._scale_is_chosen = False
        self.refresh()

    def _take_scale(self) -> None:
        self._scale_is_chosen = True
        self.refresh()

    def _show(self, traces: Traces) -> None:
        sizes = traces.values[np.isfinite(traces.values) & (traces.values > 0)]
        self.logarithmic.setEnabled(not traces.measure.signed)
        if not self._scale_is_chosen:
            is_wide = sizes.size and sizes.max() / LOGARITHMIC_FROM >= sizes.min()
            self.logarithmic.setChecked(bool(is_wide) and not traces.measure.signed)
        self._occasion = self._asked_on
        self.curves.kept = self._session.cursor.pins
        self.curves.show_traces(traces, self.logarithmic.isChecked())
        self._show_step()

    def _show_step(self) -> None:
        self.curves.show_column(self._session.cursor.column)

    def _choose(self, index: QModelIndex) -> None:
        traces, sheet = self.curves.traces, self._session.sheet
        if traces and sheet:
            self._session.choose(sheet.row_of.get(traces.timeline.names[traces.rows[index.row()]]))
