"""LoKr: the Kronecker product of two small matrices is added."""

import numpy as np

from tensorloupe.anatomy.adapters.arrays import Change, Dot, added
from tensorloupe.anatomy.adapters.methods.low_rank import LowRank, low_rank
from tensorloupe.anatomy.adapters.methods.site import Site, fit
from tensorloupe.anatomy.transforms import transform
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array


def lokr(site: Site, base: LazyArray) -> Change:
    outer, inner = low_rank(site, "lokr", 1), low_rank(site, "lokr", 2)
    fit(base.shape == (outer.rows * inner.rows, outer.columns * inner.columns))
    scale = lokr_scale(site)

    def product(dot: Dot, i: slice, j: slice) -> Array:
        rows = np.divmod(np.arange(i.start, i.stop, i.step), inner.rows)
        columns = np.divmod(np.arange(j.start, j.stop, j.step), inner.columns)
        first = _picked(outer, dot, rows[0], columns[0])
        return np.asarray(scale * first * _picked(inner, dot, rows[1], columns[1]))

    return added(transform("adapter", method="lokr", scale=scale), base.shape, product)


def lokr_scale(site: Site) -> float:
    """With two whole matrices, PEFT still divides by its config's rank. LyCORIS does not scale."""
    rank: float = low_rank(site, "lokr", 2).rank or low_rank(site, "lokr", 1).rank
    rank = rank or site.options.number("r", "rank_pattern", site.key) or 0
    return site.scale(rank, "alpha") if rank or not site.has("alpha") else 1.0


def _picked(matrix: LowRank, dot: Dot, rows: Array, columns: Array) -> Array:
    top, left = rows.min(), columns.min()
    around = matrix.part(dot, slice(top, rows.max() + 1), slice(left, columns.max() + 1))
    return np.asarray(around[np.ix_(rows - top, columns - left)])
