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
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.reordered import Reordered
from tensorloupe.tensor.dtypes import Array, as_reals, is_numeric
from tensorloupe.tensor.regions import Shape

Which: TypeAlias = Literal["a", "b"]
Option: TypeAlias = bool | int | float | str | tuple[int, ...] | tuple[float, ...]

_FLOAT64 = np.dtype(np.float64)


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
        return self.kind in ("scale", "offset", "scale_rows", "minus_exp")

    @property
    def is_converting(self) -> bool:
        """Whether it changes values, or their order, in a way that only a recipe can know."""
        return self.is_arithmetic or self.kind == "regroup"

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


def inverse_of(step: Transform, shape: Shape) -> Transform | None:
    """`shape` is that of the array that the step is done to. None if the step loses something."""
    match step.kind:
        case "transpose":
            axes = step.get("axes")
            return step.changed(axes=tuple(map(axes.index, range(len(axes)))))
        case "reshape":
            return step.changed(shape=shape)
        case "rotary" | "regroup":
            return step.changed(inverse=not step.get("inverse"))
        case "offset":
            return step.changed(value=-step.get("value"))
        case "scale":
            return step.changed(factor=float(f"{1 / step.get('factor'):.15g}"))
    return None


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
    order = np.arange(array.shape[axis]).reshape(heads, -1)
    width = step.get("width", order.shape[1])
    if width % 2 or not 0 < width <= order.shape[1]:
        raise Error(f"{step} does not fit heads of {order.shape[1]:,}.")
    order[:, :width] = order[:, rotary_order(width, 1, inverse=step.get("inverse", False))]
    return Reordered(array, axis, order.reshape(-1))


def _regroup(step: Transform, array: LazyArray) -> LazyArray:
    """From `start` on, groups that each have the same parts become the parts, one after another."""
    axis = views.checked_axis(step.get("axis"), len(array.shape))
    start, groups, parts = (step.get(name) for name in ("start", "groups", "parts"))
    if (
        min(start, groups - 1, min(parts) - 1) < 0
        or start + groups * sum(parts) != array.shape[axis]
    ):
        raise Error(f"{step} does not fit an axis of {array.shape[axis]:,}.")
    rows = np.arange(start, array.shape[axis]).reshape(groups, -1)
    apart = (part.reshape(-1) for part in np.split(rows, np.cumsum(parts)[:-1], axis=1))
    order = np.concatenate([np.arange(start), *apart])
    return Reordered(array, axis, order.argsort() if step.get("inverse") else order)


def _scale_rows(step: Transform, array: LazyArray) -> LazyArray:
    parts = step.get("parts")
    if len(array.shape) != 2 or min(parts) < 0 or sum(parts) != array.shape[0]:
        raise Error(f"{step} does not fit the rows.")
    factors = np.broadcast_to(np.repeat(step.get("factors"), parts)[:, None], array.shape)
    return Derived(lambda b, by: as_reals(b) / by, _FLOAT64, array, InMemory(factors))


def _minus_exp(step: Transform, array: LazyArray) -> LazyArray:
    def computed(values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(-np.exp(as_reals(values)))

    return Derived(computed, _FLOAT64, array)


def _slice(step: Transform, array: LazyArray) -> LazyArray:
    axis = views.checked_axis(step.get("axis", 0), len(array.shape))
    start, stop, groups = step.get("start", 0), step.get("stop"), step.get("groups", 1)
    length = array.shape[axis]
    if groups < 1 or length % groups or not 0 <= start < stop <= length // groups:
        raise Error(f"{step} does not fit an axis of {length:,}.")
    if groups > 1:
        order = np.arange(length).reshape(groups, -1)[:, start:stop].reshape(-1)
        return Reordered(array, axis, order)
    return views.select(array, (*[slice(None)] * axis, slice(start, stop)))


def _index(step: Transform, array: LazyArray) -> LazyArray:
    return views.select(array, step.get("at"))


def _arithmetic(step: Transform, array: LazyArray) -> LazyArray:
    factor, value = step.get("factor", 1.0), step.get("value", 0.0)
    if not factor or not is_numeric(array.dtype):
        raise Error(f"{step} cannot be undone.")
    return Derived(lambda b: (as_reals(b) - value) / factor, _FLOAT64, array)


_ACTIONS: dict[str, Callable[[Transform, LazyArray], LazyArray]] = {
    "transpose": _transpose,
    "reshape": _reshape,
    "rotary": _rotary,
    "regroup": _regroup,
    "scale_rows": _scale_rows,
    "minus_exp": _minus_exp,
    "slice": _slice,
    "index": _index,
    "scale": _arithmetic,
    "offset": _arithmetic,
}
