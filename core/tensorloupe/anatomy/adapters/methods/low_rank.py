"""A matrix that LoHa or LoKr keeps whole, as two factors, or as two factors around a core."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.adapters.arrays import Dot
from tensorloupe.anatomy.adapters.kept import Kept
from tensorloupe.anatomy.adapters.methods.site import Site, fit
from tensorloupe.tensor.dtypes import Array


class LowRank(NamedTuple):
    rows: int
    columns: int
    rank: int
    """0 for one that is kept whole."""
    part: Callable[[Dot, slice, slice], Array]


def low_rank(site: Site, method: str, number: int) -> LowRank:
    whole, core = f"{method}_w{number}", f"{method}_t{number}"
    if site.has(whole):
        values, (rows, columns) = site.matrix(whole), site.shape(whole)
        return LowRank(rows, columns, 0, lambda _, i, j: values()[i, j])
    fit(site.has(f"{whole}_a") and site.has(f"{whole}_b"))
    a, b = site.matrix(f"{whole}_a"), site.matrix(f"{whole}_b")
    outer, (rank, columns) = site.shape(f"{whole}_a"), site.shape(f"{whole}_b")
    if not site.has(core):
        fit(outer[1] == rank)
        return LowRank(outer[0], columns, rank, lambda dot, i, j: dot(a()[i], b()[:, j]))
    fit(site.array(core).shape[:2] == (outer[0], rank) and rank * outer[0] > 0)
    middle, kernel = site.matrix(core), site.shape(core)[1] // rank

    def spread() -> Array:
        cores = middle().reshape(outer[0], rank, kernel)
        return np.asarray(np.einsum("irk,rc->ick", cores, b()).reshape(outer[0], -1))

    right = Kept(spread)
    return LowRank(outer[1], columns * kernel, rank, lambda dot, i, j: dot(a().T[i], right()[:, j]))
