"""A picture made from the last one at the same zoom, and the strips that have come into view.

It relies on the viewport's frames, whose pixels lie at fixed places in the matrix.
"""

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.measure.pictures import Frame, Picture, Reduction, draw
from tensorloupe.tensor.arrays.lazy import LazyArray


def overlap(frame: Frame, last: Frame) -> Frame | None:
    """The pixels that both have, if any."""
    spans = [
        range(max(new.start, old.start), min(new.stop, old.stop), new.step)
        for new, old in zip(frame, last, strict=True)
        if new.step == old.step
    ]
    return Frame(*spans) if len(spans) == 2 and all(spans) else None


def redraw(
    matrix: LazyArray,
    frame: Frame,
    reduction: Reduction,
    job: Job,
    last: tuple[Frame, Picture],
    kept: Frame,
) -> Picture:
    """As `draw`, but the pixels in `kept` come from the last picture."""
    low, high = np.empty((2, len(frame.rows), len(frame.columns)))
    new, old = _place(kept, frame), _place(kept, last[0])
    low[new], high[new] = last[1].low[old], last[1].high[old]
    strips = [Frame(rows, frame.columns) for rows in _around(kept.rows, frame.rows)]
    strips += [Frame(kept.rows, columns) for columns in _around(kept.columns, frame.columns)]
    for strip in strips:
        picture, new = draw(matrix, strip, reduction, job), _place(strip, frame)
        low[new], high[new] = picture.low, picture.high
    return Picture(low, high, exact=True)


def _around(inner: range, outer: range) -> list[range]:
    ends = (outer.start, inner.start), (inner.stop, outer.stop)
    return [range(start, stop, outer.step) for start, stop in ends if start < stop]


def _place(part: Frame, whole: Frame) -> tuple[slice, ...]:
    return tuple(
        slice(outer.index(inner[0]), outer.index(inner[-1]) + 1)
        for inner, outer in zip(part, whole, strict=True)
    )
