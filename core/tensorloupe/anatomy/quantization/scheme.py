"""What the module of a quantization scheme gives back."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.quantization.arrays import along, floats, held, require, spread
from tensorloupe.anatomy.transforms import Transform, transform
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import dtype_name
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Snapshot


class Packing(NamedTuple):
    """Tensors whose stored values say nothing of a weight's."""

    scheme: str
    codes: str
    others: Sequence[str] = ()
    """Companions, which count as packed if they are there and hold integers."""


def decoded(
    name: str,
    plain_name: str,
    array: LazyArray,
    allowance: Allowance | None,
    scheme: str = "",
    companions: tuple[str, ...] = (),
) -> Weight:
    """`scheme` is as users know it, and empty where the reader has decoded the values already."""
    names = sys.intern(name), sys.intern(plain_name)  # A reader's own are, so these take no room.
    return Weight(*names, array, allowance, _made_by(scheme), companions)


@lru_cache(maxsize=64)
def _made_by(scheme: str) -> tuple[Transform, ...]:
    return (transform("dequantize", scheme=scheme),) if scheme else ()


def in_shape(array: LazyArray, allowance: Allowance, shape: Shape) -> tuple[LazyArray, Allowance]:
    return reshape(array, shape), allowance._replace(steps=reshape(allowance.steps, shape))


def with_input_factors(weight: Weight, snapshot: Snapshot, name: str) -> Weight:
    """If there is such a tensor, the layer multiplies its inputs by it: as good as its columns."""
    if name not in snapshot.entries or weight.allowance is None:
        return weight
    shape, stored = weight.array.shape, held(snapshot, name)
    require(shape[-1:] == (stored.size,))
    factors = spread(along(stored, len(shape) - 1, len(shape)), shape)
    steps = floats(lambda step, by: step * abs(by), weight.allowance.steps, factors)
    return replace(
        weight,
        array=floats(np.multiply, weight.array, factors),
        # The weight was divided by them in 16 bits, which at 8 bits is up to a step.
        allowance=weight.allowance._replace(steps=steps, worst=weight.allowance.worst + 1),
        companions=tuple(dict.fromkeys((*weight.companions, name))),
    )


def type_of(snapshot: Snapshot, name: str) -> str:
    """Nothing if there is no such tensor."""
    entry = snapshot.entries.get(name)
    return dtype_name(entry.array.dtype) if entry else ""
