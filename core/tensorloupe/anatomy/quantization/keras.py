"""Keras's int8. A layer's variables go by number: the codes, any bias, and then a divisor."""

import re
from itertools import combinations, count, takewhile

import numpy as np

from tensorloupe.anatomy.quantization.arrays import floats, held, require, spread
from tensorloupe.anatomy.quantization.linear import nearest, scaled
from tensorloupe.anatomy.quantization.scheme import decoded, type_of
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Snapshot

_OTHER_MODES = re.compile(r"(?:int4|ternary|gptq|awq)(?:$|/|_from_)")
"""These pack several codes into each int8."""


def decode(snapshot: Snapshot, name: str) -> Weight:
    require(type_of(snapshot, name) == "int8")
    told = (value for key, value in snapshot.metadata.items() if ".dtype" in key)
    require(not any(_OTHER_MODES.match(str(value)) for value in told))
    stem = name.removesuffix("0")
    names = list(takewhile(snapshot.entries.__contains__, (f"{stem}{n}" for n in count(1))))
    require(len(names) in (1, 2) and all("float" in type_of(snapshot, each) for each in names))
    codes, divisors = held(snapshot, name), held(snapshot, names[-1])
    is_table = len(names) == 1 and "embed" in stem.rsplit("/", 3)[-3:][0].lower()
    lengths = _placed(divisors.shape, codes.shape, is_table)
    scales = spread(floats(np.reciprocal, reshape(divisors, lengths)), codes.shape)
    # Under a mixed policy, the weight is multiplied in 16 bits before it is rounded.
    allowance = nearest(scales, 8, worst=1.01)
    return decoded(name, name, scaled(codes, scales), allowance, "Keras", (names[-1],))


def _placed(scales: Shape, shape: Shape, is_table: bool) -> Shape:
    """The scales' shape with the weight's rank. A table has one for each row, and a kernel one
    for each output, in the shape of the layer's result."""
    lengths = [n for n in scales if n > 1]
    axes = [axis for axis, n in enumerate(shape) if n > 1]
    fits = [c for c in combinations(axes, len(lengths)) if [shape[a] for a in c] == lengths]
    require(fits and len(shape) > 1)
    chosen = fits[0 if is_table else -1]
    return tuple(n if axis in chosen else 1 for axis, n in enumerate(shape))
