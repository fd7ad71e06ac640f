"""About how many bytes it takes to fetch what a sheet has from remote sources."""

from collections.abc import Iterable, Mapping, Sequence

from tensorloupe.storage.base import REQUEST_GAP_BYTES
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.snapshot import Snapshot, travelling
from tensorloupe_app.gui.sheets.sheet import Sheet, Side

UNASKED_BYTES = 32 * 1024 * 1024
"""Choosing a tensor fetches it whole up to this size."""


def cost_of_sides(sheet: Sheet, sides: Iterable[Side]) -> int:
    """B − A is made of the other two."""
    own = (side for side in sides if not side.is_difference)
    return sum(_cost(side.array) for side in own if _home(sheet, side).remote)


def cost_of_scan(sheet: Sheet) -> int:
    return cost_of_all(sheet.snapshots)


def cost_of_all(snapshots: Sequence[Snapshot]) -> int:
    """Tensors that share their storage count once."""
    total = 0
    for snapshot in travelling(*snapshots):
        stored = sum(file.size for file in snapshot.files)
        sizes = {}
        for array in (entry.array for entry in snapshot.entries.values()):
            sizes[array.backing.key or id(array), getattr(array, "offset", 0)] = array.nbytes
        total += min(sum(sizes.values()), stored)
    return total


def may_be_vocabulary(sheet: Sheet, row: int) -> bool:
    """Whether a config suggests that it is worth fetching the tokenizer for this tensor."""
    sizes = [size for snapshot in sheet.snapshots for size in _vocabularies(snapshot.metadata)]
    return any(abs(n - size) <= 0.05 * size for n in sheet.arrays[row].shape for size in sizes)


def _vocabularies(metadata: Mapping[str, object]) -> Iterable[int]:
    for key, value in metadata.items():
        if key.endswith("vocab_size") and isinstance(value, int):
            yield value
        elif key == "tokenizer.ggml.tokens" and isinstance(value, list):
            yield len(value)


def _home(sheet: Sheet, side: Side) -> Snapshot:
    return sheet.snapshots[-1 if side.title == "B" else 0]


def _cost(array: LazyArray) -> int:
    """With the small gaps between its values, which are fetched too."""
    width, run, runs = array.backing.bits / 8, min(array.size, 1), 1
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if runs == 1 and (stride - run) * width <= REQUEST_GAP_BYTES:
            run += max(length - 1, 0) * stride
        else:
            runs *= length
    return int(run * runs * width)
