"""What a `.metadata` file says: the tensors, their chunks, and where each chunk is stored."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorloupe.formats.common import limits
from tensorloupe.formats.pickled.machine import load
from tensorloupe.formats.pickled.records import DICT, is_record
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.regions import Shape


class Place(NamedTuple):
    file: str
    offset: int
    length: int
    transformed: bool
    """Whether an extension has compressed or encrypted it."""


@dataclass(frozen=True, slots=True)
class Sharded:
    type_name: str
    shape: Shape
    chunks: dict[Shape, Shape] = field(default_factory=dict)
    """The shape of the chunk that starts at each index. Empty chunks are left out."""


@dataclass(frozen=True, slots=True)
class Plan:
    items: dict[str, Sharded | None] = field(default_factory=dict)
    """`None` stands for any other value, which was pickled."""
    places: dict[tuple[str, Shape | None], Place] = field(default_factory=dict)
    """By an item's name and, for a tensor, the start of a chunk."""


def add_to_plan(plan: Plan, storage: Storage) -> None:
    """Ranks that save without collectives write a file each, and these add up."""
    root, _ = load(storage)
    try:
        fields = root.state.named()
        _add_items(plan, storage, fields["state_dict_metadata"].named())
        for index, info in fields["storage_data"].pairs:
            key = index.state.named()
            start = None if key.get("offset") is None else _lengths(storage, "", key["offset"])
            plan.places[_text(key["fqn"]), start] = _place(info.state.named())
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Error(
            f"{storage.name} is damaged: it does not describe a distributed checkpoint."
        ) from None


def _add_items(plan: Plan, storage: Storage, items: dict[str, Any]) -> None:
    limits.check(storage.name, len(items), limits.TENSORS, "tensors")
    allowance = storage.size  # A pickle could give one long list of chunks to every tensor.
    for name, item in items.items():
        if item.name.endswith(".BytesStorageMetadata"):
            plan.items.setdefault(name, None)
            continue
        fields = item.state.named()
        state = fields["properties"].state
        dtype = state.named()["dtype"] if is_record(state, DICT) else state[0]
        stated = Sharded(dtype.name.removeprefix("torch."), _lengths(storage, name, fields["size"]))
        tensor = plan.items.setdefault(name, stated)
        allowance -= len(fields["chunks"])
        if tensor is None or tensor.shape != stated.shape or allowance < 0:
            raise ValueError
        for chunk in fields["chunks"]:
            box = chunk.state.named()
            if all(shape := _lengths(storage, name, box["sizes"])):
                tensor.chunks[_lengths(storage, name, box["offsets"])] = shape


def _lengths(storage: Storage, name: str, size: Any) -> Shape:
    lengths = size.args[0] if is_record(size, "torch.Size") else size
    return limits.checked_shape(storage.name, name or "a chunk", lengths)


def _place(info: dict[str, Any]) -> Place:
    offset, length = info["offset"], info["length"]
    if not all(type(n) is int and 0 <= n < 2**63 for n in (offset, length)):
        raise ValueError
    transformed = bool(info.get("transform_descriptors"))
    return Place(_text(info["relative_path"]), offset, length, transformed)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value
