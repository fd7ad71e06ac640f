"""The updates where rounding hardly touches them: at the values of the base nearest to zero.

A fine-tune may move a bfloat16 weight by less than one step. A merge of such updates is then
rounded back to one parent or to the base, which bends a fit over all values. Near zero the steps
are far finer.
"""

from collections.abc import Sequence

import numpy as np

from tensorloupe.engine.cache.origins import derived
from tensorloupe.engine.cache.recall import Kind, recalled_one
from tensorloupe.engine.job import Job
from tensorloupe.kinship.slots import Slot
from tensorloupe.kinship.sums import Sums
from tensorloupe.system.errors import Error, SourceChanged, Unavailable
from tensorloupe.tensor.dtypes import Array, as_reals

_RUN = 8192
_ONE_IN = 16
_FEWEST = 256
_MATRICES = 8
_DROPPED = 0.05
_FINE = Kind[Array | None]("fine values", lambda it: None if it is None else it.tolist(), np.array)


def fine_products(sums: Sums, models: Sequence[int], job: Job) -> tuple[Array, Array]:
    """As `Sums.products` and `Sums.squares`, from a run of each matrix, scaled to its size."""
    products, squares = np.zeros(sums.gaps.shape), np.zeros(sums.squares.shape)
    for at, slot in enumerate(job.paced(sums.slots)):
        if (figures := _figures(slot, models, job)) is not None:
            products[at][np.ix_(models, models)] = figures[1:, 1:-2]
            squares[at, [0, *models]] = figures[:, -2]
    return products, squares


def is_thinned(sums: Sums, model: int, parents: Sequence[int], job: Job) -> bool:
    """TIES and DARE leave scattered values of the base, where every parent has moved."""
    moved = sums.where(sums.gaps[:, 0, [model, *parents]].min(1) > 0).slots
    matrices = [slot for slot in moved if slot.part.layer is not None and _is_matrix(slot)]
    shares = []
    for slot in matrices[:: max(1, len(matrices) // _MATRICES)]:
        if (figures := _figures(slot, [model, *parents], job)) is not None:
            shares.append(figures[1, -1] - 2 * figures[2:, -1].max())
    return bool(shares and np.median(shares) > _DROPPED)


def _is_matrix(slot: Slot) -> bool:
    return len(slot.held[0].array.shape) > 1 and slot.size >= _FEWEST


def _figures(slot: Slot, models: Sequence[int], job: Job) -> Array | None:
    """A row for the base and each model: its update's products with theirs, its square, and the
    share of its values that are the base's."""
    held = [slot.held[n] for n in (0, *models)]
    start = max(0, slot.size - _RUN) // 2
    stop = min(slot.size, start + _RUN)

    def measure() -> Array | None:
        try:
            runs = np.array([as_reals(each.array.run(start, stop)) for each in held], np.float64)
        except (SourceChanged, Unavailable):
            raise
        except Error:
            return None
        values = runs[:, np.argsort(abs(runs[0]), kind="stable")[: (stop - start) // _ONE_IN]]
        updates, scale = values - values[0], slot.size / values.shape[1]
        sums = scale * updates @ updates.T, scale * (values**2).sum(1)
        return np.column_stack([*sums, (updates == 0).mean(1)])

    origin = derived(slot.rows, *(each.origin for each in held))
    return recalled_one(_FINE, origin, measure, job, 0) if _is_matrix(slot) else None
