"""Looking at torch's tensors without leaving a trace: no graph, no collective, no random number."""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, Literal, TypeAlias

Tensor: TypeAlias = Any
Flaw: TypeAlias = Literal["nan", "inf", "-inf"]

FSDP_MARKS = ("_is_flat_param", "_fsdp_flattened")
_MOST_NESTED = 3
_MOST_ITEMS = 64


def torch() -> Any:
    return sys.modules["torch"]


def tensors_in(value: object, depth: int = _MOST_NESTED) -> list[Tensor]:
    """Those of an argument or an output, which may be a tuple, a mapping or a dataclass."""
    if isinstance(value, torch().Tensor):
        return [value]
    if value is None or not depth:
        return []
    if not isinstance(value, (tuple, list)):
        if not isinstance(value, (dict, Mapping)):
            value = getattr(value, "__dict__", {}) if is_dataclass(value) else {}
        value = list(value.values())
    return [found for item in value[:_MOST_ITEMS] for found in tensors_in(item, depth - 1)]


def local(tensor: Tensor) -> Tensor | None:
    """A plain tensor over this process's share. None if only its class's code could read it."""
    lib = torch()
    if (partition := getattr(tensor, "ds_tensor", None)) is not None:  # DeepSpeed's ZeRO 3
        is_in_memory = partition.numel() == partition.ds_numel
        return partition.detach()[: unpadded_size(tensor)] if is_in_memory else None
    if type(tensor) is not lib.Tensor and type(tensor) is not lib.nn.Parameter:
        if (shard := getattr(tensor, "_local_tensor", None)) is not None:
            return local(shard)
        if tensor is None or lib.nn.parameter.is_lazy(tensor):
            return None
        if type(tensor).__torch_dispatch__ is not lib.Tensor.__torch_dispatch__:
            return None
    if tensor.is_meta or tensor.is_nested or lib._C._functorch.is_functorch_wrapped_tensor(tensor):
        return None
    return tensor.detach()


def unpadded_size(parameter: Tensor) -> int:
    """Of this rank's partition under ZeRO 3, which fills up the last ones."""
    size = parameter.ds_tensor.ds_numel
    start = size * torch().distributed.get_rank(parameter.ds_process_group)
    return int(max(0, min(size, parameter.ds_numel - start)))


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    """Of the whole, where ranks share it."""
    return tuple(getattr(tensor, "ds_shape", tensor.shape))


def floats(tensor: Tensor) -> Tensor | None:
    """Its local values as real numbers. None if there are none that could be non-finite."""
    if (values := local(tensor)) is None:
        return None
    if values.layout is not torch().strided:
        values = values._values() if values.is_sparse else values.values()
    if values.is_complex():
        values = torch().view_as_real(values.resolve_conj())
    if not values.is_floating_point() or values.itemsize < 2 or not values.numel():
        return None
    return values


def extremes(values: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest, on the device. Both are NaN if any value is."""
    if not values.is_contiguous():  # Or torch would copy it, and a broadcast mask in full.
        strides = values.stride()
        axes = sorted((a for a, stride in enumerate(strides) if stride), key=lambda a: -strides[a])
        values = values.as_strided([values.shape[a] for a in axes], [strides[a] for a in axes])
    low, high = values.aminmax()
    return low, high


def flaw_between(low: float, high: float) -> Flaw | None:
    if math.isnan(low) or math.isnan(high):
        return "nan"
    return "inf" if high == math.inf else "-inf" if low == -math.inf else None


def gauged(values: Tensor) -> tuple[float, float]:
    """The extremes, or the sum twice if that shows all to be finite. It waits for the device."""
    # A sum is the cheapest pass on a CPU, but finite values can overflow it.
    if values.dtype is not torch().float16 and math.isfinite(total := values.sum().item()):
        return total, total
    low, high = extremes(values)
    return low.item(), high.item()


def flaw_of(values: Tensor) -> Flaw | None:
    return flaw_between(*gauged(values))


def fetched(scalars: Sequence[Tensor]) -> list[float]:
    """With one wait for each device."""
    places: dict[tuple[object, object], list[int]] = defaultdict(list)
    for at, scalar in enumerate(scalars):
        places[scalar.device, scalar.dtype].append(at)
    stacks: dict[object, list[tuple[list[int], Tensor]]] = defaultdict(list)
    for (device, _), ats in places.items():
        stacks[device].append((ats, torch().stack([scalars[at] for at in ats])))
    numbers = [0.0] * len(scalars)
    for parts in stacks.values():
        values = torch().cat([stack for _, stack in parts]).tolist()
        for at, value in zip((at for ats, _ in parts for at in ats), values, strict=True):
            numbers[at] = value
    return numbers


def is_immediate(values: Tensor) -> bool:
    """Whether a result can be read without waiting for a device."""
    return bool(values.is_cpu)


class Sweep:
    """Which of many tensors hold a non-finite value, as they are now. Only `flaws` waits."""

    def __init__(self, named: Mapping[str, Tensor]) -> None:
        self._flaws: dict[str, Flaw] = {}
        self.pending: dict[str, Tensor] = {}
        """The greatest magnitude of each tensor that is on a device."""
        groups: dict[object, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in named.items():
            if (values := floats(tensor)) is None:
                continue
            if not is_immediate(values):
                groups[values.device, values.dtype][name] = values
            elif flaw := flaw_of(values):
                self._flaws[name] = flaw
        for group in groups.values():
            norms = torch()._foreach_norm(list(group.values()), math.inf)
            self.pending.update(zip(group, norms, strict=True))

    def add(self, other: "Sweep") -> None:
        self._flaws |= other._flaws
        self.pending |= other.pending

    def flaws(self) -> dict[str, Flaw]:
        self.receive(fetched(list(self.pending.values())))
        return self._flaws

    def receive(self, magnitudes: Sequence[float]) -> None:
        """The values of `pending`, from someone who fetched them along with others."""
        for name, magnitude in zip(self.pending, magnitudes, strict=True):
            if flaw := flaw_between(0.0, magnitude):
                self._flaws[name] = flaw
        self.pending = {}


def has_other_ranks() -> bool:
    group = torch().distributed
    return bool(group.is_available() and group.is_initialized() and group.get_world_size() > 1)
