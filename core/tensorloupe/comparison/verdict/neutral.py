"""Biases of 0 and factors of 1, which a device's converter adds or drops as it pleases."""

from collections.abc import Iterator

from tensorloupe.anatomy.graph import consumer_of
from tensorloupe.anatomy.names.operations import TAKES_BIAS
from tensorloupe.anatomy.names.patterns import leaf_of, norm_slot_of
from tensorloupe.anatomy.names.reading import role_of
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import is_numeric

NEUTRAL = "changes nothing"
_LONGEST = 2**22


def neutral_tensors(pairing: Pairing, side: int) -> Iterator[str]:
    """Among a side's unpaired names."""
    stock = pairing.stocks[side]
    is_relevant = any(model.is_for_device for model in pairing.models)
    for name in pairing.unexcused(side) if is_relevant else ():
        if (weight := stock.weights[name]).obstacle:
            continue
        op, array = consumer_of(stock.snapshot, name), weight.array
        is_vector = array.size == max(array.shape, default=1)
        is_norm = role_of(name) is Role.NORM
        is_bias = norm_slot_of(name) == 1 or name.endswith("vars/1") or "bias" in leaf_of(name)
        is_added = is_bias or (is_vector and op in TAKES_BIAS)
        is_factor = is_vector and (op == "Mul" or (is_norm and norm_slot_of(name) == 0))
        if (is_added or is_factor) and _is_all(array, 0 if is_added else 1):
            yield name


def _is_all(array: LazyArray, value: int) -> bool:
    try:
        is_short = is_numeric(array.dtype) and array.size <= _LONGEST
        return is_short and bool((array.values() == value).all())
    except SourceChanged:
        raise
    except Error:
        return False
