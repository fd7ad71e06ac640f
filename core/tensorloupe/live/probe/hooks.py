"""Hooks that the rest of the program does not notice: not in a copy, a pickle or a graph."""

import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakSet

from tensorloupe.live.probe.tensors import torch
from tensorloupe.live.process.gate import Call

Module: TypeAlias = Any
Hook: TypeAlias = Callable[..., None]

_TABLES = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_always_called",
)


class Shield:
    """Stands between torch and all that the probe does in a hook.

    A hook runs after a layer has emptied the processor's caches, so every call in it is dear.
    """

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self.is_on = True
        self._on_error = on_error
        _SHIELDS.add(self)

    def __call__(self, work: Hook) -> Hook:
        lib = torch()
        is_compiling = lib.compiler.is_dynamo_compiling
        set_compiler = lib._C._dynamo.eval_frame.set_eval_frame
        count_modes, without_modes = lib._C._len_torch_dispatch_stack, lib._C._DisableTorchDispatch

        def hook(*args: object) -> None:
            # To torch.compile this is an empty function, so its graphs stay as they were.
            if is_compiling():
                return
            if not self.is_on:
                return
            compiler = set_compiler(None)
            try:
                if count_modes():  # Selective checkpointing must not count our operations.
                    with without_modes():
                        work(*args)
                else:
                    work(*args)
            except Exception as error:
                self._on_error(error)
            finally:
                set_compiler(compiler)

        return hook


_SHIELDS: WeakSet[Shield] = WeakSet()


def _stand_down() -> None:
    for shield in _SHIELDS:
        shield.is_on = False


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_stand_down)


def hooked_call() -> Call:
    """The one of torch's that runs the present hook."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return Call(threading.get_ident(), frame.f_code)


class ModuleHooks:
    """The same functions under the same key in all modules, so like blocks share compiled code."""

    def __init__(self, before: Hook, after: Hook, after_only: Hook) -> None:
        self._key = torch().utils.hooks.RemovableHandle(OrderedDict()).id
        self._both: dict[str, object] = dict(zip(_TABLES, (before, True, after, True), strict=True))
        self._one: dict[str, object] = {"_forward_hooks": after_only}

    def fit(self, module: Module, is_stock: bool) -> None:
        """A stock layer that the program has left as it was needs the one light hook only.

        Elsewhere ours come first and last, so what the program's hooks do is the module's doing.
        """
        key, before, after = self._key, module._forward_pre_hooks, module._forward_hooks
        others = len(before) - (key in before) + len(after) - (key in after)
        wanted = self._one if is_stock and not (others or _is_altered(module)) else self._both
        if after.get(key) is not wanted["_forward_hooks"]:
            self.remove(module)
            for name, value in wanted.items():
                table = getattr(module, name)
                table[key] = value
                _leave_out(table, _left_out(table) | {key})
        if others:
            before.move_to_end(key, last=False)
            after.move_to_end(key)

    def remove(self, module: Module) -> None:
        for name in _TABLES:
            table = getattr(module, name)
            if table.pop(self._key, None):
                _leave_out(table, _left_out(table) - {self._key})


def _is_altered(module: Module) -> bool:
    return bool(module._backward_hooks or module._backward_pre_hooks or "forward" in vars(module))


def _left_out(table: Any) -> frozenset[int]:
    return frozenset(table.__dict__.get("left_out", ()))


def _leave_out(table: Any, keys: frozenset[int]) -> None:
    """Both pickle and deepcopy ask the instance how to copy it."""
    table.__dict__.clear()
    if keys:
        table.__dict__.update(left_out=keys, __reduce_ex__=partial(_reduced, table, keys))


def _reduced(table: Any, keys: frozenset[int], protocol: int) -> tuple[object, ...]:
    return OrderedDict, (), None, None, (item for item in table.items() if item[0] not in keys)
