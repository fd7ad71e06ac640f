"""GPTQ's and AWQ's packings, which hold a Linear's weight as (in, out)."""

from tensorloupe.anatomy.quantization.arrays import (
    floats,
    held,
    present,
    require,
    spread,
    spread_by_index,
    unpacked,
)
from tensorloupe.anatomy.quantization.linear import compensated, nearest, scaled
from tensorloupe.anatomy.quantization.methods import setting
from tensorloupe.anatomy.quantization.scheme import Packing, decoded, type_of
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import transpose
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
    if words.shape[1] == scales.shape[1]:
        scheme, (array, allowance) = "GPTQ", _gptq(snapshot, stem, words, zeros, scales)
    else:
        require(str(setting(snapshot, "version") or "gemm").lower() == "gemm")
        scheme, (array, allowance) = "AWQ", _awq(words, zeros, scales)
    allowance = allowance._replace(steps=transpose(allowance.steps, (1, 0)))
    companions = present(snapshot, stem, "qzeros", "scales", "g_idx")
    return decoded(name, f"{stem}weight", transpose(array, (1, 0)), allowance, scheme, companions)


def _gptq(
    snapshot: Snapshot, stem: str, words: LazyArray, zeros: LazyArray, scales: LazyArray
) -> tuple[LazyArray, Allowance]:
    width, outputs = 8 * words.dtype.itemsize, words.shape[1]
    bits = zeros.shape[1] * width // outputs
    zeros = unpacked(zeros, 1, bits, outputs)
    require(zeros.shape == scales.shape)
    if _WHOLE_ZEROS.isdisjoint(str(setting(snapshot, key)) for key in _FORMAT_KEYS):
        zeros = floats(lambda zero: (zero + 1) % 2**bits, zeros)
    if (index := f"{stem}g_idx") in snapshot.entries:
        groups, label = held(snapshot, index), f"{index!r} in {snapshot.name}"
        codes = unpacked(words, 0, bits, groups.size)
        scales, zeros = (spread_by_index(each, groups, 0, label) for each in (scales, zeros))
    else:
        codes = unpacked(words, 0, bits, words.shape[0] * width // bits)
        scales, zeros = (spread(each, codes.shape) for each in (scales, zeros))
    return scaled(codes, scales, zeros, f"GPTQ int{bits}", bits), compensated(scales, bits)


def _awq(words: LazyArray, zeros: LazyArray, scales: LazyArray) -> tuple[LazyArray, Allowance]:
    """The GEMM layout. The allowance covers rounding, and clipping to half of a group's range.

    It does not cover the factors by which AWQ scales channels, since the file does not keep them.
    """
    require(words.dtype.itemsize == 4 and scales.shape[1] % 8 == 0)
    codes, zeros = (unpacked(each, 1, 4, scales.shape[1], _AWQ_ORDER) for each in (words, zeros))
    require(zeros.shape == scales.shape)
    scales, zeros = (spread(each, codes.shape) for each in (scales, zeros))
    allowance = nearest(scales, 4)._replace(worst=16, typical=0.5)
    return scaled(codes, scales, zeros, "AWQ int4", 4), allowance
