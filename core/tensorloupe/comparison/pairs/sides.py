"""One side of a comparison: the weights that its entries stand for, and its bookkeeping."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tensorloupe.comparison.pairs.transforms import Transform
from tensorloupe.engine.cache.origins import Origin, Origins
from tensorloupe.measure.difference.casts import Which
from tensorloupe.measure.difference.excess import Allowance
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import is_integral
from tensorloupe.tensor.snapshot import Snapshot

OF_ACTIVATIONS = "a scale of activations"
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
_NAMED_FOR_ACTIVATIONS = re.compile(
    r"(^|\.)((input|output|activation|act|prob|kv?|[qv])_(global_)?(scale|zero_point)"
    r"|scale_input|qscale_act)$"
)
_SCALAR_OF_ACTIVATIONS = re.compile(r"(scale|zero_point)(_[0-9]+)?$")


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
    obstacle: str = ""
    """Why `array` is not the weight, and it cannot be had: a clause, to follow "In B,"."""
    guess: str = ""
    """What its decoding took for granted, as such a clause."""


@dataclass(frozen=True, eq=False)
class Inventory:
    which: Which
    snapshot: Snapshot
    weights: dict[str, Weight]
    deferred: dict[str, Weight] = field(default_factory=dict)
    """The quantized weights whose entries are still in `weights` as they are stored, by the name
    of each entry."""
    is_quantized: bool = False

    def bookkeeping(self, name: str) -> str:
        """Why a tensor is no part of the model proper, judged without reading it; or nothing."""
        entry = self.snapshot.entries[name]
        if self.weights[name].obstacle:
            return ""
        for reason, pattern in _BY_NAME.items():
            if pattern.search(name):
                return reason
        if len(entry.array.shape) == 4 and _CAUSAL_MASK.search(name):
            return "a fixed buffer"
        if self.is_activation_scale(name):
            return OF_ACTIVATIONS
        if self.snapshot.format.startswith("ONNX") and not name.endswith(("weight", "bias")):
            array = self.weights[name].array
            if is_integral(array.dtype) or "Constant" in name:
                return "a constant of the graph"
            if array.size <= _LARGEST_GRAPH_CONSTANT and len(array.shape) < 2:
                return "a constant of the graph"
        return ""

    def is_activation_scale(self, name: str) -> bool:
        """Calibration sets these, so two quantizations of one model do not share them."""
        if not self.is_quantized or name in self.deferred:
            return False
        is_scalar = self.weights[name].array.size == 1 and _SCALAR_OF_ACTIVATIONS.search(name)
        return bool(is_scalar or _NAMED_FOR_ACTIVATIONS.search(name))

    def with_weights(self, made: Iterable[Weight]) -> "Inventory":
        """With each of these in place of the entries that it is made of."""
        weights, deferred = dict(self.weights), dict(self.deferred)
        for weight in made:
            weights[weight.name] = weight
            deferred.pop(weight.name, None)
            for companion in weight.companions:
                weights.pop(companion, None)
                deferred.pop(companion, None)
        return replace(self, weights=weights, deferred=deferred)


def as_stored(which: Which, snapshot: Snapshot) -> Inventory:
    origins, in_onnx = Origins(snapshot), snapshot.format.startswith("ONNX")
    weights = {
        name: Weight(name, name, entry.array, origin=origins.of(name), in_onnx=in_onnx)
        for name, entry in snapshot.entries.items()
    }
    return Inventory(which, snapshot, weights)
