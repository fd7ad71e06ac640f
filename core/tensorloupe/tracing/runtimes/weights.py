"""Sketches of the weights that a graph's nodes use, read from the model's file."""

import re
from collections.abc import Iterable
from math import isfinite

import numpy as np

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.weight import Weight
from tensorloupe.formats.trace.names import weights_of
from tensorloupe.formats.trace.writer import TraceWriter
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.calls import Sketch
from tensorloupe.tensor.dtypes import Kind, as_reals, kind_of
from tensorloupe.tensor.snapshot import Snapshot

_SAMPLED_ROWS = 64
_NAMELESS = re.compile(r"onnx::(MatMul|Gemm)|val_[0-9]")


class Weights:
    def __init__(self, snapshot: Snapshot, writer: TraceWriter) -> None:
        self.by_module: dict[str, tuple[Sketch, ...]] = {}
        self._snapshot, self._writer = snapshot, writer
        self._weights = Model(snapshot).tensors
        self._sketches: dict[str, Sketch] = {}

    def holds(self, name: str) -> bool:
        """Whether a stored tensor is a weight, and not a scale, a shape or a lone number."""
        weight = self._weights.get(name)
        if weight is None or weight.array.size < 2:
            return False
        return kind_of(weight.array.dtype) is Kind.FLOAT or bool(weight.obstacle)

    def use(self, module: str, names: Iterable[str]) -> None:
        """A weight that several modules use is read once."""
        for name in (own := list(dict.fromkeys(filter(self.holds, names)))):
            if name not in self._sketches:
                self._sketches[name] = self._sketch(module, self._weights[name])
        if own:
            self.by_module[module] = tuple(self._sketches[name] for name in own)

    def _sketch(self, module: str, weight: Weight) -> Sketch:
        stored = self._snapshot.entries[weight.name].array.type_name
        # A graph's exporter names biases and gains after their modules, and matrices by number.
        name = "bias" if weight.plain_name.endswith("bias") else weight.plain_name
        name = "weight" if name.endswith(".weight") or _NAMELESS.match(name) else name
        array = weight.array
        if weight.obstacle or isinstance(array, Unreadable):
            return Sketch(name, array.shape, stored, None, None, None)
        return self._writer.sketch(weights_of(module), name, array, stored, _usual_error(weight))


def _usual_error(weight: Weight) -> float:
    if weight.allowance is None:
        return 0.0
    steps, values = _sampled_norm(weight.allowance.steps), _sampled_norm(weight.array)
    error = weight.allowance.usual * steps / values if values else 0.0
    return error if isfinite(error) else 0.0


def _sampled_norm(array: LazyArray) -> float:
    rows, *others = map(range, array.shape)
    chosen = rows[:: max(len(rows) // _SAMPLED_ROWS, 1)] if others else None
    regions = [(range(at, at + 1), *others) for at in chosen] if chosen else [(rows,)]
    with np.errstate(all="ignore"):
        return float(np.sqrt(sum(np.square(as_reals(array.values(r))).sum() for r in regions)))
