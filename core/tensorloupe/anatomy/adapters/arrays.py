"""A change to a weight, and the merged weight, as lazy arrays."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import ml_dtypes
import numpy as np

from tensorloupe.anatomy.transforms import Transform
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.dtypes import Array, DType, Kind, as_reals, convert, kind_of
from tensorloupe.tensor.regions import Region, Shape, extent

Dot: TypeAlias = Callable[[Array, Array], Array]

FLOAT64: DType = np.dtype(np.float64)
_FLOAT32: DType = np.dtype(np.float32)
_BAND_VALUES = 512 * 1024
_UNTHREADED, _NARROWEST_STRIP = 256 * 1024, 16
_EXPONENT_BITS = 0x7FF << 52
_DECOMPOSITION_ERROR = 2.0**-10
"""Of an SVD or QR in float32, as a share of the values in it. Near singular values are mixed."""


class Computed(LazyArray):
    """`formula` takes a slice for each axis, and gives what broadcasts to that region."""

    __slots__ = ("_formula",)

    def __init__(self, shape: Shape, formula: Callable[..., Array]) -> None:
        super().__init__(FLOAT64, shape)
        self._formula = formula

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        with np.errstate(all="ignore"):
            values = self._formula(*(slice(span.start, span.stop, span.step) for span in region))
        return values if values.shape == extent(region) else np.broadcast_to(values, extent(region))


@dataclass(frozen=True, slots=True)
class Change:
    """The merged weight is gain × (base + update), value by value."""

    step: Transform
    update: LazyArray | None = None
    terms: LazyArray | None = None
    """The size of what is summed for each value of the update, which sets its float error."""
    gain: LazyArray | None = None
    decomposes: bool = False
    """Whether the update depends on a decomposition of the base."""
    bias: "Change | None" = None
    """What happens to the module's bias."""

    def viewed(self, view: Callable[[LazyArray], LazyArray]) -> "Change":
        update, terms, gain = (each and view(each) for each in (self.update, self.terms, self.gain))
        return replace(self, update=update, terms=terms, gain=gain)


def added(step: Transform, shape: Shape, formula: Callable[..., Array]) -> Change:
    """`formula` takes the function that multiplies matrices, and a slice for each axis."""
    update = Computed(shape, lambda *key: formula(_product, *key))
    return Change(step, update, Computed(shape, lambda *key: np.abs(formula(_in_squares, *key))))


def _product(left: Array, right: Array) -> Array:
    """In strips so small that BLAS starts no threads of its own, beside those of the pool."""
    result = np.empty((*left.shape[:-1], right.shape[-1]))
    width = max(_UNTHREADED // max(left.shape[-2] * left.shape[-1], 1), _NARROWEST_STRIP)
    for start in range(0, right.shape[-1], width):
        strip = slice(start, start + width)
        np.matmul(left, right[..., strip], out=result[..., strip])
    return result


def _in_squares(left: Array, right: Array) -> Array:
    return np.asarray(np.sqrt(_product(np.square(left), np.square(right))))


def bands(matrix: LazyArray) -> Iterator[Array]:
    """All its values, a few whole rows at a time."""
    rows, columns = matrix.shape
    step = max(_BAND_VALUES // max(columns, 1), 1)
    for start in range(0, rows, step):
        yield as_reals(matrix.values((range(start, min(start + step, rows)), range(columns))))


class Merged(LazyArray):
    """A weight with a change made to it. It is computed in float64, and rounded once."""

    __slots__ = ("base", "base_allowance", "change")

    def __init__(self, base: Weight, change: Change, dtype: DType | None = None) -> None:
        usual = FLOAT64 if base.array.dtype == FLOAT64 else _FLOAT32
        super().__init__(usual if dtype is None else dtype, base.array.shape)
        self.base, self.base_allowance, self.change = base.array, base.allowance, change

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        values, change = as_reals(self.base.values(region, buffer)), self.change
        with np.errstate(all="ignore"):
            if change.update:
                values = values + change.update.read(region)
            if change.gain:
                values = values * change.gain.read(region)
        return convert(values, self.dtype)

    def made_of(self, region: Region) -> Iterable[tuple[LazyArray, Region]]:
        return [(self.base, region)]

    @property
    def grain(self) -> Shape | None:
        return self.base.grain

    @property
    def allowance(self) -> Allowance | None:
        """A quantized base brings its error along."""
        given, gain = self.base_allowance, self.change.gain
        if given is None or gain is None:
            return given
        return given._replace(steps=Derived(lambda s, g: s * np.abs(g), FLOAT64, given.steps, gain))

    def leeway(self, dtype: DType) -> LazyArray:
        """Twice how far a merge may be off that was done in the base's type, or in this one."""
        base, change = self.base, self.change
        inner = base.leeway(dtype) if isinstance(base, Merged) else None
        own = self._stored_type
        types = {each for each in (own, dtype, _FLOAT32) if kind_of(each) is Kind.FLOAT}
        eps = max(float(ml_dtypes.finfo(each).eps) for each in types)

        def steps(*key: slice) -> Array:
            region = tuple(range(each.start, each.stop, each.step) for each in key)
            before, after = (np.abs(as_reals(each.values(region))) for each in (base, self))
            error = 2.0**-20 * before + (inner.read(region) if inner else 0.0)
            if dtype != own or change.decomposes:  # The base is then rounded on the way.
                error += eps * before
            if change.update and change.terms:
                size = np.abs(change.update.read(region)) + 2 * change.terms.read(region)
                error += 2 * max(eps, 2.0**-21) * size
            if change.decomposes and change.terms:
                sample = as_reals(base.run(0, min(base.size, 4096)))
                usual = np.sqrt(np.mean(np.square(sample)))
                error += _DECOMPOSITION_ERROR * (usual + before + change.terms.read(region))
            if change.gain:
                error = error * np.abs(change.gain.read(region)) + max(4 * eps, 2.0**-17) * after
            return np.asarray(error + sum(_spacing(after + error, each) for each in types))

        return Computed(self.shape, steps)

    @property
    def _stored_type(self) -> DType:
        return self.base._stored_type if isinstance(self.base, Merged) else self.base.dtype


def _spacing(sizes: Array, dtype: DType) -> Array:
    precision = ml_dtypes.finfo(dtype)
    bits = np.maximum(sizes, float(precision.smallest_normal)).view(np.int64)
    return np.asarray(float(precision.eps) * (bits & _EXPONENT_BITS).view(np.float64))


class Unmerged(Unreadable):
    """A weight that an adapter may change in a way that is not known."""

    __slots__ = ("obstacle",)

    def __init__(self, base: LazyArray, source: str, obstacle: str) -> None:
        super().__init__(base.dtype, base.shape, f"In {source}, {obstacle}", base.backing)
        self.obstacle = obstacle


def with_merge_told(weight: Weight) -> Weight:
    """Of a stored tensor, which in `BASE+ADAPTER` may be computed."""
    if type(array := weight.array) is Strided:  # Asking an abstract class takes far longer.
        return weight
    if isinstance(array, Merged):
        made_by = (array.change.step,)
        return replace(weight, allowance=array.allowance, made_by=made_by, leeway=array.leeway)
    return replace(weight, obstacle=array.obstacle) if isinstance(array, Unmerged) else weight
