"""optimum-quanto's weights: `_data` beside `_scale`, and below 8 bits packed, beside `_shift`."""

from dataclasses import replace
from math import prod

import numpy as np

from tensorloupe.anatomy.axes import Layout
from tensorloupe.anatomy.families.table import family_of
from tensorloupe.anatomy.names.reading import reading_of
from tensorloupe.anatomy.quantization.arrays import floats, held, require, spread
from tensorloupe.anatomy.quantization.coded import Coded
from tensorloupe.anatomy.quantization.levels import small_floats
from tensorloupe.anatomy.quantization.linear import nearest, scaled
from tensorloupe.anatomy.quantization.packed import in_planes
from tensorloupe.anatomy.quantization.scheme import Packing, decoded, in_shape, type_of
from tensorloupe.anatomy.settings.settings import Settings
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Snapshot

_PACKED = "._data._data"
_GROUPS = (32, 64, 96, 128)
"""Rows of any other length are whole rows of the weight."""
_SHAPELESS = "quanto does not store a weight's shape, and no config or bias tells it"


def packing(snapshot: Snapshot, name: str) -> Packing | None:
    return Packing("quanto", name) if name.endswith(_PACKED) else None


def decode(snapshot: Snapshot, name: str) -> Weight:
    if name.endswith(_PACKED):
        return _packed(snapshot, name)
    weight = name.removesuffix("._data")
    codes = held(snapshot, name)
    scales = spread(held(snapshot, f"{weight}._scale"), codes.shape)
    if type_of(snapshot, name).startswith("float8"):
        array, allowance = small_floats(codes, codes.dtype, scales, 0.6)
    else:
        require(codes.dtype == np.int8)
        array, allowance = scaled(codes, scales), nearest(scales, 8)
    return decoded(name, weight, array, allowance, "quanto", (f"{weight}._scale",))


def _packed(snapshot: Snapshot, name: str) -> Weight:
    weight = name.removesuffix(_PACKED)
    parts = f"{weight}._scale", f"{weight}._shift"
    words, scales, shifts = (held(snapshot, each, 2) for each in (name, *parts))
    grouped = scales.shape[0], words.shape[1]
    bits = 4 if words.shape[0] == -(-grouped[0] // 2) else 2
    require(words.dtype == np.uint8 and scales.shape == shifts.shape == (grouped[0], 1))
    codes, scales = in_planes(words, bits, range(0, 8, bits), grouped), spread(scales, grouped)
    if shifts.dtype.kind in "iu":
        array = scaled(codes, scales, spread(shifts, grouped), f"int{bits}", bits)
    else:
        biases = spread(floats(np.negative, shifts), grouped)
        array = Coded(codes, scales, biases=biases, type_name=f"int{bits}", bits=bits)
    shape = _shape_of(snapshot, weight, grouped)
    # The shift is added in the weight's own type before it is rounded.
    array, allowance = in_shape(array, nearest(scales, bits + 1), shape or grouped)
    found = decoded(name, weight, array, allowance, "quanto", parts)
    return found if shape else replace(found, guess=_SHAPELESS)


def _shape_of(snapshot: Snapshot, weight: str, grouped: Shape) -> Shape | None:
    if grouped[1] not in _GROUPS:
        return grouped
    settings, size = Settings(snapshot), prod(grouped)
    axes = Layout(settings, family_of(settings)).axes(reading_of(weight).template)
    if axes and prod(lengths := tuple(axis.length or 0 for axis in axes)) == size:
        return lengths
    bias = snapshot.entries.get(f"{weight.removesuffix('weight')}bias")
    if bias and bias.array.size and grouped[0] % bias.array.size == 0:
        return bias.array.size, size // bias.array.size
    return None
