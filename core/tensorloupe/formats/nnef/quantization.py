"""`graph.quant`: how the codes of a graph's variables become the values that it computes with."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tensorloupe.formats.pytorch.quantized import dequantized
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import Factors
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.snapshot import Entry

FILE = "graph.quant"
_RECORD = re.compile(r"""\s*+i?(["'])([^"'\n]*+)\1\s*+:\s*+(\w++)\s*+\(([^()]*+)\)\s*+;""")
_NAME = re.compile(r"\b(\w++)\s*+=")


class Scheme(NamedTuple):
    operation: str
    arguments: str


def schemes_in(text: str) -> tuple[dict[str, Scheme], bool]:
    """By the graph's identifier, and whether all of the text was understood."""
    schemes, at = {}, 0
    while record := _RECORD.match(text, at):
        schemes[record[2]], at = Scheme(record[3], record[4]), record.end()
    return schemes, not text[at:].strip()


def applied(entry: Entry, scheme: Scheme | None) -> Entry:
    """Codes whose scheme is missing or unknown are marked, so that none is taken for a value."""
    if scheme is not None:
        try:
            return replace(entry, array=_decoded(entry.array, scheme))
        except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
            pass
    note = ", ".join(filter(None, ["packed (NNEF)", entry.note]))
    return replace(entry, packed="NNEF", note=note)


def _decoded(codes: LazyArray, scheme: Scheme) -> LazyArray:
    # NNEF writes numbers, lists and truth values as JSON does.
    given = json.loads("{" + _NAME.sub(r'"\1":', scheme.arguments) + "}")
    with np.errstate(all="ignore"):
        scales, zeros = _steps(scheme.operation, given, len(codes.shape))
    scales, zeros = np.broadcast_arrays(scales, zeros)
    axes = [axis for axis, length in enumerate(scales.shape) if length != 1]
    if len(axes) > 1 or not (np.isfinite(scales).all() and np.isfinite(zeros).all()):
        raise ValueError
    scale, zero = (Factors(each.flatten(), (each.size,)) for each in (scales, zeros))
    return dequantized(codes, scale, zero, axes[0] if axes else None)


def _steps(operation: str, given: Mapping[str, Any], rank: int) -> tuple[Array, Array]:
    """The scales and zero points, by the standard's own definitions."""

    def tensor(name: str) -> Array:
        values = np.array(given[name], np.float64)
        # Unlike numpy, NNEF broadcasts by adding axes at the end.
        return values.reshape(values.shape + (1,) * (rank - values.ndim))

    if operation == "zero_point_linear_quantize":
        return tensor("scale"), tensor("zero_point")
    if operation not in ("linear_quantize", "min_max_linear_quantize"):
        raise ValueError
    is_signed, is_symmetric = (bool(given.get(name)) for name in ("signed", "symmetric"))
    levels, low = 2.0 ** given["bits"], tensor("min")
    scales = (tensor("max") - low) / (levels - 1 - (is_signed and is_symmetric))
    lowest_code = is_symmetric - levels / 2 if is_signed else 0
    return scales, lowest_code - np.where(low == 0, 0, low / scales)
