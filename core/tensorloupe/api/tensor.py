"""The public `Tensor`."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tensorloupe.api.closeness import Closeness, closeness, mismatch
from tensorloupe.api.moments import within_one_step
from tensorloupe.comparison.pairs.tolerance import Tolerance
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.analysis import Analysis, analyze
from tensorloupe.measure.difference.fold import DifferenceFold, can_compare
from tensorloupe.measure.samples import SAMPLE_LIMIT
from tensorloupe.measure.statistics.inspection import TensorInspection, inspect
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.uniformity import is_uniform
from tensorloupe.system.errors import BadIndex, Error
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays import derived, dlpack, views
from tensorloupe.tensor.arrays.foreign import ArrayHolder, as_array, is_tensor
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import InMemory, allocate, decode_bytes, stilled
from tensorloupe.tensor.dtypes import Array, DType, Value, as_dtype, is_numeric, native, to_python
from tensorloupe.tensor.regions import Shape, whole

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_T = TypeVar("_T")

_DUMPED_VALUES = 12
_MAX_RANK = 64
_MAX_SIZE = 2**56


class Tensor(ArrayHolder):
    """A lazy tensor in a file or in memory. Views read nothing; values are read when asked for."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: object) -> None:
        self._array = as_array(values)

    @classmethod
    def _of(cls, array: LazyArray) -> Tensor:
        tensor = cls.__new__(cls)
        tensor._array = array
        return tensor

    @classmethod
    def from_array(cls, x: object) -> Tensor:
        """Over a numpy array, a torch tensor or a DLPack producer, whose memory it shares."""
        return cls(x)

    @classmethod
    def from_bytes(cls, data: ReadableBuffer, dtype: object, shape: Sequence[int]) -> Tensor:
        """A copy of row-major bytes. Four-bit values may come two to a byte, low bits first."""
        try:
            raw = memoryview(data).tobytes()
        except (TypeError, ValueError):
            raise Error(f"This {type(data).__name__} does not offer bytes.") from None
        return cls._of(decode_bytes(raw, as_dtype(dtype), _shape(shape)))

    @classmethod
    def empty(cls, shape: Sequence[int], dtype: object, alignment: int = 64) -> Tensor:
        """New, zeroed memory whose address is a multiple of `alignment`, a power of two."""
        return cls._of(allocate(_shape(shape), native(as_dtype(dtype)), alignment))

    def copy(self) -> Tensor:
        """The values in new, contiguous memory."""
        return self._of(InMemory(self._once(lambda array: array.values()).copy()))

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    @property
    def shape(self) -> Shape:
        return self._array.shape

    @property
    def strides(self) -> Shape:
        """In elements. They may be negative or zero."""
        return self._array.strides

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def device(self) -> str:
        return self._array.backing.device

    def __getitem__(self, key: object) -> Tensor:
        return self._of(views.select(self._array, key))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def slice(self, axis: int, start: int, end: int) -> Tensor:
        """The indices from `start` up to `end` of one axis. Unlike indexing, it clips nothing."""
        axis = views.checked_axis(axis, self.rank)
        start, end = views.checked_integer(start), views.checked_integer(end)
        if not 0 <= start <= end <= self.shape[axis]:
            raise BadIndex(f"{start}:{end} does not fit axis {axis} of size {self.shape[axis]}.")
        return self._along(axis, builtins.slice(start, end))

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """As numpy's: `reshape(2, -1)` or `reshape((2, -1))`."""
        return self._of(views.reshape(self._array, _integers(shape)))

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """As numpy's: the axes in the order given, or reversed."""
        return self._of(views.transpose(self._array, _integers(axes) or range(self.rank)[::-1]))

    def insert_axis(self, axis: int) -> Tensor:
        return self._along(views.checked_axis(axis, self.rank + 1), None)

    def remove_axis(self, axis: int) -> Tensor:
        axis = views.checked_axis(axis, self.rank)
        if self.shape[axis] != 1:
            raise Error(f"Axis {axis} has size {self.shape[axis]}; only size 1 can be removed.")
        return self._along(axis, 0)

    def cast(self, dtype: object) -> Tensor:
        """Converted as by numpy's `astype`, when read."""
        return self._of(derived.cast(self._array, native(as_dtype(dtype))))

    def _along(self, axis: int, item: object) -> Tensor:
        return self[(*[builtins.slice(None)] * axis, item)]

    def _once(self, work: Callable[[LazyArray], _T]) -> _T:
        """Of a live process, the work sees the values of one step."""
        return within_one_step(lambda: work(self._array), [self._array])

    def numpy(self) -> Array:
        """The values: a view of a tensor in memory, and otherwise a new array."""
        array = self._array
        if array.backing.resident and array.size:
            return array.read(whole(array.shape))
        values = self._once(lambda array: array.values())
        return values if values.flags.writeable else values.copy()

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        if copy is False and not self._array.backing.resident:
            raise ValueError("this tensor is not in memory, so it cannot be had without a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> object:
        values = self.numpy()
        # Consumers know one byte order, torch aborts on a negative stride, and those that name no
        # version cannot be told that memory is read-only.
        fits = (
            values.dtype.isnative
            and all(stride >= 0 and stride % values.itemsize == 0 for stride in values.strides)
            and (values.flags.writeable or options.get("max_version") is not None)
        )
        if options.get("copy") is False and not (fits and self._array.backing.resident):
            raise BufferError("this tensor cannot be exported without a copy")
        return dlpack.export(values if fits else values.astype(self.dtype, order="C"), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # Values are always handed over in main memory.

    def item(self) -> Value:
        if self.size != 1:
            raise Error(f"item() needs one value, but the tensor has {self.size:,}.")
        return self._array.value_at((0,) * self.rank)

    def dump(self, full: bool = False) -> str:
        """The dtype, the shape and the first 12 values, or all of them."""
        count = self.size if full else min(self.size, _DUMPED_VALUES)
        first = self._once(lambda array: array.run(0, count))
        shown = [text.exact(value, self.dtype) for value in to_python(first)]
        values = ", ".join(shown + ["..."] * (count < self.size))
        return f"{self._array.type_name} {list(self.shape)} [{values}]"

    def is_uniform(self) -> bool:
        """Whether all values are equal. NaN equals NaN."""
        return self._once(is_uniform)

    def __eq__(self, other: object) -> bool:
        """The same dtype, shape and values. NaN equals NaN, and +0 equals −0."""
        if not is_tensor(other):
            return NotImplemented
        a, b = self._array, as_array(other)
        if a.shape != b.shape or a.type_name != b.type_name:
            return False
        return within_one_step(
            lambda: not run_fold(DifferenceFold(a, b)).changed.total, [a, b], bool
        )

    def l1(self, other: object) -> float | None:
        """The mean absolute difference where both are finite; None if that is nowhere."""
        a, b = self._array, as_array(other)
        if not can_compare(a, b) or not is_numeric(a.dtype):
            raise Error(mismatch(a, b))
        difference = within_one_step(
            lambda: run_fold(DifferenceFold(a, b)), [a, b], lambda d: not d.changed.total
        )
        return difference.mean_abs

    def close_enough(self, other: object, tolerance: Tolerance | str = "close") -> Closeness:
        """False on a mismatch, and then it has the first bad `index` and the values `a` and `b`."""
        a, b = self._array, as_array(other)
        return within_one_step(lambda: closeness(a, b, tolerance), [a, b], bool)

    def stats(self) -> TensorStats:
        return self._once(lambda _: TensorStats.of(self))

    def inspect(self, sample_limit: int = SAMPLE_LIMIT) -> TensorInspection:
        """Reads at most `sample_limit` values, whatever the tensor's size."""
        return self._once(lambda array: inspect(array, views.checked_integer(sample_limit)))

    def analyze(self, gradients: object = None) -> Analysis:
        """Distribution, spectrum, information and stability. `gradients` has as many values."""
        slopes = None if gradients is None else Tensor(gradients)._once(stilled)
        return analyze(self._once(stilled), slopes)

    def _repr_html_(self) -> str:
        from tensorloupe.report.html.notebook import tensor_html

        return tensor_html(self._array)

    def __repr__(self) -> str:
        return f"<Tensor {self._array.type_name} {list(self.shape)}>"


def _integers(given: Sequence[Any]) -> Shape:
    """The integers of `f(2, 3)` or of `f((2, 3))`."""
    try:
        if len(given) == 1 and not isinstance(given[0], int | np.integer):
            given = given[0]
        return tuple(map(operator.index, given))
    except TypeError:
        raise Error(f"{given!r} is not a sequence of integers.") from None


def _shape(given: Sequence[int]) -> Shape:
    shape = _integers([given])
    if min(shape, default=0) < 0:
        raise Error(f"The shape {shape} has a negative length.")
    if len(shape) > _MAX_RANK or prod(filter(None, shape)) > _MAX_SIZE:
        raise Error(f"The shape {shape} is beyond what a tensor in memory can have.")
    return shape
