"""A snapshot of tensors that are in memory, such as a `state_dict`."""

from collections.abc import Iterator, Mapping

import numpy as np

from tensorloupe.api.block import Block
from tensorloupe.formats.metatensor.blocks import LONE_NAME, entries_of
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.foreign import as_array, is_tensor
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.snapshot import Entry, Plain, Snapshot, Trait

_NAME = "tensors in memory"
_MAX_DEPTH = 64


def snapshot_of(source: object) -> Snapshot:
    """Nested keys and list positions are joined with dots, and plain values become metadata."""
    if is_tensor(source):
        source = {"tensor": source}
    elif isinstance(source, Block):
        source = {LONE_NAME: source}
    elif not isinstance(source, Mapping | list | tuple) and not hasattr(source, "state_dict"):
        raise Error(f"A source is a path or a mapping of tensors, not a {type(source).__name__}.")
    entries: dict[str, Entry] = {}
    metadata: dict[str, Plain] = {}
    for name, value in _leaves(source, ()):
        if name in entries:
            raise Error(f"Two of the {_NAME} are named {name!r}.")
        if isinstance(value, Entry):
            entries[name] = value
        elif isinstance(value, np.generic):  # As in a checkpoint, a numpy scalar is a plain value.
            metadata[name] = (
                item if isinstance(item := value.item(), int | float | str) else repr(item)
            )
        elif is_tensor(value):
            entries[name] = Entry(_array_of(name, value))
        else:
            metadata[name] = value if isinstance(value, int | float | str | None) else repr(value)
    return Snapshot(_NAME, "memory", entries, metadata, traits=Trait.IN_MEMORY)


def _array_of(name: str, value: object) -> LazyArray:
    try:
        return as_array(value)
    except Error as error:
        raise Error(f"{name}: {error}") from None


def _leaves(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    if len(path) > _MAX_DEPTH:
        raise Error(f"The {_NAME} are nested more than {_MAX_DEPTH} deep, or contain themselves.")
    if callable(state_dict := getattr(value, "state_dict", None)):
        value = state_dict()
    if isinstance(value, Block):
        yield from entries_of(value._block, ".".join(path), "")
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, (*path, str(key)))
    else:
        yield ".".join(path), value
