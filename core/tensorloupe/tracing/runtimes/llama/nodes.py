"""The nodes that llama.cpp computes in one pass, with what each was really given."""

import re
from ctypes import addressof
from math import prod
from typing import NamedTuple

import numpy as np

from tensorloupe.formats.trace.names import place_of
from tensorloupe.formats.trace.writer import TraceWriter
from tensorloupe.tensor.calls import Port
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tracing.runtimes import rounding
from tensorloupe.tracing.runtimes.llama import ggml
from tensorloupe.tracing.runtimes.llama.blocks import PRODUCTS, Computed, label_of
from tensorloupe.tracing.runtimes.llama.ggml import Library, Tensor

_VIEWS = ("VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE")
_BY_TABLE = ("GELU", "GELU_QUICK", "GEGLU", "GEGLU_QUICK")
"""The CPU looks these up by their input's float16 bits."""
_STEPS = {"float32": 0.0, "float16": rounding.FLOAT16, "bfloat16": rounding.BFLOAT16}
_LONG_BLOCKS = re.compile(r"Q._K|IQ[123]_.*|IQ4_XS|TQ.*")
"""The weights for which activations are rounded in blocks of 256, and not of 32."""
_CACHE = re.compile(r"cache_([kv])_l[0-9]+")


class _Value(NamedTuple):
    tensors: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    is_by_cell: bool = False
    """Whether its rows run over the cells of the cache, of which the last are padding."""


class Recorder:
    def __init__(
        self,
        library: Library,
        snapshot: Snapshot,
        writer: TraceWriter,
        number: int,
        cached: dict[str, Array],
    ) -> None:
        """`cached` has what earlier passes wrote to each cache, and gets what this one writes."""
        self.computed: list[Computed] = []
        self.last: Array | None = None
        self._library, self._snapshot, self._writer = library, snapshot, writer
        self._number, self._cached = number, cached
        self._known: dict[int, _Value] = {}
        self._given: list[tuple[Array, str]] = []
        self._count = self._cells = self._flags = 0

    def begin(self, inputs: dict[str, Array], past: int) -> list[Port]:
        """Each of `inputs` has a number for each token."""
        ports = [Port(slot, self._store("", slot, row[None])) for slot, row in inputs.items()]
        self._given = [(inputs[port.slot], port.tensor) for port in ports]
        self._count = len(self._given[0][0])
        self._cells = past + self._count
        return ports

    def add(self, node: Tensor) -> None:
        op, sources = self._library.op(node), ggml.sources(node)
        self._flags |= node.flags
        if not sources or (self._flags & ~node.flags & ggml.COMPUTE):
            return
        first, here = self._value(sources[0]), addressof(node)
        owner = ggml.owner(node)
        is_cached = _CACHE.fullmatch(ggml.name_of(owner)) is not None
        if is_cached and op in ("SET_ROWS", "CPY"):
            self._write_cache(owner, sources[0])
        elif is_cached:
            self._known[here] = self._known.get(addressof(owner), _Value())
        elif self._changes_nothing(node, op, sources):
            self._known[here] = first
        else:
            self._record(node, op, sources)

    def _record(self, node: Tensor, op: str, sources: list[Tensor]) -> None:
        taken = [self._value(source) for source in sources]
        tensors = tuple(dict.fromkeys(tensor for value in taken for tensor in value.tensors))
        weights = tuple(name for value in taken for name in value.weights)
        values = self._library.values(node) if tensors else None
        if values is None or not values.size:
            self._known[addressof(node)] = _Value(tensors, weights)
            return
        cache = _CACHE.fullmatch(ggml.name_of(ggml.owner(sources[0])))
        is_by_cell = bool(cache and cache[1] == "k") if op in PRODUCTS else taken[0].is_by_cell
        self.last = self._shaped(values[..., : self._cells] if is_by_cell else values)
        name = ggml.name_of(node)
        layer, label = label_of(name, op, weights, self.computed)
        tensor = self._store(
            label if layer is None else f"blk.{layer}.{label}", "output", self.last
        )
        self._known[addressof(node)] = _Value((tensor,), is_by_cell=is_by_cell)
        precision = self._precision(op, sources)
        self.computed.append(Computed(label, layer, op, tensors, weights, tensor, precision))

    def _value(self, tensor: Tensor) -> _Value:
        if addressof(tensor) not in self._known:
            self._known[addressof(tensor)] = self._leaf(tensor)
        return self._known[addressof(tensor)]

    def _leaf(self, tensor: Tensor) -> _Value:
        name = ggml.name_of(tensor)
        if name in self._snapshot.entries:
            return _Value(weights=(name,))
        values = self._library.values(tensor) if tensor.flags & ggml.INPUT else None
        if values is None:
            return _Value()
        if values.dtype.kind == "i":  # Or else it says where in a cache or a batch tokens go.
            same = (own for given, own in self._given if np.array_equal(given, values.ravel()))
            return _Value(tuple(same)[:1] if values.itemsize == 4 else ())
        if values.shape[-1] >= self._cells and values.flat[0] == 0 and not (values > 0).any():
            return _Value((self._store("", "mask", values[0, 0, : self._count, : self._cells]),))
        return _Value()

    def _changes_nothing(self, node: Tensor, op: str, sources: list[Tensor]) -> bool:
        is_recorded = bool(self._value(sources[0]).tensors)
        if op != "GET_ROWS":
            return op in _VIEWS and (not is_recorded or prod(node.ne) == prod(sources[0].ne))
        # The last block picks the tokens whose outputs are wanted, which here are all.
        picked = self._library.values(sources[1]) if is_recorded else None
        return picked is not None and np.array_equal(picked.ravel(), np.arange(sources[0].ne[1]))

    def _write_cache(self, cache: Tensor, written: Tensor) -> None:
        name, new = ggml.name_of(cache), self._library.values(written)
        tensors = self._value(written).tensors
        if new is not None and new.size % self._count == 0:
            rows = new.reshape(self._count, -1)
            if (past := self._cached.get(name)) is not None:
                tensors += (self._store("", name, past),)
                rows = np.concatenate([past, rows])
            self._cached[name] = rows
        self._known[addressof(cache)] = _Value(tensors)

    def _precision(self, op: str, sources: list[Tensor]) -> float:
        """A product's second operand is rounded to the type that goes with its first."""
        if op in _BY_TABLE or op == "FLASH_ATTN_EXT":
            return rounding.FLOAT16
        if op not in PRODUCTS:
            return 0.0
        if (kind := ggml.type_name(sources[0])) in _STEPS:
            return _STEPS[kind]
        values = self._library.values(sources[1])
        block = 256 if _LONG_BLOCKS.fullmatch(kind) else 32
        return rounding.INT8 if values is None else rounding.step_in_blocks(values, block)

    def _shaped(self, values: Array) -> Array:
        """Without the unused outer axes, but with that of the tokens even if there is one."""
        while values.ndim > 2 and len(values) == 1:
            values = values[0]
        return values[None] if self._count == 1 and 1 not in values.shape[:-1] else values

    def _store(self, module: str, slot: str, values: Array) -> str:
        return self._writer.add(f"{place_of(self._number, 'forward', module)}/{slot}", values)
