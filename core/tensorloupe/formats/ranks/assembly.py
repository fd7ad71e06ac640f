"""Reading the ranks' files, and putting their pieces together without reading a value."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from math import prod
from typing import TypeVar

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.common.mosaic import Mosaic, tile_of
from tensorloupe.formats.ranks.steps import mixed_steps
from tensorloupe.formats.readers import read_file
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.joined import Joined
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.arrays.views import is_row_major, reshape, select
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.pieces import Piece, replicas
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry, Trait
from tensorloupe.tensor.text import counted, listed

K = TypeVar("K")

_MOST_RANKS = 65_536
_MOST_PIECES = 20_000_000


class Assembly:
    def __init__(self, folder: Folder, kind: str) -> None:
        self.folder, self._kind = folder, kind
        self.contents = Contents(folder.name, kind, Trait.JOINED)
        self._unjoined: list[str] = []
        self._lacking: list[str] = []
        self._count = 0

    def read(self, files: Mapping[K, str]) -> dict[K, Contents]:
        """A file that cannot be read is damage, and hides no other."""
        self.folder.expect(files.values())
        parts, contents = {}, self.contents
        for key, file in files.items():
            with surviving(contents.damage):
                parts[key] = part = read_file(self.folder.open(file), self.folder)
                self._count += len(part.entries)
                limits.check(contents.source, self._count, _MOST_PIECES, "pieces of tensors")
                contents.damage += part.damage
                contents.traits |= part.traits
                known = {(each.kind, each.severity) for each in contents.findings}
                contents.findings += (
                    each
                    for each in part.findings
                    if (each.kind, each.severity) not in known or each.severity == "critical"
                )
        if files and not parts and not self._count:
            raise Error(contents.damage[0])
        if not any(each.kind == "replicas" for each in contents.findings):
            contents.findings += mixed_steps(parts.values())
        return parts

    def expect(self, count: int, present: Iterable[int], what: str = "rank", of: str = "") -> None:
        """Name the ranks that have no file."""
        limits.check(self.contents.source, count, _MOST_RANKS, "ranks")
        if lost := sorted(set(range(count)) - set(present)):
            which = listed([f"{what} {rank}" for rank in lost])
            self.contents.damage.insert(
                0, f"{self.folder.name} is missing {which} of {count:,}{of}."
            )

    def add(self, name: str, shape: Shape, pieces: Sequence[Piece], note: str = "") -> None:
        """Pieces at one place are replicas. They are runs of values if they have only one axis."""
        self.contents.add_entry(name, self.entry(name, shape, pieces, note))

    def entry(self, name: str, shape: Shape, pieces: Sequence[Piece], note: str = "") -> Entry:
        limits.checked_shape(self.contents.source, name, list(shape))
        first = pieces[0].array
        assert first is not None
        held = [each[0] for each in replicas(pieces) if prod(each[0].shape)]
        is_flat = len(pieces[0].shape) != len(shape)
        whole = (prod(shape),) if is_flat else shape
        arrays = [piece.array for piece in pieces if piece.array is not None]
        array: LazyArray | None = None
        if broken := next((each for each in arrays if isinstance(each, Unreadable)), None):
            array = Unreadable(first.dtype, shape, broken.reason)
        elif not prod(shape):
            array = reshape(first, shape) if not first.size else None
        elif all(each.dtype == first.dtype for each in arrays) and _cover(whole, held):
            array = _from_runs(shape, held) if is_flat else _from_boxes(shape, held)
        if array is None:
            self.lacks(name)
            array = Unreadable(first.dtype, shape, self.gap(name))
        return Entry(array, self.contents.source, note, pieces=tuple(pieces))

    def lacks(self, name: str) -> None:
        self._lacking.append(name)

    def gap(self, name: str) -> str:
        cause = self.contents.damage[:1] or [f"The ranks' pieces in {self.folder.name} do not fit."]
        return f"{cause[0]} So {name!r} is incomplete."

    def add_apart(self, name: str, parts: Mapping[str, LazyArray]) -> None:
        """For a tensor of which it is not known how it was cut."""
        self._unjoined.append(name)
        for rank, array in parts.items():
            entry = Entry(array, self.contents.source, f"the piece of {rank}", is_share=True)
            self.contents.add_entry(f"{name}.{rank.replace(' ', '_').replace(',', '')}", entry)

    def finish(self, ranks: int) -> Contents:
        contents = self.contents
        contents.format = f"{self._kind}, {counted(ranks, 'rank')}"
        if self._lacking and not contents.damage:
            contents.damage.append(
                f"The ranks in {self.folder.name} do not make up {listed(self._lacking, 3)}: "
                "a file is missing, or they are of different runs."
            )
        if self._unjoined:
            message = (
                f"It is not known how the ranks share {listed(self._unjoined, 3)}, "
                "so each rank's piece is listed by itself."
            )
            contents.findings.append(Finding("piece", "warning", (), message))
        contents.refuse_if_all_is_lost()
        return contents


def _cover(shape: Shape, pieces: Sequence[Piece]) -> bool:
    inside = (
        len(each.start) == len(each.shape) == len(shape)
        and all(at + n <= end for at, n, end in zip(each.start, each.shape, shape, strict=True))
        for each in pieces
    )
    return all(inside) and sum(prod(each.shape) for each in pieces) == prod(shape)


def _from_boxes(shape: Shape, pieces: Sequence[Piece]) -> LazyArray | None:
    """As a rule they form a grid, which is quicker to read."""
    if (grid := _grid(sorted(pieces, key=lambda each: each.start), 0)) and grid.shape == shape:
        return grid
    tiles = [tile_of(each.start, each.array) for each in pieces if each.array is not None]
    return Mosaic(
        tiles[0].open().dtype, shape, tiles, "The ranks' pieces overlap, and leave a gap."
    )


def _grid(pieces: Sequence[Piece], axis: int) -> LazyArray | None:
    if len(pieces) == 1 and not any(pieces[0].start[axis:]):
        return pieces[0].array
    if axis == len(pieces[0].start):
        return None
    parts, reach = [], 0
    for start, band in groupby(pieces, lambda each: each.start[axis]):
        part = _grid(list(band), axis + 1)
        if part is None or start != reach:
            return None
        parts.append(part)
        reach += part.shape[axis]
    if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        return None
    return parts[0] if len(parts) == 1 else Joined(parts, axis)


def _from_runs(shape: Shape, pieces: Sequence[Piece]) -> LazyArray | None:
    pieces = sorted(pieces, key=lambda each: each.start)
    if (flat := _grid(pieces, 0)) is None:
        return None
    row = prod(shape[1:])
    if len(pieces) > 1 and not any(each.shape[0] % row for each in pieces):
        return Joined([reshape(p.array, (-1, *shape[1:])) for p in pieces if p.array], 0)
    return reshape(flat, shape)


def part_of(array: LazyArray, axis: int, start: int, length: int) -> LazyArray:
    """As quick to read as the array itself."""
    if length == array.shape[axis] or isinstance(array, Unreadable):
        shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
        return (
            Unreadable(array.dtype, shape, array.reason) if isinstance(array, Unreadable) else array
        )
    if isinstance(array, Strided) and not axis and is_row_major(array):
        offset = array.offset + start * prod(array.shape[1:])
        return Strided(array.store, (length, *array.shape[1:]), offset=offset)
    return select(array, (*[slice(None)] * axis, slice(start, start + length)))


def by_name(parts: Mapping[K, Contents], prefix: str = "") -> dict[str, dict[K, Entry]]:
    """Each tensor under a prefix, without it, with what each file has of it."""
    found: dict[str, dict[K, Entry]] = defaultdict(dict)
    for key, part in parts.items():
        for name, entry in part.entries.items():
            if name.startswith(prefix):
                found[name.removeprefix(prefix)][key] = entry
    return found


def whole_piece(rank: str, array: LazyArray) -> Piece:
    return Piece(rank, (0,) * len(array.shape), array.shape, array)
