"""Following tensors from module to module, forward and backward."""

import threading
import weakref
from functools import partial
from typing import Any, NamedTuple, Protocol

from tensorloupe.live.probe.hooks import Module, ModuleHooks, Shield
from tensorloupe.live.probe.modules import ROOT, Modules, Node, owner_of
from tensorloupe.live.probe.tensors import Tensor, floats, tensors_in, torch
from tensorloupe.live.probe.trail import Origin, Site, Trail

_MOST_KNOWN = 20_000


class Listener(Protocol):
    @property
    def wants_activations(self) -> bool: ...

    def forward_begins(self, batch: list[Tensor]) -> bool:
        """Whether to follow this pass."""

    def activation(self, module: str, values: Tensor) -> None: ...

    def forward_ends(self) -> None: ...

    def backward_ends(self) -> None: ...


class _Call(NamedTuple):
    node: Node
    inputs: list[Tensor]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.is_followed = False
        self.is_repeat = False
        """Whether this is checkpointing's second forward, inside the backward pass."""


class Passes:
    def __init__(self, modules: Modules, trail: Trail, shield: Shield, listener: Listener) -> None:
        self._nodes, self._trail, self._listener = modules.nodes, trail, listener
        self._thread = _Thread()
        self._known: dict[int, tuple[weakref.ref[Any], int, Origin]] = {}
        self._is_in_backward = False
        self._fused: dict[int, Module] = {}
        self._tensor = torch().Tensor
        self._fusing_layer = torch().nn.TransformerEncoderLayer
        self._on_gradient = shield(self._gradient)
        self._on_last_callback = shield(self._backward_ends)
        self._on_first_callback = shield(lambda: _after_backward(self._on_last_callback))
        self._hooks = ModuleHooks(
            shield(self._before), shield(self._after), shield(self._after_stock)
        )
        self.fit_hooks()

    def fit_hooks(self) -> None:
        """The program may have added hooks of its own, or left evaluation."""
        self._fused = {key: layer for key, layer in self._fused.items() if not layer.training}
        bare = {id(module) for layer in self._fused.values() for module in layer.modules()}
        for key, node in self._nodes.items():
            if key not in bare:
                self._hooks.fit(node.module, node.is_stock)

    def remove_hooks(self) -> None:
        for node in self._nodes.values():
            self._hooks.remove(node.module)

    # Forward

    def _before(
        self, module: Module, args: object, kwargs: object = None, is_stock: bool = False
    ) -> None:
        if (node := self._nodes.get(id(module))) is None:  # One of DataParallel's replicas.
            return
        if not module.training and isinstance(module, self._fusing_layer):
            # With any hook in it, the layer would leave its fused path, and round otherwise.
            self._fused[id(module)] = module
            for each in module.modules():
                self._hooks.remove(each)
            return
        thread = self._thread
        calls = thread.calls
        if calls and calls[0].node is node:  # The last pass was interrupted.
            calls.clear()
        given = tensors_in([args, kwargs], 4) if thread.is_followed or not calls else []
        if not calls:
            self._begin_pass(node, given)
        scope = self._scope(node)
        calls.append(_Call(node, given))
        if not thread.is_followed:
            return
        for tensor in given:
            origin = self._origin(tensor)
            if origin is None and (values := floats(tensor)) is not None:
                origin = self._meet(tensor, None, scope)
                if not thread.is_repeat:
                    self._trail.check(Site("input", node.name, origin), values)
            if origin is not None and not is_stock:
                origin.users.append(node.name)
                self._follow_back(tensor, node.name, origin)

    def _after_stock(self, module: Module, args: tuple[Tensor, ...], output: Tensor) -> None:
        """Most hooks that run are this one, so it does next to nothing."""
        thread = self._thread
        if not thread.calls:  # The program has called the layer itself.
            self._before(module, args, None, is_stock=True)
            self._after(module, args, output)
            return
        if not (thread.is_followed and args and isinstance(output, self._tensor)):
            return
        if (node := self._nodes.get(id(module))) is None or not isinstance(args[0], self._tensor):
            return
        name, scope, given = node.name, thread.calls[-1].node.name, args[0]
        if not given.requires_grad and output.requires_grad:  # Every gradient ends at such a place.
            self._follow_back(output, name, Origin(name, scope))
        if thread.is_repeat or given.is_inference() or output.is_inference():
            return
        is_passed = self._trail.pass_over(name, scope, given, output)
        if (is_passed and not self._listener.wants_activations) or (
            values := floats(output)
        ) is None:
            return
        if not is_passed:
            self._trail.check(Site("output", name, Origin(name, scope)), values, is_stock=True)
        self._listener.activation(name, values)

    def _after(self, module: Module, args: object, output: object) -> None:
        thread = self._thread
        calls = thread.calls
        if not calls or calls[-1].node.module is not module:
            return
        node, inputs = calls.pop()
        if not thread.is_followed:
            return
        scope = self._scope(node)
        is_first = not thread.is_repeat
        for tensor in tensors_in(output):
            if (values := floats(tensor)) is None:
                continue
            if (origin := self._origin(tensor)) is None:
                origin = self._meet(tensor, node.name, scope)
                if not thread.is_repeat:
                    self._trail.check(Site("output", node.name, origin), values, inputs)
            origin.scope = scope
            self._follow_back(tensor, node.name, origin)
            if is_first:
                self._listener.activation(node.name, values)
                is_first = False
        if not calls and not thread.is_repeat:
            self._trail.end_pass()
            self._listener.forward_ends()

    def _begin_pass(self, node: Node, batch: list[Tensor]) -> None:
        lib, thread = torch(), self._thread
        thread.is_repeat = lib._C._current_graph_task_id() != -1
        thread.is_followed = (lib.is_grad_enabled() or node.module.training) and not is_special()
        if thread.is_followed and not thread.is_repeat:
            self._is_in_backward = False  # One that raised has had no end.
            if len(self._known) > _MOST_KNOWN:
                self._known.clear()
            if node.name == ROOT:
                self.fit_hooks()
            thread.is_followed = self._listener.forward_begins(batch)

    def _scope(self, node: Node) -> str | None:
        """The module whose code calls `node`."""
        if calls := self._thread.calls:
            return calls[-1].node.name
        return owner_of(node.name) if self._thread.is_repeat and node.name != ROOT else None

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
            self._trail.check(site, values)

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


def _after_backward(callback: object) -> None:
    torch().autograd.Variable._execution_engine.queue_callback(callback)
