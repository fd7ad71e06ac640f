"""What viewers see of a watched model: its own memory, and copies of what does not last."""

import time
from collections.abc import Mapping

from tensorloupe.live.probe.blame import Fault
from tensorloupe.live.probe.modules import Modules
from tensorloupe.live.probe.tensors import FSDP_MARKS, Tensor, floats, has_other_ranks, local, torch
from tensorloupe.live.process.exhibit import Exhibit, Item
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.dtypes import as_dtype
from tensorloupe.tensor.snapshot import Entry

LINGER = 30.0
"""For how many seconds after a viewer's last look a part is still kept."""


class ModelExhibit(Exhibit):
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._copies: dict[str, dict[str, Item]] = {}
        self._looks: dict[str, float] = {}

    def parts(self) -> tuple[str, ...]:
        lasting = "", "gradients", "activations"
        return (*lasting, "evidence") if self._copies.get("evidence") else lasting

    def items(self, part: str) -> Mapping[str, Item]:
        if part:
            self._looks[part] = time.monotonic()
            return self._copies.get(part, {})
        return {name: item for name in self._modules.names if (item := self.item("", name))}

    def item(self, part: str, name: str) -> Item | None:
        if part:
            return self.items(part).get(name)
        if (tensor := self._modules.tensor(name)) is None:
            return None
        note = _share_note(tensor)
        entry = Entry(_array_of(tensor), note=note, is_share=bool(note))
        return Item(entry, buffer=name in self._modules.buffers, shard=entry.is_share)

    def is_wanted(self, part: str) -> bool:
        """For the trainer. It lets go of a part at which nobody looks any more."""
        if time.monotonic() < self._looks.get(part, -LINGER) + LINGER:
            return True
        self._copies.pop(part, None)
        return False

    def is_awaited(self, part: str) -> bool:
        return self.is_wanted(part) and part not in self._copies

    def is_due(self, part: str, step: int) -> bool:
        """Whether a viewer waits for the copies of this very step."""
        return any(c.part == part and c.items is None and c.step <= step for c in self.catches)

    def show(self, part: str, items: Mapping[str, Item]) -> None:
        self._copies[part] = dict(items)
        self.offer(part)


def copy_of(tensor: Tensor, step: int, most_bytes: int | None = None) -> Item | None:
    """In host memory. Of a tensor that is too large, the part round its first non-finite value."""
    if (values := local(tensor)) is None:
        return None
    if values.layout is not torch().strided:
        values = values.cpu().to_dense()
    note, is_cut = _share_note(tensor), False
    if most_bytes is not None and values.nbytes > most_bytes:
        if most_bytes < values.itemsize:
            return None
        values, where = _cut(values, most_bytes // values.itemsize)
        note, is_cut = f"only {where} of {list(tensor.shape)}", True
    entry = Entry(as_array(values.to("cpu", copy=True)), note=note)
    return Item(entry, step, shard=bool(_share_note(tensor)), cut=is_cut)


def copies_of(named: Mapping[str, Tensor], step: int, most_bytes: int) -> dict[str, Item]:
    """Whole ones, the smallest first. The rest say why they are missing."""
    items = {}
    shares = {name: values for name, t in named.items() if (values := local(t)) is not None}
    for name, values in sorted(shares.items(), key=lambda each: each[1].numel()):
        if (most_bytes := most_bytes - values.numel() * values.itemsize) < 0:
            reason = "There was no room to keep it. A larger max_kept_bytes makes room."
            missing = Unreadable(as_dtype(values.dtype), tuple(values.shape), reason)
            items[name] = Item(Entry(missing), step)
        elif item := copy_of(named[name], step):
            items[name] = item
    return {name: items[name] for name in named if name in items}


def _cut(values: Tensor, most: int) -> tuple[Tensor, str]:
    slices = []
    for axis, length in enumerate(values.shape):
        if values.numel() <= most:
            break
        kept, start = max(1, most // (values.numel() // length)), 0
        if values.is_floating_point() and values.itemsize > 1:
            others = [a for a in range(values.ndim) if a != axis]
            is_flawed = ~(values.amax(others) if others else values).lt(float("inf"))
            start = min(int(is_flawed.byte().argmax()), length - kept)
        values = values.narrow(axis, start, kept)
        slices.append(f"{start}:{start + kept}")
    return values, f"[{', '.join(slices)}]"


def evidence_of(
    fault: Fault, batch: list[Tensor], modules: Modules, most_bytes: int
) -> dict[str, Item]:
    """The tensor at fault, what it was made from, and the step's batch, within `most_bytes`."""
    named: dict[str, Tensor] = {}
    if (sighting := fault.sighting) and sighting.values is not None:
        named[sighting.site.kind] = sighting.values
        named |= {f"inputs.{at}": tensor for at, tensor in enumerate(sighting.inputs)}
    named |= {f"batch.{at}": tensor for at, tensor in enumerate(batch)}
    for name, tensor in modules.owned_by(fault.module or "").items():
        named[f"weights.{name}"] = tensor
        if floats(getattr(tensor, "grad", None)) is not None:
            named[f"gradients.{name}"] = tensor.grad
    items = {}
    for at, (name, tensor) in enumerate(sorted(named.items(), key=lambda n: n[1].numel())):
        if item := copy_of(tensor, fault.finding.step or 0, most_bytes // (len(named) - at)):
            items[name] = item
            most_bytes -= item.entry.array.nbytes
    return {name: items[name] for name in named if name in items}


def _array_of(tensor: Tensor) -> LazyArray:
    reason = f"The values of this {type(tensor).__name__} cannot be read from outside."
    try:
        if (values := local(tensor)) is not None:
            return as_array(values)
    except Error as error:
        reason = str(error)
    shape = () if torch().nn.parameter.is_lazy(tensor) else tuple(tensor.shape)
    return Unreadable(as_dtype("float32"), shape, reason)


def _share_note(tensor: Tensor) -> str:
    """Empty unless other ranks hold the rest of it."""
    if (shard := getattr(tensor, "_local_tensor", None)) is not None:
        held, whole = shard.shape, tensor.shape
    elif hasattr(tensor, "ds_shape"):  # DeepSpeed's
        held, whole = getattr(local(tensor), "shape", ()), tensor.ds_shape
    else:
        is_flat = any(getattr(tensor, mark, False) for mark in FSDP_MARKS)
        return "this rank's share of a flat parameter" if is_flat and has_other_ranks() else ""
    return f"this rank's shard of {list(whole)}" if tuple(held) != tuple(whole) else ""
