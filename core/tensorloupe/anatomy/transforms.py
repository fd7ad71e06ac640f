"""What lies between a tensor of A and its counterpart in B, and how to undo it.

Transforms apply in order to B, and bring it into A's layout. A slice may be of either side.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays import views
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals, is_numeric
from tensorloupe.tensor.regions import Region, Shape

Which: TypeAlias = Literal["a", "b"]
Option: TypeAlias = bool | int | float | str | tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Transform:
    kind: str
    options: tuple[tuple[str, Option], ...] = ()

    def get(self, name: str, default: Any = None) -> Any:
        return dict(self.options).get(name, default)

    @property
    def side(self) -> Which:
        return "a" if self.get("side") == "a" else "b"

    @property
    def is_arithmetic(self) -> bool:
        return self.kind in ("scale", "offset")

    @property
    def is_cut(self) -> bool:
        """Whether it takes a piece of a fused or stacked tensor."""
        return self.kind in ("slice", "index")

    @property
    def is_undone(self) -> bool:
        """If not, it is only reported, and the figures stay those of the stored values."""
        return self.get("undone") is not False

    def on(self, side: Which) -> "Transform":
        """As something that was done to one side's weight."""
        return Transform(self.kind, (("side", side), *self.options))

    def changed(self, **options: Option) -> "Transform":
        return transform(self.kind, **{**dict(self.options), **options})

    def __str__(self) -> str:
        """Such as `transpose axes=1,0`."""
        return " ".join([self.kind, *(f"{name}={_written(each)}" for name, each in self.options)])


def _written(value: Option) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def transform(kind: str, **options: Option) -> Transform:
    return Transform(kind, tuple(options.items()))


def undo(step: Transform, array: LazyArray) -> LazyArray:
    """Raises `Error` if it does not fit. Kinds that only describe a pair change nothing."""
    action = _ACTIONS.get(step.kind)
    return array if action is None or not step.is_undone else action(step, array)


def undo_all(steps: Iterable[Transform], array: LazyArray) -> LazyArray:
    for step in steps:
        array = undo(step, array)
    return array


def rotary_order(length: int, heads: int, *, inverse: bool) -> Array:
    """For each of A's rows, its place in B, where each head's two halves were interleaved."""
    inner = (2, -1) if inverse else (-1, 2)
    return np.arange(length).reshape(heads, *inner).swapaxes(1, 2).reshape(-1)


def _transpose(step: Transform, array: LazyArray) -> LazyArray:
    return views.transpose(array, step.get("axes", range(len(array.shape))[::-1]))


def _reshape(step: Transform, array: LazyArray) -> LazyArray:
    return views.reshape(array, step.get("shape"))


def _rotary(step: Transform, array: LazyArray) -> LazyArray:
    axis, heads = views.checked_axis(step.get("axis", 0), len(array.shape)), step.get("heads")
    if heads < 1 or not array.shape[axis] or array.shape[axis] % (2 * heads):
        raise Error(f"{array.shape[axis]:,} rows do not make {heads} heads of an even size.")
    order = rotary_order(array.shape[axis], heads, inverse=step.get("inverse", False))
    return _Reordered(array, axis, order)


def _slice(step: Transform, array: LazyArray) -> LazyArray:
    axis = views.checked_axis(step.get("axis", 0), len(array.shape))
    start, stop, groups = step.get("start", 0), step.get("stop"), step.get("groups", 1)
    length = array.shape[axis]
    if groups < 1 or length % groups or not 0 <= start < stop <= length // groups:
        raise Error(f"{step} does not fit an axis of {length:,}.")
    if groups > 1:
        order = np.arange(length).reshape(groups, -1)[:, start:stop].reshape(-1)
        return _Reordered(array, axis, order)
    return views.select(array, (*[slice(None)] * axis, slice(start, stop)))


def _index(step: Transform, array: LazyArray) -> LazyArray:
    return views.select(array, step.get("at"))


def _arithmetic(step: Transform, array: LazyArray) -> LazyArray:
    factor, value = step.get("factor", 1.0), step.get("value", 0.0)
    if not factor or not is_numeric(array.dtype):
        raise Error(f"{step} cannot be undone.")
    return Derived(lambda b: (as_reals(b) - value) / factor, np.dtype(np.float64), array)


_ACTIONS: dict[str, Callable[[Transform, LazyArray], LazyArray]] = {
    "transpose": _transpose,
    "reshape": _reshape,
    "rotary": _rotary,
    "slice": _slice,
    "index": _index,
    "scale": _arithmetic,
    "offset": _arithmetic,
}


class _Reordered(LazyArray):
    """Positions along one axis in another order, in which neighbours stay near each other."""

    __slots__ = ("_axis", "_base", "_order")

    def __init__(self, base: LazyArray, axis: int, order: Array) -> None:
        super().__init__(base.dtype, (*base.shape[:axis], order.size, *base.shape[axis + 1 :]))
        self._base, self._axis, self._order = base, axis, order

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        axis, span = self._axis, region[self._axis]
        wanted = self._order[span.start : span.stop : span.step]
        first = int(wanted.min())
        around = (*region[:axis], range(first, int(wanted.max()) + 1), *region[axis + 1 :])
        return self._base.read(around, buffer).take(wanted - first, axis)

    @property
    def strides(self) -> Shape:
        return self._base.strides

    @property
    def backing(self) -> Backing:
        return self._base.backing._replace(resident=False)
