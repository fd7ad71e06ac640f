"""The answer of `Tensor.close_enough`."""

from dataclasses import dataclass

from tensorloupe.comparison.pairs.tolerance import Tolerance, allows, bounds_of, resolve
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.difference.fold import DifferenceFold, can_compare
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Value
from tensorloupe.tensor.regions import Index, unravel


@dataclass(frozen=True, slots=True)
class Closeness:
    """True if the tensors are close enough. If they are not, it says where they first differ."""

    passed: bool
    message: str
    index: Index | None = None
    a: Value | None = None
    b: Value | None = None

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.message


def closeness(a: LazyArray, b: LazyArray, tolerance: Tolerance | str) -> Closeness:
    limits = resolve(tolerance, a.dtype, b.dtype)
    if not can_compare(a, b):
        return Closeness(False, mismatch(a, b))
    failed, position = run_fold(DifferenceFold(a, b, bounds_of(limits))).outside
    share = f"{failed:,} of {text.counted(a.size, 'value')}"
    summary = f"Beyond atol {limits.atol:g} and rtol {limits.rtol:g}: {share}"
    if position is None or allows(limits, failed, a.size):
        return Closeness(True, f"{summary}.")
    index = unravel(position, a.shape)
    x, y = a.value_at(index), b.value_at(index)
    values = f"{text.exact(x, a.dtype)} against {text.exact(y, b.dtype)}"
    return Closeness(False, f"{summary}, the first at {text.index(index)}: {values}.", index, x, y)


def mismatch(a: LazyArray, b: LazyArray) -> str:
    first, second = (f"{array.type_name} of shape {array.shape}" for array in (a, b))
    return f"A tensor of {first} cannot be compared with one of {second}."
