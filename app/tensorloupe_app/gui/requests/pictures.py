"""The request behind the heat map."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.measure.pictures import Frame, Picture, Reduction, draw, sketch
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array, to_python
from tensorloupe_app.gui.kit.theme import Theme
from tensorloupe_app.gui.plots import colours
from tensorloupe_app.gui.plots.painting import Painting, Pane, Scale
from tensorloupe_app.gui.requests.base import Request
from tensorloupe_app.gui.requests.strips import overlap, redraw
from tensorloupe_app.gui.sheets.sheet import Side

_SKETCH_FROM = 12_000_000
_MOST_NUMBERS = 2500


@dataclass(frozen=True, eq=False)
class Paint(Request):
    """Answers with a `Painting` of a frame: a sampled one first, if the frame is large."""

    activity = "drawing"
    sides: tuple[Side, ...]
    """Their arrays are matrices of one shape."""
    frame: Frame
    reduction: Reduction
    theme: Theme
    sketch_first: bool
    beside: Scale
    last: Painting | None
    """Of the same sides and reduction. Its pixels are not read again, where they fit."""
    sketch_only: bool = False
    limit: float = 0.0
    """Where the colours saturate, if the user chose that."""

    def run(self, job: Job) -> Iterator[Painting]:
        last, frame, reduction = self.last, self.frame, self.reduction
        kept = overlap(frame, last.frame) if last and last.exact else None
        job.total = (frame.cells - (kept.cells if kept else 0)) * len(self.sides)
        matrices = [side.array for side in self.sides]
        if self.sketch_only:
            pictures = [sketch(matrix, frame, reduction) for matrix in matrices]
        elif last and kept:
            pictures = [
                redraw(matrix, frame, reduction, job, (last.frame, pane.picture), kept)
                for matrix, pane in zip(matrices, last.panes, strict=True)
            ]
        else:
            if self.sketch_first and job.total > _SKETCH_FROM:
                yield self._painting([sketch(matrix, frame, reduction) for matrix in matrices])
            pictures = [draw(matrix, frame, reduction, job) for matrix in matrices]
        yield self._painting(pictures)

    def _painting(self, pictures: Sequence[Picture]) -> Painting:
        pixels = [picture.pixels for picture in pictures]
        scales = {}
        for shared in {side.scale for side in self.sides}:  # A and B share one.
            group = [at for at, side in enumerate(self.sides) if side.scale == shared]
            limit = colours.robust_limit(*(pixels[at] for at in group))
            scales[shared] = Scale(limit, _ends([pictures[at] for at in group]))
        panes = []
        for side, picture, values in zip(self.sides, pictures, pixels, strict=True):
            own = scales[side.scale]
            limit, ends = own if side.stands_apart else own.covering(self.beside)
            limit = (
                self.limit if self.limit and (side.is_difference or len(self.sides) < 3) else limit
            )
            is_size = self.reduction == "rms" and values.shape[0] > 1
            span = min(ends, default=0.0), max(ends, default=0.0)
            rgba, rings = (
                colours.colourise(values, limit, self.theme, signed=not is_size),
                colours.rings_for(values, limit),
            )
            panes.append(
                Pane(picture, rgba, limit, span, rings, self._numbers(side, values), not is_size)
            )
        return Painting(self.frame, tuple(panes), scales.get(False, Scale()), self.beside)

    def _numbers(self, side: Side, pixels: Array) -> tuple[str, ...]:
        if not pixels.size == self.frame.cells <= _MOST_NUMBERS:
            return ()
        return tuple(map(text.number, to_python(side.array.values(self.frame))))


def _ends(pictures: Sequence[Picture]) -> tuple[float, ...]:
    """Only a line has an axis for its values."""
    if pictures[0].low.shape[0] > 1:
        return ()
    values = np.concatenate([plane[0] for p in pictures for plane in (p.low, p.high)])
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else ()
