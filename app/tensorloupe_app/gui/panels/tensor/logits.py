"""What each side predicts after each token, and the KL divergence between the two."""

import math
from collections.abc import Sequence

from PySide6.QtCore import QModelIndex

from tensorloupe.measure.difference.predictions import Prediction
from tensorloupe.tensor import text
from tensorloupe_app.gui.kit.widgets import Line, column, row
from tensorloupe_app.gui.panels.tensor.view import View
from tensorloupe_app.gui.requests.traces import Predict
from tensorloupe_app.gui.sheets.cells import Cell, Heading, figure
from tensorloupe_app.gui.sheets.two_traces import TwoTracesSheet
from tensorloupe_app.gui.tables.table import Table

_POSITIONS = (
    Heading("row", 4, True),
    Heading("after", 0),
    Heading("A predicts", 0),
    Heading("B predicts", 0),
    Heading("KL(A ‖ B)", 10, True),
)
_CANDIDATES = Heading("next token", 0), Heading("in A", 13, True), Heading("in B", 13, True)


class LogitsView(View):
    """Of all the logits, whatever the slice: a part of a vocabulary is no distribution."""

    TITLE = "Logits"
    FOR_PAIRS_ONLY = True
    HAS_LAYOUT = False

    def build(self) -> None:
        self.positions, self.candidates = Table("Predictions"), Table("The likeliest tokens")
        self.positions.stretch_limits = self.candidates.stretch_limits = 8, 1000
        self.candidates.setMaximumWidth(self.fontMetrics().horizontalAdvance("0") * 48)
        self.summary = Line()
        self.predictions: Sequence[Prediction] = ()
        tables = row(self.positions, self.candidates, margins=(0, 0, 0, 0), spacing=12)
        column(self.content, tables, row(self.summary)).setStretch(0, 1)
        self.setFocusProxy(self.positions)
        self._predictor = self.channel()
        self._predictor.answered.connect(self._take)
        self.positions.selectionModel().currentRowChanged.connect(self._show_candidates)

    def clear(self) -> None:
        self.predictions = ()
        self.positions.show_rows((), ())
        self.candidates.show_rows((), ())
        self.summary.set("")

    def fill(self, same_tensor: bool) -> None:
        a, b, _ = self.groups[0].sides
        self._predictor.send(Predict(a.array, b.array))

    def _token(self, token: int | None) -> str:
        sheet = self.session.sheet
        if token is None or not isinstance(sheet, TwoTracesSheet):
            return text.UNDEFINED
        return sheet.token(token)

    def _take(self, found: Sequence[Prediction]) -> None:
        self.predictions = found
        given = self.groups[0].sides[0].tokens

        def cells(at: int) -> tuple[Cell, ...]:
            divergence, best, candidates = found[at]
            chances = {token: both for token, *both in candidates}
            predicted = (
                Cell(
                    self._token(token),
                    tone="text" if best[0] == best[1] else "warning",
                    aside="" if token is None else text.percent(chances[token][side]),
                )
                for side, token in enumerate(best)
            )
            after = Cell(given[1][at] if given else "", tone="muted")
            return figure(at)._replace(tone="muted"), after, *predicted, figure(divergence)

        self.positions.show_rows(_POSITIONS, [cells(at) for at in range(len(found))])
        gaps = [math.inf if math.isnan(each.divergence) else each.divergence for each in found]
        same = sum(a == b and a is not None for a, b in (each.best for each in found))
        self.summary.set(
            f"Both predict the same token in {same:,} of {text.counted(len(found), 'row')}. "
            f"The KL divergence is {text.number(sum(gaps) / len(gaps))} nats on average, "
            f"and at most {text.number(max(gaps))}."
        )
        self.positions.setCurrentIndex(self.positions.cells.index(gaps.index(max(gaps)), 0))

    def _show_candidates(self, index: QModelIndex) -> None:
        if index.isValid():
            candidates = self.predictions[index.row()].candidates
            rows = [(Cell(self._token(token)), *map(_chance, both)) for token, *both in candidates]
            self.candidates.show_rows(_CANDIDATES, rows)


def _chance(share: float) -> Cell:
    if math.isnan(share):
        return figure(None)
    return Cell(text.percent(share), text.exact(share), bar=share if share > 1e-3 else None)
