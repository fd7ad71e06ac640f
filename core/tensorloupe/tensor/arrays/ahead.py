"""Telling remote files what is about to be read, so that they fetch it at once and in few requests.

All of this concerns the calling thread alone, and costs local files nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from math import prod

from tensorloupe.storage.base import RemoteRange, SourceFile, Storage
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.regions import Region, extent


def expecting(reads: Iterable[tuple[LazyArray, Region]]) -> AbstractContextManager[None]:
    """Meanwhile these regions will be read. They are looked at only if a remote file is in use."""
    return _expecting(found for read in reads for found in remote_ranges(*read))


def expecting_bytes(
    storage: Storage, offsets: Iterable[int], length: int
) -> AbstractContextManager[None]:
    return _expecting(storage.remote_range(offset, offset + length) for offset in offsets)


@contextmanager
def _expecting(wanted: Iterable["RemoteRange | None"]) -> Iterator[None]:
    ranges: dict[SourceFile, list[tuple[int, int]]] = defaultdict(list)
    for file, start, stop in filter(None, wanted) if SourceFile.any_remote else ():
        ranges[file].append((start, stop))
    with ExitStack() as stack:
        for file, its_ranges in ranges.items():
            stack.enter_context(file.expecting(its_ranges))
        yield


def remote_ranges(array: LazyArray, region: Region) -> Iterator[RemoteRange]:
    """Where a region lies in remote files, as far as that is known and it lies close together."""
    if not all(region):
        return
    if not (isinstance(array, Strided) and isinstance(array.store, ByteStore)):
        for source in array.made_of(region):
            yield from remote_ranges(*source)
        return
    axes = list(zip(region, array.strides, strict=True))
    first = array.offset + sum(min(span[0], span[-1]) * stride for span, stride in axes)
    end = array.offset + sum(max(span[0], span[-1]) * stride for span, stride in axes) + 1
    if end - first <= 2 * prod(extent(region)):
        store, encoding = array.store, array.store.encoding
        start = store.offset + first // encoding.block_values * encoding.block_bytes
        if found := store.storage.remote_range(start, store.offset + encoding.bytes_for(end)):
            yield found
