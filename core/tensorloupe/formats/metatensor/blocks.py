"""A block with its gradients, and the names that its arrays have in a snapshot.

Those are `NAME/values`, `NAME/gradients/PARAMETER/values` and so on.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.snapshot import Entry

LONE_NAME = "block"
"""The same for every block that is not in a map, so that two of them pair."""


@dataclass(frozen=True, eq=False)
class LabelledBlock:
    values: LazyArray
    labels: tuple[AxisLabels, ...]
    """Samples, any components, and properties."""
    gradients: dict[str, "LabelledBlock"] = field(default_factory=dict)


def entries_of(
    block: LabelledBlock, name: str, file: str, parent: AxisLabels | None = None
) -> Iterator[tuple[str, Entry]]:
    samples = replace(block.labels[0], parent=parent)
    yield f"{name}/values", Entry(block.values, file, labels=(samples, *block.labels[1:]))
    for parameter, gradient in block.gradients.items():
        yield from entries_of(gradient, f"{name}/gradients/{parameter}", file, samples)


def blocks_in(entries: Mapping[str, Entry]) -> dict[str, LabelledBlock]:
    """A gradient whose block is not among the entries stands as a block of its own."""
    every: dict[str, LabelledBlock] = {}
    tops: dict[str, LabelledBlock] = {}
    for name, entry in entries.items():
        if not entry.labels:
            continue
        stem = f"/{name}".removesuffix("/values")
        block = every[stem] = LabelledBlock(entry.array, entry.labels)
        owner, _, parameter = stem.rpartition("/gradients/")
        if entry.labels[0].parent and parameter != stem and owner in every:
            every[owner].gradients[parameter] = block
        else:
            tops[stem[1:] or LONE_NAME] = block
    return tops
