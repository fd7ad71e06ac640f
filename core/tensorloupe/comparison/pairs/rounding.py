"""Whether the roundings of a pair's two sides explain how far apart they are, and what they hide.

Each side brings the allowance of its own stored steps. One value may be off by the sum of the two;
the errors of all values are independent, so their norms add in squares.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tensorloupe.anatomy.quantization.arrays import FLOAT32
from tensorloupe.anatomy.weight import Allowance
from tensorloupe.comparison.pairs.pairing import Match
from tensorloupe.measure.difference.excess import Excess
from tensorloupe.measure.difference.figures import Difference
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, Kind, convert, kind_of

UNRELATED_BELOW = 0.2
"""With a cosine nearer to 0 than this, B's values did not come from A's."""
_EXPONENT = 0x7F800000
_NEAREST_IN_ALL = 0.36
"""The `typical` of a scheme that rounds to nearest, where the other side's needs it to have one."""
_ONE_RUN = 0.05
"""If a smaller share of two quantized tensors differs, one quantizer made both in the same way."""
_TWO_CASTS = 0.25
"""Values that are nearer than this share of the usual error were not rounded apart."""


class Rounding(NamedTuple):
    """Both sizes are L2 norms."""

    explains: bool = False
    usual: float = 0.0
    """The distance that the roundings alone make, as a rule."""
    hidden: float = 0.0
    """Where they explain the distance: the largest change that may be part of it all the same."""


def stored_allowances(match: Match, d: Difference) -> tuple[Allowance, ...]:
    """Those of quantized sides and of a transform's arithmetic, if they may excuse anything."""
    if not _may_be_rounding(match, d):
        return ()
    if len(match.quantized) == 2 and d.changed.total < _ONE_RUN * d.size:
        # Then only ties were broken otherwise, and damage must not hide in a search's leeway.
        return tuple(each._replace(worst=min(each.worst, 1.0)) for each in match.allowances)
    return match.allowances


def with_casts(match: Match, d: Difference, first: Rounding) -> tuple[Allowance, ...]:
    """The same, with the sides that are narrow floats: both may be rounded from a finer model.

    Nothing where that is hopeless, given what the stored allowances gave `first`.
    """
    plain = (
        (array, norm)
        for side, array, norm in (("a", match.left, d.norm_a), ("b", match.right, d.norm_b))
        if side not in match.quantized
    )
    narrow = [(array, norm) for array, norm in plain if _is_narrow(array)]
    are_two_casts = len(narrow) == 2 and match.left.dtype != match.right.dtype
    if not (narrow and (match.quantized or are_two_casts) and _may_be_rounding(match, d)):
        return ()
    reach = sum(float(ml_dtypes.finfo(array.dtype).eps) / 2 * norm for array, norm in narrow)
    if d.l2_distance > 1.25 * first.usual + reach:
        return ()
    casts = (Allowance(Derived(_float_steps, FLOAT32, array)) for array, _ in narrow)
    return (*stored_allowances(match, d), *casts)


def rounding_of(
    match: Match, d: Difference, allowances: Sequence[Allowance], excess: Excess
) -> Rounding:
    in_all = partial(_in_all, excess.steps)
    usual = in_all([each.usual for each in allowances])
    explains = excess.worst <= 1
    if any(each.typical < math.inf for each in allowances):
        nearest = _NEAREST_IN_ALL * (1 + 4 / math.sqrt(d.size))
        limits = [each.typical if each.typical < math.inf else nearest for each in allowances]
        explains &= d.l2_distance <= in_all(limits)
    if not (match.quantized or match.allowances):
        # Otherwise one is the other's cast but for a few values, and those have changed.
        explains &= d.l2_distance >= _TWO_CASTS * usual
        return Rounding(explains, 0.0, d.l2_distance if explains else 0.0)
    if not (explains and match.quantized):
        return Rounding(explains, usual if match.quantized else 0.0)
    # A change and the rounding add in squares, so it is no larger than the distance.
    hidden = d.l2_distance
    if len(allowances) == 1:
        # It would also carry some value past half a step, by at least twice its own size.
        past = max(excess.worst * allowances[0].worst - 0.5, 0.0)
        hidden = min(hidden, (past / 2 + d.size**-0.5) * excess.steps[0])
    return Rounding(True, usual, hidden)


def _in_all(norms: Sequence[float], shares: Sequence[float]) -> float:
    return math.hypot(*(norm * share for norm, share in zip(norms, shares, strict=True)))


def _may_be_rounding(match: Match, d: Difference) -> bool:
    """Quantizers give a tensor of zeros a scale of 1, which would excuse anything. And at two bits
    the steps are as large as the values, and would excuse unrelated ones."""
    if d.new_nan.total or d.new_inf.total or d.mended.total or d.cosine is None:
        return False
    return d.cosine >= UNRELATED_BELOW or not match.quantized


def _is_narrow(array: LazyArray) -> bool:
    return kind_of(array.dtype) is Kind.FLOAT and array.dtype.itemsize <= 2


def _float_steps(values: Array) -> Array:
    """The distance from each magnitude to the next one of its type."""
    precision = ml_dtypes.finfo(values.dtype)
    powers = (convert(values, FLOAT32).view(np.uint32) & _EXPONENT).view(FLOAT32)
    np.maximum(powers, np.float32(precision.smallest_normal), out=powers)
    powers *= np.float32(precision.eps)
    return powers
