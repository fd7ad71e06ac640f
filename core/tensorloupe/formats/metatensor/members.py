"""The two kinds of member: an array of values, and labels, which are an array of records."""

from collections.abc import Sequence

import numpy as np

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.npy import add_array
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.regions import Region

LABEL_TYPE = np.dtype(np.int32)

_STEM = "array"


def read_values(archive: Archive, member: str) -> tuple[LazyArray, list[str]]:
    """The array, and what is wrong with it."""
    found = _parsed(archive, member)
    if list(found.entries) != [_STEM]:
        raise Error(f"{archive.name} is damaged: {member!r} is not a plain array.")
    return found.entries[_STEM].array, found.damage


def read_labels(archive: Archive, member: str) -> AxisLabels:
    found = _parsed(archive, member)
    if found.damage:
        raise Error(found.damage[0])
    columns = [entry.array for entry in found.entries.values()]
    kinds = {(column.dtype, len(column.shape)) for column in columns}
    if _STEM in found.entries or kinds - {(LABEL_TYPE, 1)} or len({c.size for c in columns}) > 1:
        raise Error(f"{archive.name} is damaged: {member!r} does not hold labels.")
    return AxisLabels(tuple(name[len(_STEM) + 1 :] for name in found.entries), _Columns(columns))


def _parsed(archive: Archive, member: str) -> Contents:
    found = Contents(archive.name, "")
    add_array(found, _STEM, archive.member(member))
    return found


class _Columns(LazyArray):
    """Arrays of one length, side by side."""

    __slots__ = ("_columns",)

    def __init__(self, columns: Sequence[LazyArray]) -> None:
        super().__init__(LABEL_TYPE, (columns[0].size if columns else 0, len(columns)))
        self._columns = columns

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        return np.stack([self._columns[at].values(region[:1]) for at in region[1]], axis=1)
