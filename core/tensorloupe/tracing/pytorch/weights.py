"""Sketches of each module's weights, as they were when it first ran."""

from collections.abc import Iterator, Mapping

from tensorloupe.formats.trace.names import weights_of
from tensorloupe.formats.trace.writer import TraceWriter
from tensorloupe.live.probe.hooks import Module
from tensorloupe.live.probe.tensors import torch
from tensorloupe.tensor.calls import Sketch
from tensorloupe.tracing.pytorch.held import held_by

WRAPPERS = frozenset({"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"})


def joined(*paths: str) -> str:
    """Without the parts that wrappers add, so that a compiled model has its own names."""
    parts = (part for path in paths for part in path.split("."))
    return ".".join(part for part in parts if part and part not in WRAPPERS)


class Weights:
    """A module that is never called leaves its weights to the nearest one above it that is."""

    def __init__(self, writer: TraceWriter, names: Mapping[int, str]) -> None:
        self._writer, self._names = writer, names
        self._called: dict[int, Module] = {}
        self._ended: set[int] = set()
        self._sketches: dict[int, list[Sketch]] = {}

    def begin(self, module: Module) -> None:
        if id(module) not in self._called:
            self._called[id(module)] = module
            # A batch norm changes its buffers as it runs. Other weights may be made by a hook.
            if module._buffers and not any(map(torch().nn.parameter.is_lazy, module.buffers())):
                self._take(module)

    def end(self, module: Module) -> None:
        if id(module) not in self._ended:
            self._ended.add(id(module))
            for _, user in self._used_by(module):
                self._take(user)

    def by_module(self) -> dict[str, tuple[Sketch, ...]]:
        weights = {}
        for key, module in self._called.items():
            own = [
                sketch._replace(name=joined(path, sketch.name))
                for path, user in self._used_by(module)
                for sketch in self._sketches.get(id(user), ())
            ]
            if own:
                weights[self._names[key]] = tuple(own)
        return weights

    def unfinished(self) -> list[Module]:
        return [module for key, module in self._called.items() if key not in self._ended]

    def _used_by(self, module: Module, path: str = "") -> Iterator[tuple[str, Module]]:
        yield path, module
        for name, child in module.named_children():
            if id(child) not in self._called and name not in ("parametrizations", "_packed_params"):
                yield from self._used_by(child, joined(path, name))

    def _take(self, module: Module) -> None:
        if id(module) in self._sketches:
            return
        place = weights_of(self._names.get(id(module), type(module).__name__))
        self._sketches[id(module)] = [
            Sketch(name, shape, dtype, None, None, None, error)
            if array is None
            else self._writer.sketch(place, name, array, dtype, error)
            for name, shape, dtype, array, error in held_by(module)
        ]
