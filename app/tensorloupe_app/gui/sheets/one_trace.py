"""The sheet of one trace: its values in the order of execution, then the sums of its weights."""

import math
from collections.abc import Sequence

import numpy as np

from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.rules.traces import FLOAT16_MAX, is_spoiled, peak_of
from tensorloupe.formats.trace.names import SKETCHES
from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor import text
from tensorloupe.tensor.calls import Pass, Phase
from tensorloupe.tensor.course import course_of, title_of
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.sheets.browse import BrowseSheet
from tensorloupe_app.gui.sheets.cells import Cell
from tensorloupe_app.gui.sheets.courses import Course, token_text
from tensorloupe_app.gui.sheets.facts import Fact, statistics_facts, storage_facts
from tensorloupe_app.gui.sheets.sheet import Side

_PEAK = Measure("largest |x|", "max_abs")
_MOST_TOKENS = 2**17


class OneTraceSheet(BrowseSheet):
    HAS_THRESHOLDS = False
    IS_MODEL = False

    def __init__(self, snapshot: Snapshot) -> None:
        """Reads each pass's tokens, unless they are remote."""
        assert snapshot.trace
        self._trace = trace = snapshot.trace
        self._moments = {m.tensor: m for m in course_of(trace) if m.tensor in snapshot.entries}
        places = {name: at for at, name in enumerate(self._moments)}

        def order(names: Sequence[str]) -> list[int]:
            keys = [(name.startswith(SKETCHES), places.get(name, math.inf)) for name in names]
            return sorted(range(len(names)), key=keys.__getitem__)

        super().__init__(snapshot, order)
        self._courses: dict[tuple[int, Phase], list[int]] = {}
        for name, (_, run, _) in self._moments.items():
            is_float = kind_of(snapshot.entries[name].array.dtype) is Kind.FLOAT
            if is_float and not name.startswith(SKETCHES):
                self._courses.setdefault((run.number, run.phase), []).append(self.row_of[name])
        readable = () if snapshot.remote or snapshot.damage else trace.passes
        self._tokens = {run.number: self._given(run) for run in readable if run.phase == "forward"}

    def _given(self, run: Pass) -> tuple[str, ...]:
        """The text of a pass's ids, if it had one sequence of them."""
        ports = (port for call in run.calls[:1] for port in call.inputs or call.outputs)
        arrays = (e.array for port in ports if (e := self.snapshot.entries.get(port.tensor)))
        ids = next((array for array in arrays if kind_of(array.dtype) is Kind.INTEGER), None)
        if ids is None or not self._trace.tokens or ids.shape[-1:] != (ids.size,):
            return ()
        given = ids.run(0, ids.size).tolist() if ids.size <= _MOST_TOKENS else ()
        return tuple(token_text(token, [self._trace]) for token in given)

    @property
    def about(self) -> str:
        passes = text.counted(len(self._trace.passes), "pass", "passes")
        return " · ".join(filter(None, ("a trace", self._trace.runtime, passes)))

    def passes(self) -> Sequence[tuple[int, Phase]]:
        blamed = self._moments.get(self._blamed)
        first = (blamed.run.number, blamed.run.phase) if blamed else None
        return sorted(self._courses, key=lambda key: key != first)

    @property
    def _blamed(self) -> str:
        grave = (f for f in self.findings if f.kind in ("nan", "inf") and f.tensors)
        return next((f.tensors[0] for f in grave if f.tensors[0] in self._moments), "")

    def course(self, number: int, phase: Phase) -> Course:
        rows = self._courses[number, phase]
        figures = np.array([_peak(self.results[row]) for row in rows])
        blamed = self.row_of.get(self._blamed)
        figures[np.array(rows) == blamed] = np.inf  # Also where −Inf alone is to blame.
        return Course(
            number,
            phase,
            _PEAK,
            np.array(rows),
            figures,
            np.select(
                [np.isinf(figures), figures > FLOAT16_MAX], ["critical", "warning"], "accent"
            ).tolist(),
            [self._maker(row) for row in rows],
            ceiling=(FLOAT16_MAX, "float16's limit"),
            mark=(rows.index(blamed), self._maker(blamed)) if blamed in rows else None,
            keys=(("warning", "beyond float16"), ("critical", "not finite")),
        )

    def _maker(self, row: int) -> str:
        maker = self._moments[self.names[row]].maker
        return "" if maker is None else maker.module

    def describe(self, row: int) -> str:
        peak = _peak(self.results[row])
        told = "holds NaN or Inf" if math.isinf(peak) else f"{_PEAK.title} {text.number(peak)}"
        return " · ".join((self.names[row], *[told] * (not math.isnan(peak)), self.caption(row)))

    def _findings_of(self, result: Measured) -> Sequence[Finding]:
        """Only the whole run tells which value is to blame."""
        return ()

    def sides(self, row: int) -> tuple[Side, ...]:
        name, array = self.names[row], self.arrays[row]
        moment = None if name.startswith(SKETCHES) else self._moments.get(name)
        tokens = self._tokens.get(moment.run.number, ()) if moment else ()
        rank = len(array.shape)
        fitting = (a for a in (rank - 2, 1) if 0 <= a < rank and array.shape[a] == len(tokens))
        axis = next(fitting, None) if tokens else None
        return (Side("", array, tokens=None if axis is None else (axis, tokens)),)

    def facts(self, row: int) -> Sequence[Fact]:
        name, result = self.names[row], self.results[row]
        told = [
            *statistics_facts(self.arrays[row], result and result.summary, self.glances.get(row))
        ]
        if moment := self._moments.get(name):
            told += [Fact("In the run"), Fact("pass", Cell(title_of(moment.run)))]
            if maker := moment.maker:
                told.append(Fact("made by", Cell(maker.module or "the model's own code")))
                told += [Fact("kind", Cell(maker.kind))] * bool(maker.kind)
                inputs = (port for port in maker.inputs if port.tensor in self.row_of)
                told += (Fact("given", Cell(slot, tensor), tensor) for slot, tensor in inputs)
        return [*told, *storage_facts(self.snapshot.entries[name], ())]


def _peak(result: Measured | None) -> float:
    if result is None or result.summary is None:
        return math.nan
    return math.inf if is_spoiled(result) else peak_of(result)
