"""A model's modules and tensors, under the names that its checkpoints have."""

from typing import Any, NamedTuple

from tensorloupe.live.probe.hooks import Module
from tensorloupe.live.probe.tensors import FSDP_MARKS, Tensor, has_other_ranks, torch
from tensorloupe.live.probe.trainers import is_engine

ROOT = "(model)"

_WRAPPERS = {"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}
_STOCK = (
    "Linear Conv1d Conv2d Conv3d Embedding LayerNorm RMSNorm GroupNorm BatchNorm1d BatchNorm2d "
    "BatchNorm3d ReLU LeakyReLU GELU SiLU Tanh Sigmoid Dropout MaxPool2d AvgPool2d "
    "AdaptiveAvgPool2d Flatten Identity Sequential"
)


class Node(NamedTuple):
    name: str
    module: Module
    is_stock: bool
    """Whether it is one of torch's layers that keep finite values finite, short of an overflow."""


class Modules:
    def __init__(self, model: Module) -> None:
        nn = torch().nn
        # A wrapper's hooks still run where the model's own have been compiled away.
        wrappers = []
        while (inner := _wrapped(model)) is not None:
            wrappers.append(model)
            model = inner
        self.model = model
        self.engine = next(filter(is_engine, wrappers), None)
        """DeepSpeed's, if that is what was given."""
        stock = {getattr(nn, name, None) for name in _STOCK.split()}
        self.nodes = {id(each): Node(ROOT, each, False) for each in wrappers}
        for path, module in model.named_modules():
            if not (_is_parametrization(path) or isinstance(module, torch().jit.ScriptModule)):
                is_stock = type(module) in stock and module is not model
                self.nodes[id(module)] = Node(_plain(path) or ROOT, module, is_stock)
        self.embeddings = {
            f"{node.name}.weight".removeprefix(f"{ROOT}.")
            for node in self.nodes.values()
            if isinstance(node.module, nn.Embedding | nn.EmbeddingBag)
        }
        self._stock_names = {node.name for node in self.nodes.values() if node.is_stock}
        self.refresh()

    def refresh(self) -> None:
        """Between two steps, when FSDP 1 has put the shards back."""
        shards = _shards(self.model)
        parameters: dict[str, Tensor] = {}
        seen: set[int] = set()
        state: dict[str, tuple[Any, str]] = {}
        buffers = set()
        for path, module in self.model.named_modules(remove_duplicate=False):
            for key, held in module._parameters.items():
                if (tensor := shards.get(id(held), held)) is not None:
                    name = _plain(f"{path}.{key}")
                    state[name] = {key: tensor}, key
                    if id(tensor) not in seen:
                        seen.add(id(tensor))
                        parameters[name] = tensor
            for key, tensor in module._buffers.items():
                if tensor is not None and key not in module._non_persistent_buffers_set:
                    name = _plain(f"{path}.{key}")
                    state[name] = module._buffers, key  # A forward may put another in its place.
                    buffers.add(name)
        self.parameters = parameters
        """A tied one has its first name only."""
        self.buffers = buffers
        self._in_stock = {name for name in parameters if owner_of(name) in self._stock_names}
        self._state = state

    @property
    def names(self) -> list[str]:
        """Those of the `state_dict`, which is not called, since it may start a collective."""
        return list(self._state)

    def tensor(self, name: str) -> Tensor | None:
        table, key = self._state.get(name, ({}, ""))
        return table.get(key)

    def state(self) -> dict[str, Tensor]:
        """Parameters, then buffers."""
        return self.parameters | {n: self.tensor(n) for n in self._state if n in self.buffers}

    def gradients(self) -> dict[str, Tensor]:
        return {n: g for n, tensor in self.parameters.items() if (g := tensor.grad) is not None}

    def unusual_gradients(self) -> dict[str, Tensor]:
        """Those that can turn NaN while the gradients of all activations stay finite."""
        return {
            name: gradient
            for name, tensor in self.parameters.items()
            if name not in self._in_stock or tensor._backward_hooks
            if (gradient := tensor.grad) is not None
        }

    @property
    def is_shared(self) -> bool:
        """Whether other ranks hold part of the weights, or of the gradients."""
        return has_other_ranks() and any(map(_is_shared, self.parameters.values()))

    def owned_by(self, module: str) -> dict[str, Tensor]:
        """Its own parameters and buffers, without its children's."""
        return {name: self.tensor(name) for name in self._state if owner_of(name) == module}


def owner_of(name: str) -> str:
    return name.rpartition(".")[0] or ROOT


def _is_shared(parameter: Tensor) -> bool:
    if (shard := getattr(parameter, "_local_tensor", None)) is not None:
        return bool(shard.shape != parameter.shape)
    is_zero = hasattr(parameter, "ds_tensor") or hasattr(parameter, "_hp_mapping")
    return is_zero or any(getattr(parameter, mark, False) for mark in FSDP_MARKS)


def _shards(model: Module) -> dict[int, Tensor]:
    """By the whole copies that FSDP 2 leaves in the modules, as after an evaluation."""
    return {
        id(each._unsharded_param): each.sharded_param
        for module in model.modules()
        if hasattr(type(module), "_get_fsdp_state")
        for group in module._get_fsdp_state()._fsdp_param_groups
        for each in group.fsdp_params
        if hasattr(each, "_unsharded_param")
    }


def _wrapped(model: Module) -> Module | None:
    nn = torch().nn
    if is_engine(model) or isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return model.module
    return getattr(model, "_orig_mod", None)


def _is_parametrization(path: str) -> bool:
    """Those run whenever a weight is read, inside a pass or not."""
    return "parametrizations" in path.split(".")


def _plain(path: str) -> str:
    return ".".join(part for part in path.split(".") if part and part not in _WRAPPERS)
