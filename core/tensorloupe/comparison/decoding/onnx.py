"""ONNX Runtime's quantized weights."""

from collections.abc import Mapping

import numpy as np

from tensorloupe.comparison.decoding.arrays import along, floats, require, spread
from tensorloupe.comparison.decoding.decoded import Decoded
from tensorloupe.comparison.decoding.linear import nearest, scaled
from tensorloupe.measure.excess import Allowance
from tensorloupe.tensor.dtypes import is_integral
from tensorloupe.tensor.lazy import LazyArray
from tensorloupe.tensor.snapshot import Entry, Snapshot
from tensorloupe.tensor.views import reshape

_BY_COLUMN = ("MatMul", "Attention", "LSTM")


def linear(snapshot: Snapshot, name: str) -> Decoded:
    entries: Mapping[str, Entry] = snapshot.entries
    plain_name = name.removesuffix("_quantized")
    stem = name if f"{name}_scale" in entries else plain_name  # A bias has the longer names.
    companions = tuple(n for n in (f"{stem}_scale", f"{stem}_zero_point") if n in entries)
    codes = entries[name].array
    require(f"{stem}_scale" in entries and is_integral(codes.dtype))
    scales, *zeros = (_spread(entries[n].array, name, entries[name]) for n in companions)
    array = scaled(codes, scales, *zeros[:1])
    allowance = nearest(scales, min(codes.backing.bits, 16))
    if codes.backing.bits > 16:  # Such codes are finer than float32.
        allowance = Allowance(floats(lambda s, x: np.abs(s) + np.abs(x) * 2**-20, scales, array))
    return Decoded(name, plain_name, array, allowance, "ONNX", companions)


def _spread(scales: LazyArray, name: str, entry: Entry) -> LazyArray:
    shape = entry.array.shape
    if scales.size > 1 and len(scales.shape) == 1:
        axes = [axis for axis, length in enumerate(shape) if length == scales.size]
        if axes or len(shape) != 1:
            require(axes)
            scales = along(scales, _channel_axis(axes, name, entry.note), len(shape))
    elif len(scales.shape) == 2 and len(shape) == 3:  # An LSTM has a row for each direction.
        scales = reshape(scales, (scales.shape[0], 1, scales.shape[1]))
    return spread(scales, shape)


def _channel_axis(axes: list[int], name: str, note: str) -> int:
    """The output channels, among the axes that are as long as the scales."""
    consumer = "".join(note.split(" ")[3:4])
    if consumer == "DequantizeLinear":  # Exporters rename the weights that they transpose.
        by_column = "MatMul" in name or name.startswith("val_")
    else:
        by_column = any(word in consumer for word in _BY_COLUMN)
    return axes[-1 if by_column else 0]
