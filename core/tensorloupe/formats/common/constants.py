"""The constants of a device's graph: where they lie, what uses them and how they are decoded."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.elements import bytes_for, laid_over
from tensorloupe.formats.common.external import ExternalData, Lost
from tensorloupe.formats.common.folder import Folder
from tensorloupe.storage.base import Storage
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import UNKNOWN, is_integral
from tensorloupe.tensor.encodings import Encoding
from tensorloupe.tensor.snapshot import Entry, Operation, Step, Trait

NODES = 2_000_000
UNKNOWN_STEP = Step("unknown")
_FEWEST_CODES = 64


class Constants:
    def __init__(self, storage: Storage, folder: Folder, format: str) -> None:
        self.contents = Contents(storage.name, format, Trait.GRAPH)
        self.external = ExternalData(storage, folder)
        self.damage = self.contents.damage
        self._entries = self.contents.entries
        self._used: dict[str, None] = {}
        self._nodes = 0

    def __getitem__(self, name: str) -> LazyArray:
        return self._entries[name].array

    def array(
        self,
        name: str,
        encoding: Encoding | None,
        lengths: Sequence[int],
        holder: Storage | str,
        offset: int = 0,
        size: int | None = None,
    ) -> LazyArray:
        """In a storage, or in a file of the folder. `size` is what the graph says that it takes."""
        source = self.contents.source
        shape = limits.checked_shape(source, name, lengths)
        if encoding is None:
            reason = f"{source} stores {name!r} in a type or layout that is not read."
            return Unreadable(UNKNOWN, shape, reason)
        needed = bytes_for(encoding, shape)
        try:
            # Some writers pad their buffers.
            if offset < 0 or (size is not None and not needed <= size < needed + 64):
                reason = f"{source} is damaged: the values of {name!r} do not fit its shape."
            else:
                if isinstance(holder, str):
                    holder = self.external.holder(name, holder, offset + needed)
                if offset + needed <= holder.size:
                    return laid_over(holder, offset, encoding, shape)
                reason = f"{cut_off(holder, offset + needed, exactly=False)} for {name!r}."
            self.damage.append(reason)
        except Lost as lost:
            reason = str(lost)
        return Unreadable(encoding.dtype, shape, reason)

    def add(self, name: str, array: LazyArray, note: str = "") -> str:
        """The name under which it is listed."""
        self.contents.add(name[: limits.NAME_LENGTH], array, note)
        return next(reversed(self._entries))

    def operand(self, name: str, rank: int, axis: int | None = None) -> tuple[LazyArray, str]:
        """For a `Step`. A vector lies along `axis`; anything else is broadcast as numpy does."""
        array = self[name]
        if axis is not None and rank and array.size == max(array.shape, default=1):
            return reshape(
                array, [array.size if n == axis % rank else 1 for n in range(rank)]
            ), name
        return reshape(array, (1,) * (rank - len(array.shape)) + array.shape), name

    def single(self, name: str, scale: float, zero: int) -> list[Step]:
        """The steps for codes whose one scale and zero point are settings in the graph."""
        with np.errstate(over="ignore"):
            arrays = InMemory(np.array(zero, np.int64)), InMemory(np.array(scale, np.float32))
        return [
            Step("subtract", arrays[0], self.add(f"{name}/zero_point", arrays[0])),
            Step("multiply", arrays[1], self.add(f"{name}/scale", arrays[1])),
        ]

    def decode(self, name: str, *steps: Step) -> None:
        """Say how it becomes a weight, unless that has been said."""
        if not self._entries[name].steps:
            self._entries[name] = replace(self._entries[name], steps=steps)

    def use(self, op: str, title: str, inputs: Sequence[str]) -> None:
        """A node, with nothing for each input that is no constant. `op` is ONNX's word for it."""
        self._nodes += 1
        limits.check(self.contents.source, self._nodes, NODES, "nodes in a graph")
        node = Operation(op, tuple(inputs), {})
        for number, name in enumerate(inputs):
            if name and name not in self._used:
                self._used[name] = None
                note = f"input {number} of {title[: limits.NAME_LENGTH]}"
                self._entries[name] = replace(
                    self._entries[name], note=note, feeds=node, is_operand=True
                )

    def finish(self) -> Contents:
        """In the order of their first use, each with its scales."""
        contents, entries = self.contents, self._entries
        parts = {step.name for entry in entries.values() for step in entry.steps}
        for name, entry in entries.items():
            if name not in parts and _looks_coded(entry):
                self.decode(name, UNKNOWN_STEP)
        order = (
            each
            for name in (*self._used, *entries)
            for each in (name, *(step.name for step in entries[name].steps if step.name))
        )
        contents.entries = {name: entries[name] for name in order}
        contents.sum_up_damage()
        contents.damage += self.external.damage()
        contents.refuse_if_all_is_lost()
        return contents


def _looks_coded(entry: Entry) -> bool:
    """A matrix of narrow integers is no shape or index, so it must not pass for a constant.

    Nor may a type that is not read leave a weight of the other side without a counterpart.
    """
    array = entry.array
    if array.dtype == UNKNOWN:
        return array.size >= _FEWEST_CODES
    is_narrow = is_integral(array.dtype) and array.dtype.kind != "b" and array.dtype.itemsize == 1
    return is_narrow and array.size >= _FEWEST_CODES and array.size > max(array.shape)
