"""What a writer is given, and what it tells about its format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensorloupe.tensor.dtypes import Array, DType
from tensorloupe.tensor.regions import Region, Shape

PIECE_VALUES = 2 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Stream:
    """One tensor on its way out."""

    name: str
    dtype: DType
    shape: Shape
    pieces: Callable[[], Iterator[tuple[Region, Array]]]
    """Its values in row-major order, a bounded number at a time. Called once."""


@dataclass(frozen=True, slots=True)
class Target:
    write: Callable[[Path, Sequence[Stream], Mapping[str, str]], None]
    """Given the tensors and the metadata. Raises `Unfit` for what the format has no room for."""
    holds: Callable[[DType], bool]
    piece_values: int = PIECE_VALUES
    """How many values it takes at a time; an even number."""


class Unfit(Exception):
    """The end of a sentence that says why a file cannot be written."""


def is_numpys_own(dtype: DType) -> bool:
    """Whether numpy knows the type without ml_dtypes."""
    return dtype.type.__module__ == "numpy"


def is_plain_text(text: str) -> bool:
    """Whether it is valid Unicode, and would not end early as a C string."""
    return not any(char == "\0" or "\ud800" <= char <= "\udfff" for char in text)


def bytes_of(values: Array) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
