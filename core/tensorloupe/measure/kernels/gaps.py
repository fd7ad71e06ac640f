"""The sums behind a survey's distances. Importing this imports numba."""

from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.measure.kernels.reductions import Items, Term, dot, reduction
from tensorloupe.tensor.dtypes import Array

_BLOCK = 4096


@reduction(1)
def _gap(a: Items, b: Items) -> tuple[Term, ...]:
    gap = b.wide() - a.wide()
    return (dot(gap, gap),)


@reduction(1)
def _square(a: Items) -> tuple[Term, ...]:
    x = a.wide()
    return (dot(x, x),)


@kernel
def squared_gap(a: Array, b: Array) -> float:
    total = 0.0
    for start in range(0, a.size, _BLOCK):
        total += _gap(start, min(start + _BLOCK, a.size), (a, b))[0]
    return total


@kernel
def squared_norm(a: Array) -> float:
    total = 0.0
    for start in range(0, a.size, _BLOCK):
        total += _square(start, min(start + _BLOCK, a.size), (a,))[0]
    return total
