"""What the module of a quantization scheme gives back."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorloupe.anatomy.transforms import transform
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import dtype_name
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
    allowance: Allowance,
    scheme: str = "",
    companions: tuple[str, ...] = (),
) -> Weight:
    """`scheme` is as users know it, and empty where the reader has decoded the values already."""
    made_by = (transform("dequantize", scheme=scheme),) if scheme else ()
    return Weight(name, plain_name, array, allowance, made_by, companions)


def type_of(snapshot: Snapshot, name: str) -> str:
    """Nothing if there is no such tensor."""
    entry = snapshot.entries.get(name)
    return dtype_name(entry.array.dtype) if entry else ""
