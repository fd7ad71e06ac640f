"""Following tensors from module to module, forward and backward."""

import threading
import weakref
from functools import partial
from typing import Any, NamedTuple, Protocol

from tensorloupe.live.probe.anatomy import ROOT, Anatomy, Node, owner_of
from tensorloupe.live.probe.hooks import Module, ModuleHooks, Shield
from tensorloupe.live.probe.tensors import Tensor, floats, tensors_in, torch
from tensorloupe.live.probe.trail import Origin, Site, Trail

_MOST_KNOWN = 20_000


class Listener(Protocol):
    def forward_begins(self, batch: list[Tensor]) -> bool:
        """Whether to follow this pass."""

    def activation(self, module: str, values: Tensor) -> None: ...

    def forward_ends(self) -> None: ...

    def backward_ends(self) -> None: ...


class _Call(NamedTuple):
    node: Node
    is_stock: bool
    inputs: list[Tensor]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.is_followed = False
        self.is_repeat = False
        """Whether this is checkpointing's second forward, inside the backward pass."""


class Passes:
    def __init__(self, anatomy: Anatomy, trail: Trail, shield: Shield, listener: Listener) -> None:
        self._nodes, self._trail, self._listener = anatomy.nodes, trail, listener
        self._thread = _Thread()
        self._known: dict[int, tuple[weakref.ref[Any], int, Origin]] = {}
        self._is_in_backward = False
        self._lifted: dict[int, Module] = {}
        self._on_gradient = shield(self._gradient)
        self._on_last_callback = shield(self._backward_ends)
        self._on_first_callback = shield(lambda: _after_backward(self._on_last_callback))
        self.hooks = ModuleHooks(shield(self._before), shield(self._after))
        self.hooks.add(node.module for node in self._nodes.values())

    def _before(self, module: Module, args: object, kwargs: object = None) -> None:
        if (node := self._nodes.get(id(module))) is None:  # One of DataParallel's replicas.
            return
        if not module.training and isinstance(module, torch().nn.TransformerEncoderLayer):
            # With any hook in it, the layer would leave its fused path, and round otherwise.
            self.hooks.remove(module.modules())
            self._lifted[id(module)] = module
            return
        thread = self._thread
        calls = thread.calls
        if calls and calls[0].node is node:  # The last pass was interrupted.
            calls.clear()
        given = [*tensors_in(args), *tensors_in(kwargs)] if thread.is_followed or not calls else []
        if not calls:
            self._begin_pass(module, given)
        is_stock = node.is_stock and _is_untouched(module)
        calls.append(_Call(node, is_stock, given))
        if not thread.is_followed:
            return
        if len(module._forward_hooks) > 1:
            self.hooks.keep_last(module)
        scope = self._scope(1)
        for tensor in given:
            origin = self._origin(tensor)
            if origin is None and (values := floats(tensor)) is not None:
                origin = self._meet(tensor, None, scope)
                if not thread.is_repeat:
                    self._trail.note(Site("input", node.name, origin), values, False)
            if origin is not None:
                (origin.stock_users if is_stock else origin.other_users).append(node.name)
                self._follow_back(tensor, node.name, origin)
        if module.__dict__.get("inplace") is True and not thread.is_repeat:
            self._trail.catch_up()

    def _after(self, module: Module, args: object, output: object) -> None:
        thread = self._thread
        calls = thread.calls
        if not calls or calls[-1].node.module is not module:
            return
        node, is_stock, inputs = calls.pop()
        if not thread.is_followed:
            return
        scope = self._scope(0, node)
        is_first = not thread.is_repeat
        for tensor in tensors_in(output):
            if (values := floats(tensor)) is None:
                continue
            if (origin := self._origin(tensor)) is None:
                origin = self._meet(tensor, node.name, scope)
                if not thread.is_repeat:
                    self._trail.note(Site("output", node.name, origin), values, is_stock, inputs)
            origin.scope = scope
            self._follow_back(tensor, node.name, origin)
            if is_first:
                self._listener.activation(node.name, values)
                is_first = False
        if not calls and not thread.is_repeat:
            self._trail.end_pass()
            self._listener.forward_ends()

    def _begin_pass(self, module: Module, batch: list[Tensor]) -> None:
        lib, thread = torch(), self._thread
        thread.is_repeat = lib._C._current_graph_task_id() != -1
        thread.is_followed = (lib.is_grad_enabled() or module.training) and not is_special()
        if thread.is_followed and not thread.is_repeat:
            self._is_in_backward = False  # One that raised has had no end.
            if len(self._known) > _MOST_KNOWN:
                self._known.clear()
            self.restore_hooks()
            thread.is_followed = self._listener.forward_begins(batch)

    def restore_hooks(self) -> None:
        for layer in [layer for layer in self._lifted.values() if layer.training]:
            self.hooks.add(self._lifted.pop(id(layer)).modules())

    def _scope(self, skip: int, node: Node | None = None) -> str | None:
        """The module whose code makes the current call."""
        calls = self._thread.calls
        if len(calls) > skip:
            return calls[-1 - skip].node.name
        name = (node or calls[0].node).name
        return owner_of(name) if self._thread.is_repeat and name != ROOT else None

    def _origin(self, tensor: Tensor) -> Origin | None:
        known = self._known.get(id(tensor))
        return known[2] if known and known[0]() is tensor and known[1] == _version(tensor) else None

    def _meet(self, tensor: Tensor, maker: str | None, scope: str | None) -> Origin:
        origin = Origin(maker, scope)
        self._known[id(tensor)] = weakref.ref(tensor), _version(tensor), origin
        return origin

    def forget(self) -> None:
        self._known.clear()

    # Backward

    def _follow_back(self, tensor: Tensor, module: str, origin: Origin) -> None:
        """On the graph's node, which dies with the step, and not on the tensor, which may not."""
        if not origin.is_hooked and (function := tensor.grad_fn) is not None:
            origin.is_hooked = True
            site = Site("gradient", module, origin)
            function.register_prehook(partial(self._on_gradient, site, tensor.output_nr))

    def _gradient(self, site: Site, place: int, gradients: tuple[Tensor | None, ...]) -> None:
        if not self._is_in_backward:
            self._is_in_backward = True
            # It queues another, which so comes after those in which DDP and FSDP finish.
            _after_backward(self._on_first_callback)
        if (values := floats(gradients[place])) is not None:
            origin = site.origin
            self._trail.note(site, values, bool(origin.stock_users) and not origin.other_users)

    def _backward_ends(self) -> None:
        self._is_in_backward = False
        self._trail.end_pass()
        self.forget()
        self._listener.backward_ends()


def is_special() -> bool:
    """Whether operations are being recorded or transformed, or tensors have no history."""
    lib = torch()
    return bool(
        lib.is_inference_mode_enabled()
        or lib.jit.is_tracing()
        or lib.compiler.is_compiling()
        or lib._C._are_functorch_transforms_active()
        or (lib.cuda.is_initialized() and lib.cuda.is_current_stream_capturing())
    )


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _is_untouched(module: Module) -> bool:
    """Whether the probe's hooks are its only ones, and its `forward` is its class's."""
    return (
        len(module._forward_hooks) == len(module._forward_pre_hooks) == 1
        and not (module._backward_hooks or module._backward_pre_hooks)
        and "forward" not in module.__dict__
    )


def _after_backward(callback: object) -> None:
    torch().autograd.Variable._execution_engine.queue_callback(callback)
