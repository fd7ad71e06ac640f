"""The rank of B − A, as far as the rounding of A and B lets it be seen.

Merging a LoRA and rounding the result leaves a difference of full rank, whose noise is larger
wherever a weight is. Scaling rows and columns changes no rank, so they are scaled until that noise
is even. Its singular values then end at a sharp edge that can be calculated.
"""

import math
from typing import Literal, NamedTuple

import ml_dtypes
import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.measure.analysis.lines import LONGEST, line_sums
from tensorloupe.measure.analysis.narrow_types import holding_types
from tensorloupe.measure.analysis.singular_values import RESOLUTION, passes_for, singular_values
from tensorloupe.measure.difference.subtraction import subtract, subtracted
from tensorloupe.measure.magnitudes import unit_scale
from tensorloupe.measure.samples import sample
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, Kind, as_dtype, as_reals, kind_of
from tensorloupe.tensor.regions import Region, as_key

# How far above the calculated edge noise reaches: by chance, and when it was rounded twice.
_CHANCE = 1.1
_TWICE = 1.6
# Ratios of neighbouring singular values: to the noise, and to a rest that is no noise.
_CLEAR_GAP = 1.5
_WIDE_GAP = 3


class ChangeRank(NamedTuple):
    kind: Literal["rows", "columns", "low", "dominant", "fading", "rounding", "full"]
    """Few rows or columns changed; `rank` directions and then a gap to rounding, or to more than
    rounding; directions that fade into it; nothing above it; or none of these."""
    rank: int = 0
    rounded_to: str = ""
    """The floating type whose rounding is meant, if there is one."""
    exact: bool = True


def change_rank_work(matrix: LazyArray) -> int:
    return matrix.size * (4 + passes_for(matrix.shape))


def change_rank(a: LazyArray, b: LazyArray, norm: float, job: Job) -> ChangeRank | None:
    """Of two matrices whose difference is finite, and has this spectral norm, which is not 0."""
    if max(a.shape) > LONGEST:
        return None
    rows, columns = map(np.count_nonzero, line_sums(lambda _, x, y: subtract(x, y) != 0, job, a, b))
    most = min(a.shape) // 2
    types = {name for name in map(_rounding_type, (a, b)) if name}
    evened, edge = _evened(a, b, types, unit_scale(norm), job)
    values, _, bounds = singular_values(evened, 1.0, job)
    # The coarser type may be that of an untouched base, which leaves no noise.
    ascending = sorted(types, key=_spacing) or [""]
    for name in ascending:
        share = _spacing(name)[0] / _spacing(ascending[-1])[0] if name else 0.0
        found = _judge(values, max(edge * share, RESOLUTION * values[0]))
        found = found._replace(rounded_to=name, exact=not bounds)
        if found.kind == "low":
            break
    if min(rows, columns) <= most and (found.kind != "low" or found.rank >= min(rows, columns)):
        return ChangeRank("rows" if rows <= columns else "columns", int(min(rows, columns)))
    return found


def _judge(values: Array, edge: float) -> ChangeRank:
    most = values.size // 2
    before, after = values[:most], values[1 : most + 1]
    stands_out = before > _CLEAR_GAP * _TWICE * edge
    clear = stands_out & (before >= _CLEAR_GAP * after) & (after <= _TWICE * edge)
    if clear.any():
        return ChangeRank("low", int(np.flatnonzero(clear)[-1]) + 1)
    if (wide := stands_out & (before >= _WIDE_GAP * after)).any():
        return ChangeRank("dominant", int(np.flatnonzero(wide)[-1]) + 1)
    above = int(np.count_nonzero(values > _CHANCE * edge))
    if above > most:
        return ChangeRank("full", most)
    return ChangeRank("fading" if above else "rounding", above)


def _rounding_type(array: LazyArray) -> str:
    """A float32 file often holds weights that have been through 16 bits."""
    if kind_of(array.dtype) is not Kind.FLOAT or array.dtype.itemsize > 8:
        return ""
    holding = holding_types(as_reals(sample(array).values))
    if array.dtype.itemsize > 2 and "float8_e4m3fn" not in holding and "int16" not in holding:
        for name in ("bfloat16", "float16", "float32"):
            if name in holding:
                return name
    return array.dtype.name


def _spacing(name: str) -> tuple[float, float]:
    """Between a floating type's values: at 1, and at 0."""
    info = ml_dtypes.finfo(as_dtype(name))
    return float(info.eps), float(info.smallest_subnormal)


def _evened(
    a: LazyArray, b: LazyArray, types: set[str], scale: float, job: Job
) -> tuple[LazyArray, float]:
    """The difference with its rows and columns scaled, and the edge of its noise."""
    rows, columns = map(np.ones, a.shape)
    spacings = [_spacing(name) for name in sorted(types)]

    def variances(region: Region, x: Array, y: Array) -> Array:
        with np.errstate(all="ignore"):  # As a decorator, it would not survive a pickle.
            size = np.nan_to_num(np.maximum(np.abs(as_reals(x)), np.abs(as_reals(y))), posinf=0)
            power = np.ldexp((size > 0) / 2, np.frexp(size)[1])
            total = np.zeros(size.shape)
            for relative, least in spacings:
                step = np.maximum(power * relative, least) / scale
                total += np.square(step.clip(1e-40, 1e40)) / 12
            return total * _factors(rows, columns, region)

    if not types:
        return _Scaled(subtracted(a, b), scale, rows, columns), 0.0
    rows /= line_sums(variances, job, a, b)[0]
    columns /= line_sums(variances, job, a, b)[1]
    edge = sum(math.sqrt(sums.max()) for sums in line_sums(variances, job, a, b))
    return _Scaled(subtracted(a, b), scale, np.sqrt(rows), np.sqrt(columns)), edge


def _factors(rows: Array, columns: Array, region: Region) -> Array:
    down, across, _ = as_key(region)
    return np.outer(rows[down], columns[across])


class _Scaled(LazyArray):
    def __init__(self, matrix: LazyArray, unit: float, rows: Array, columns: Array) -> None:
        super().__init__(matrix.dtype, matrix.shape)
        self._matrix, self._unit, self._lines = matrix, unit, (rows, columns)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        return self._matrix.read(region, buffer) / self._unit * _factors(*self._lines, region)
