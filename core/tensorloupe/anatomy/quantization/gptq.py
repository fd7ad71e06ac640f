"""GPTQ's and AWQ's packings, most of which hold a Linear's weight as (in, out)."""

import numpy as np

from tensorloupe.anatomy.quantization.arrays import (
    ByIndex,
    held,
    present,
    require,
    spread_in_any,
)
from tensorloupe.anatomy.quantization.levels import looked_up
from tensorloupe.anatomy.quantization.linear import compensated, nearest, scaled
from tensorloupe.anatomy.quantization.methods import block_sizes, setting
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.anatomy.quantization.scheme import Packing, decoded, type_of
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import select, transpose
from tensorloupe.tensor.snapshot import Snapshot

_AWQ_ORDER = (0, 4, 1, 5, 2, 6, 3, 7)
# By what the config calls them, the formats that store zero points as they are, not less one.
_WHOLE_ZEROS = {"gptq_v2", "auto_round", "auto_round:gptqmodel"}
_FORMAT_KEYS = ("checkpoint_format", "format", "packing_format")


def packing(snapshot: Snapshot, name: str) -> Packing | None:
    entries, stem = snapshot.entries, name.removesuffix("qweight")
    if "int" not in type_of(snapshot, name) or f"{stem}scales" not in entries:
        return None
    # GPTQ packs along the inputs, which leaves a column for each column of scales.
    by_inputs = entries[name].array.shape[-1:] == entries[f"{stem}scales"].array.shape[-1:]
    is_gptq = by_inputs or f"{stem}g_idx" in entries
    is_gptq &= str(setting(snapshot, "quant_method")).lower() != "awq"
    return Packing("GPTQ" if is_gptq else "AWQ", name, [f"{stem}qzeros"])


def decode(snapshot: Snapshot, name: str) -> Weight:
    stem = name.removesuffix("qweight")
    words, zeros, scales = (held(snapshot, stem + n, 2) for n in ("qweight", "qzeros", "scales"))
    require("marlin" not in str(setting(snapshot, "checkpoint_format")))
    require(words.dtype.kind in "iu" and zeros.dtype == words.dtype)
    version = str(setting(snapshot, "version")).lower()
    if version == "gemv":
        scheme, (array, allowance) = "AWQ", _awq_by_rows(snapshot, words, zeros, scales)
    else:
        words, zeros, scales = (transpose(each, (1, 0)) for each in (words, zeros, scales))
        require(version not in ("gemv_fast", "marlin"))
        if words.shape[0] == scales.shape[0]:
            scheme, (array, allowance) = "GPTQ", _gptq(snapshot, stem, words, zeros, scales)
        else:
            require(version in ("gemm", "none", "") and words.dtype.itemsize == 4)
            codes, zeros = (Unpacked(n, 0, 4, scales.shape[0], _AWQ_ORDER) for n in (words, zeros))
            scheme, (array, allowance) = "AWQ", _awq(snapshot, codes, zeros, scales)
    companions = present(snapshot, stem, "qzeros", "scales", "g_idx")
    return decoded(name, f"{stem}weight", array, allowance, scheme, companions)


def _gptq(
    snapshot: Snapshot, stem: str, words: LazyArray, zeros: LazyArray, scales: LazyArray
) -> tuple[LazyArray, Allowance]:
    """All three have been turned, and have a row for each output."""
    width, outputs = 8 * words.dtype.itemsize, words.shape[0]
    bits = zeros.shape[0] * width // outputs
    zeros = Unpacked(zeros, 0, bits, outputs)
    require(zeros.shape == scales.shape)
    if _WHOLE_ZEROS.isdisjoint(str(setting(snapshot, key)) for key in _FORMAT_KEYS):
        zeros = looked_up(zeros, np.roll(np.arange(2**bits, dtype=np.float32), -1))
    if (index := f"{stem}g_idx") in snapshot.entries:
        groups, label = held(snapshot, index), f"{index!r} in {snapshot.name}"
        codes = Unpacked(words, 1, bits, groups.size)
        scales, zeros = (ByIndex(each, groups, label) for each in (scales, zeros))
    else:
        codes = Unpacked(words, 1, bits, words.shape[1] * width // bits)
        scales, zeros = (_spread(snapshot, each, codes) for each in (scales, zeros))
    return scaled(codes, scales, zeros, f"GPTQ int{bits}", bits), compensated(scales, bits)


def _awq_by_rows(
    snapshot: Snapshot, words: LazyArray, zeros: LazyArray, scales: LazyArray
) -> tuple[LazyArray, Allowance]:
    """The GEMV layout, whose rows of scales and zero points are padded."""
    codes, size = Unpacked(words, 1, 4, 8 * words.shape[1]), setting(snapshot, "group_size")
    size = size if isinstance(size, int) and size > 0 else codes.shape[1]
    used = slice(None), slice(-(-codes.shape[1] // size))
    zeros = Unpacked(zeros, 1, 4, 8 * zeros.shape[1])
    return _awq(snapshot, codes, select(zeros, used), select(scales, used))


def _awq(
    snapshot: Snapshot, codes: LazyArray, zeros: LazyArray, scales: LazyArray
) -> tuple[LazyArray, Allowance]:
    """The allowance covers rounding, and clipping to half of a group's range."""
    require(zeros.shape == scales.shape)
    scales, zeros = (_spread(snapshot, each, codes) for each in (scales, zeros))
    allowance = nearest(scales, 4)._replace(worst=16, typical=0.5)
    return scaled(codes, scales, zeros, "AWQ int4", 4), allowance


def _spread(snapshot: Snapshot, scales: LazyArray, codes: LazyArray) -> LazyArray:
    return spread_in_any(scales, codes.shape, block_sizes(snapshot))
