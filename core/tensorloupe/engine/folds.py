"""The fold: a measurement over chunks, whose partial results merge."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Generic, TypeVar

from tensorloupe.engine.chunks import CHUNK_VALUES, Chunk
from tensorloupe.engine.job import Job
from tensorloupe.engine.pool import read_buffers
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.regions import Region

P = TypeVar("P")


class Fold(ABC, Generic[P]):
    """A measurement of one array, or of several of one shape."""

    arrays: tuple[LazyArray, ...]
    chunk_values = CHUNK_VALUES
    vouches = False
    """Whether its result waits for checksums, which may cover more than its arrays."""

    def read(self, array: LazyArray, region: Region, buffer: Array) -> Array:
        return array.values(region, buffer)

    @abstractmethod
    def empty(self) -> P:
        """The result for no values."""

    @abstractmethod
    def measure(self, chunk: Chunk, /, *values: Array) -> P:
        """The result for one chunk. `values` live in buffers that the next chunk overwrites."""

    @abstractmethod
    def merge(self, first: P, second: P, /) -> P:
        """The result for both. It may reuse `first`."""

    def accepts(self, part: Any) -> bool:
        """Whether it may be a result, where it comes from a machine that is not trusted."""
        return _is_like(part, self.empty())

    def sweep(self, chunks: Sequence[Chunk], job: Job) -> Callable[[], P]:
        """Read and measure at least one chunk; the function returned gives the merged result.

        Work that needs no values runs faster if it is left to that function.
        """
        sources = list(zip(self.arrays, read_buffers(len(self.arrays)), strict=True))

        def measured(chunk: Chunk) -> P:
            job.check()
            return self.measure(chunk, *[self.read(a, chunk.region, to) for a, to in sources])

        total = reduce(self.merge, map(measured, chunks))
        return lambda: total


def _is_like(part: Any, blank: Any) -> bool:
    if isinstance(blank, tuple) and blank:
        is_same = type(part) is type(blank) and len(part) == len(blank)
        return is_same and all(map(_is_like, part, blank))
    if isinstance(blank, int | float | None):
        return not isinstance(part, str | bytes | dict | list)
    return type(part) is type(blank)
