"""Norms that multiply by 1 + w, as Gemma's do.

llm-compressor puts 1 + w in their place while it works, in the model's own type, and takes 1 off
again to save them. That rounds w far more coarsely than its type does.
"""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np

from tensorloupe.anatomy.families.steps import plus_one
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.weight import Allowance
from tensorloupe.comparison.pairs.pairing import Match
from tensorloupe.engine.cache.origins import derived
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, Kind, as_reals, kind_of


def with_sum_rounded(match: Match, a: Model, b: Model) -> Match:
    """With an allowance for each side that has such a norm in a quantized model."""
    shape = match.left.shape
    if len(shape) != 1 or shape != match.right.shape or match.obstacle or match.quantized:
        return match
    sides = (a, match.a, match.left), (b, match.b, match.right)
    rounded = [_may_be_rounded(*side) for side in sides]
    if not any(rounded):
        return match
    more = (
        Allowance(Derived(_steps, np.dtype(np.float64), array))
        for (_, _, array), is_rounded in zip(sides, rounded, strict=True)
        if is_rounded
    )
    origin = derived(("from one", *rounded), match.origin)
    return replace(match, allowances=(*match.allowances, *more), origin=origin)


def _may_be_rounded(model: Model, name: str, array: LazyArray) -> bool:
    if not model.family or model.is_export or kind_of(array.dtype) is not Kind.FLOAT:
        return False
    recipes = (each for each in model.family.recipes or () if plus_one in each.steps)
    is_from_one = any(re.search(f"(?:{each.source})$", name) for each in recipes)
    return is_from_one and array.dtype.itemsize > 1 and model.is_quantized


def _steps(values: Array) -> Array:
    """Of the sum, and of w before and after it."""
    w = as_reals(values)
    return np.asarray(float(ml_dtypes.finfo(values.dtype).eps) * (abs(1 + w) + 2 * abs(w)))
