"""The public `Block`."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping, Sequence

from tensorloupe.api.labels import Labels, checked_labels, labels_of
from tensorloupe.api.tensor import Tensor
from tensorloupe.formats.metatensor.blocks import LabelledBlock
from tensorloupe.formats.metatensor.writer import is_metatensor_file, write_block
from tensorloupe.storage.output import ANY_FILE, Replaceable, written_whole
from tensorloupe.system.errors import Error
from tensorloupe.system.paths import path_of
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.dtypes import DType, is_numeric
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.snapshot import Snapshot

_UNFORCED = Replaceable(
    is_metatensor_file, "exists and is not a metatensor file; pass force=True to replace it"
)


class Block:
    """A tensor whose axes are labelled: samples, any number of components, and properties.

    Labels are given as `{"system": [0, 0], "atom": [0, 1]}`, or as another block's. The values are
    shared, not copied.
    """

    __slots__ = ("_block", "_sources")

    def __init__(
        self,
        values: object,
        samples: object,
        components: Sequence[object],
        properties: object,
        gradients: Mapping[str, Block] | None = None,
    ) -> None:
        if not isinstance(components, list | tuple):
            raise Error("The components are a list of labels, one for each middle axis.")
        if not isinstance(gradients, Mapping | None):
            raise Error("The gradients are a mapping from parameters to blocks.")
        labels = (
            checked_labels(samples, "samples"),
            *(checked_labels(component, "components") for component in components),
            checked_labels(properties, "properties"),
        )
        self._block = LabelledBlock(as_array(values), labels)
        self._sources: tuple[Snapshot, ...] = ()
        _check_values(self._block)
        for parameter, gradient in (gradients or {}).items():
            if not isinstance(parameter, str) or not parameter.isprintable() or "/" in parameter:
                raise Error(
                    f"A gradient's parameter is printable text with no /, not {parameter!r}."
                )
            if fault := self._why_not_a_gradient(gradient):
                raise Error(f"The gradient for {parameter!r} {fault}.")
            self._block.gradients[parameter] = gradient._block
            self._sources += gradient._sources

    @classmethod
    def _of(cls, inner: LabelledBlock, sources: tuple[Snapshot, ...] = ()) -> Block:
        block = cls.__new__(cls)
        block._block, block._sources = inner, sources
        return block

    def _why_not_a_gradient(self, gradient: object) -> str:
        if not isinstance(gradient, Block):
            return f"is a {type(gradient).__name__}, not a Block"
        if (gradient.dtype, gradient.device) != (self.dtype, self.device):
            return f"must be {self.dtype} on {self.device}, as the values are"
        if gradient.properties != self.properties:
            return "must have the block's properties"
        own, theirs = self.components, gradient.components
        if theirs[max(len(theirs) - len(own), 0) :] != own:
            return "must have the block's components, after any of its own"
        samples, count = gradient.samples, self._block.labels[0].length
        if samples.names[:1] != ("sample",):
            return "must have 'sample' as the first name of its samples"
        if ((samples.values[:, 0] < 0) | (samples.values[:, 0] >= count)).any():
            return f"refers to a sample outside the block's {count:,}"
        return ""

    @property
    def values(self) -> Tensor:
        return Tensor._of(self._block.values)

    @property
    def samples(self) -> Labels:
        return labels_of(self._block.labels[0])

    @property
    def components(self) -> list[Labels]:
        return [labels_of(axis) for axis in self._block.labels[1:-1]]

    @property
    def properties(self) -> Labels:
        return labels_of(self._block.labels[-1])

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def device(self) -> str:
        return self.values.device

    def gradient_list(self) -> list[str]:
        """The parameters for which it has a gradient."""
        return list(self._block.gradients)

    def gradient(self, parameter: str) -> Block | None:
        """None if it has no gradient for that parameter."""
        inner = self._block.gradients.get(parameter)
        return None if inner is None else self._of(inner, self._sources)

    def gradients(self) -> Iterator[tuple[str, Block]]:
        """Each parameter with its gradient."""
        pairs = self._block.gradients.items()
        return ((parameter, self._of(inner, self._sources)) for parameter, inner in pairs)

    def copy(self) -> Block:
        """Its values, labels and gradients in new memory."""
        return self._of(_copied(self._block))

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """As a metatensor file, written whole or not at all, and never over its own source.

        It replaces another metatensor file, and any other file only with `force`.
        """
        over = ANY_FILE if force else _UNFORCED
        with written_whole(path_of(path), self._sources, over) as draft, draft.open("wb") as file:
            write_block(file, self._block)

    def save_buffer(self) -> bytes:
        """What `save` writes."""
        buffer = io.BytesIO()
        write_block(buffer, self._block)
        return buffer.getvalue()

    def __repr__(self) -> str:
        values = self._block.values
        axes = " × ".join(f"({', '.join(axis.names)})" for axis in self._block.labels)
        return f"<Block {values.type_name} {list(values.shape)} {axes}>"


def _check_values(block: LabelledBlock) -> None:
    values, lengths = block.values, tuple(axis.length for axis in block.labels)
    if not is_numeric(values.dtype):
        raise Error(f"A block holds numbers, not {values.type_name} values.")
    if values.shape != lengths:
        raise Error(f"The values have shape {values.shape}, but the labels call for {lengths}.")
    components = block.labels[1:-1]
    if any(len(axis.names) != 1 or not axis.length for axis in components):
        raise Error("Each component has one name and at least one label.")
    if len({axis.names for axis in components}) < len(components):
        raise Error("Two components have the same name.")


def _copied(block: LabelledBlock) -> LabelledBlock:
    return LabelledBlock(
        InMemory(block.values.values().copy()),
        tuple(AxisLabels(a.names, InMemory(a.values.values().copy())) for a in block.labels),
        {parameter: _copied(gradient) for parameter, gradient in block.gradients.items()},
    )
