"""Hooks that the rest of the program does not notice: not in a copy, a pickle or a graph."""

import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

from tensorloupe.live.probe.tensors import torch

Module: TypeAlias = Any
Hook: TypeAlias = Callable[..., None]

_TABLES = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_always_called",
)


class Shield:
    """Stands between torch and all that the probe does in a hook."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self.is_on = True
        self.seconds = 0.0
        """All the time spent in hooks."""
        self._on_error = on_error
        self._pid = os.getpid()

    def __call__(self, work: Hook) -> Hook:
        lib = torch()
        is_compiling = lib.compiler.is_dynamo_compiling
        set_compiler = lib._C._dynamo.eval_frame.set_eval_frame
        without_modes = lib._C._DisableTorchDispatch

        def hook(*args: object) -> None:
            # To torch.compile this is an empty function, so its graphs stay as they were.
            if is_compiling():
                return
            if not self.is_on or os.getpid() != self._pid:
                return
            compiler, start = set_compiler(None), time.perf_counter()
            try:
                # Selective checkpointing counts operations, and must not count these.
                with without_modes():
                    work(*args)
            except Exception as error:
                self._on_error(error)
            finally:
                self.seconds += time.perf_counter() - start
                set_compiler(compiler)

        return hook


class ModuleHooks:
    """One pair of functions for all modules, so that like blocks share their compiled code."""

    def __init__(self, before: Hook, after: Hook) -> None:
        self._before, self._after = before, after
        self._handles: dict[int, tuple[Module, Any, Any]] = {}

    def add(self, modules: Iterable[Module]) -> None:
        for module in modules:
            if id(module) in self._handles or isinstance(module, torch().jit.ScriptModule):
                continue
            first = module.register_forward_pre_hook(self._before, prepend=True, with_kwargs=True)
            last = module.register_forward_hook(self._after, always_call=True)
            self._handles[id(module)] = module, first, last
            for name in _TABLES:
                table = getattr(module, name)
                _leave_out(table, _left_out(table) | {first.id, last.id})

    def keep_last(self, module: Module) -> None:
        """What the program's own hooks make of an output is then the module's output."""
        module._forward_hooks.move_to_end(self._handles[id(module)][2].id)

    def remove(self, modules: Iterable[Module]) -> None:
        for module in modules:
            if found := self._handles.pop(id(module), None):
                _, first, last = found
                first.remove()
                last.remove()
                for name in _TABLES:
                    table = getattr(module, name)
                    _leave_out(table, _left_out(table) - {first.id, last.id})

    def remove_all(self) -> None:
        self.remove([module for module, _, _ in self._handles.values()])


def _left_out(table: Any) -> frozenset[int]:
    return frozenset(table.__dict__.get("left_out", ()))


def _leave_out(table: Any, keys: frozenset[int]) -> None:
    """Both pickle and deepcopy ask the instance how to copy it."""
    table.__dict__.clear()
    if keys:
        table.__dict__.update(left_out=keys, __reduce_ex__=partial(_reduced, table, keys))


def _reduced(table: Any, keys: frozenset[int], protocol: int) -> tuple[object, ...]:
    return OrderedDict, (), None, None, (item for item in table.items() if item[0] not in keys)
