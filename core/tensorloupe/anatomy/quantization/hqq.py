"""HQQ's layers: `W_q` in groups, with a scale and a fractional zero point for each."""

from math import prod

from tensorloupe.anatomy.quantization.arrays import held, present, require, spread, whole_numbers
from tensorloupe.anatomy.quantization.linear import nearest, scaled
from tensorloupe.anatomy.quantization.packed import in_planes
from tensorloupe.anatomy.quantization.scheme import Packing, decoded, in_shape
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.snapshot import Snapshot

_PARTS = (
    *("scale", "zero", "shape", "nbits", "group_size", "axis", "packing", "unpack_view_dtype"),
    *("view_as_float", "quant_scale", "quant_zero", "compute_dtype", "offload_meta", "optimize"),
    *("encoded_state_dict", "stores_quant_config", "channel_wise", "round_zero"),
)
# By the name of the packing: the bits of a code, and how many a word holds.
_PACKINGS = {
    b"8bit_u8": (8, 1),
    b"4bit_u8": (4, 2),
    b"3bit_32": (3, 10),
    b"2bit_u8": (2, 4),
    b"1bit_u8": (1, 8),
}


def packing(snapshot: Snapshot, name: str) -> Packing | None:
    is_whole = f"{name.removesuffix('W_q')}scale" in snapshot.entries
    return Packing("HQQ", name) if is_whole else None


def decode(snapshot: Snapshot, name: str) -> Weight:
    """Reads the stored shape and the name of the packing."""
    stem = name.removesuffix("W_q")
    words, scales, zeros = (held(snapshot, stem + part, 2) for part in ("W_q", "scale", "zero"))
    shape = whole_numbers(held(snapshot, f"{stem}shape", 1))
    told = bytes(n & 255 for n in whole_numbers(held(snapshot, f"{stem}packing", 1)))
    require(told in _PACKINGS and words.dtype.kind in "iu" and prod(shape) % words.shape[1] == 0)
    bits, count = _PACKINGS[told]
    grouped = prod(shape) // words.shape[1], words.shape[1]
    codes = in_planes(words, bits, range(bits * (count - 1), -1, -bits), grouped)
    scales, zeros = spread(scales, grouped), spread(zeros, grouped)
    array = scaled(codes, scales, zeros, f"HQQ int{bits}", bits)
    # The zero point is moved to suit most values, which clips the ends of a group.
    array, allowance = in_shape(array, nearest(scales, bits, worst=1.5), shape)
    return decoded(name, f"{stem}weight", array, allowance, "HQQ", present(snapshot, stem, *_PARTS))
