"""The updates where rounding hardly touches them: at the values of the base nearest to zero.

A fine-tune may move a bfloat16 weight by less than one step. A merge of such updates is then
rounded back to one parent or to the base, which bends a fit over all values. Near zero the steps
are far finer.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.kinship.sums import Sums
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array, as_reals

_RUN = 8192
_ONE_IN = 16
_FEWEST = 256


def fine_products(sums: Sums, models: Sequence[int], job: Job) -> tuple[Array, Array]:
    """As `Sums.products` and `Sums.squares`, from a run of each matrix, scaled to its size."""
    products, squares = np.zeros(sums.gaps.shape), np.zeros(sums.squares.shape)
    for at, slot in enumerate(job.paced(sums.slots)):
        if len(slot.held[0].array.shape) < 2 or slot.size < _FEWEST:
            continue
        start = max(0, slot.size - _RUN) // 2
        stop = min(slot.size, start + _RUN)
        with suppress(Error):
            runs = [as_reals(slot.held[n].array.run(start, stop)) for n in (0, *models)]
            nearest = np.argsort(abs(runs[0]), kind="stable")[: (stop - start) // _ONE_IN]
            values = np.array(runs, np.float64)[:, nearest]
            updates, scale = values[1:] - values[0], slot.size / len(nearest)
            products[at][np.ix_(models, models)] = scale * updates @ updates.T
            squares[at, [0, *models]] = scale * (values**2).sum(1)
    return products, squares
