"""One side of a comparison: the weights that its entries stand for, and its bookkeeping."""

import re
from dataclasses import dataclass

from tensorloupe.comparison.decoding.schemes import decoded_weights
from tensorloupe.comparison.transforms import Transform, transform
from tensorloupe.engine.cache.origins import Origin, Origins, derived
from tensorloupe.measure.excess import Allowance
from tensorloupe.measure.rounding import Which
from tensorloupe.tensor.dtypes import is_integral
from tensorloupe.tensor.lazy import LazyArray
from tensorloupe.tensor.snapshot import Snapshot

_LARGEST_GRAPH_CONSTANT = 8

_BY_NAME = {
    "a batch counter": re.compile(r"(^|[./])num_batches_tracked$"),
    "a fixed buffer": re.compile(
        r"(^|[./])(position_ids|token_type_ids|inv_freq|masked_bias|causal_mask|rope_freqs\.weight)$"
    ),
    "training state": re.compile(
        r"(?i)^((\w+_)?(optimi[sz]er|opt_state|optim|scheduler|scaler|rng)\w*|callbacks|loops)([./]|$)"
    ),
}
_CAUSAL_MASK = re.compile(r"\.(attn|attention)\.bias$")


@dataclass(frozen=True, slots=True, eq=False)
class Weight:
    name: str
    """Of its entry."""
    plain_name: str
    """What it is called where it is not quantized, folded or adapted."""
    array: LazyArray
    allowance: Allowance | None = None
    made_by: tuple[Transform, ...] = ()
    """How `array` was computed from the stored entries, if it was."""
    companions: tuple[str, ...] = ()
    """The other entries that went into it."""
    magnitudes: LazyArray | None = None
    """The size of the terms of that computation, on which its float error depends."""
    origin: Origin | None = None
    in_onnx: bool = False
    """Whether it is stored as it is in that format, whose tools cast in ways of their own."""


@dataclass(frozen=True, eq=False)
class Inventory:
    which: Which
    snapshot: Snapshot
    weights: dict[str, Weight]

    def bookkeeping(self, name: str) -> str:
        """Why a tensor is no part of the model proper, judged without reading it; or nothing."""
        entry = self.snapshot.entries[name]
        for reason, pattern in _BY_NAME.items():
            if pattern.search(name):
                return reason
        if len(entry.array.shape) == 4 and _CAUSAL_MASK.search(name):
            return "a fixed buffer"
        if self.snapshot.format.startswith("ONNX") and not name.endswith(("weight", "bias")):
            array = self.weights[name].array
            if is_integral(array.dtype) or "Constant" in name:
                return "a constant of the graph"
            if array.size <= _LARGEST_GRAPH_CONSTANT and len(array.shape) < 2:
                return "a constant of the graph"
        return ""


def as_stored(which: Which, snapshot: Snapshot) -> Inventory:
    origins, in_onnx = Origins(snapshot), snapshot.format.startswith("ONNX")
    weights = {
        name: Weight(name, name, entry.array, origin=origins.of(name), in_onnx=in_onnx)
        for name, entry in snapshot.entries.items()
    }
    return Inventory(which, snapshot, weights)


def take_stock(which: Which, snapshot: Snapshot, other: Snapshot) -> Inventory:
    """With quantized weights decoded, unless the other side stores the very same entries."""
    stock = as_stored(which, snapshot)
    stored = dict(stock.weights)
    for name, plain_name, array, allowance, scheme, companions in decoded_weights(snapshot):
        if all(_is_alike(snapshot, other, each) for each in (name, *companions)):
            continue
        made_by = (transform("dequantize", side=which, scheme=scheme),) if scheme else ()
        parts = (stored[each].origin for each in (name, *companions))
        origin = derived(("decoded", scheme, name), *parts)
        stock.weights[name] = Weight(
            name, plain_name, array, allowance, made_by, companions, origin=origin
        )
        for companion in companions:
            stock.weights.pop(companion, None)
    return stock


def _is_alike(snapshot: Snapshot, other: Snapshot, name: str) -> bool:
    mine, theirs = snapshot.entries[name].array, other.entries.get(name)
    return theirs is not None and theirs.array.backing.type_name == mine.backing.type_name
