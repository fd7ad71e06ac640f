"""What part of a model a tensor is, told from its name, type and shape."""

import re
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

from tensorloupe.anatomy.names import spellings
from tensorloupe.anatomy.names.operations import is_weight_of
from tensorloupe.anatomy.names.patterns import split_at_counters
from tensorloupe.anatomy.names.reading import Reading, reading_between
from tensorloupe.anatomy.names.vocabulary import MATRICES, Bookkeeping, Hint, Purpose, Role
from tensorloupe.tensor.dtypes import DType, Kind, kind_of
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry

_SMALLEST_MATRIX = 16


class Part(NamedTuple):
    purpose: Purpose
    layer: int | None
    """Its number in the stack that it belongs to."""
    expert: int | None
    """None too where one tensor holds all experts."""
    reading: Reading

    @property
    def role(self) -> Role | None:
        return self.reading.role

    def suggests(self, hint: Hint) -> bool:
        return hint in self.reading.hints

    def is_stack(self, shape: Shape) -> bool:
        """Whether the first axis runs over experts."""
        return len(shape) == 3 and self.expert is None and self.suggests(Hint.EXPERTS)

    @property
    def is_batch_counter(self) -> bool:
        return self.reading.bookkeeping is Bookkeeping.BATCH_COUNTER


def part_of(name: str, entry: Entry) -> Part:
    pieces = split_at_counters(name)
    if entry.packed or entry.labels or entry.is_traced:
        reading, purpose = reading_between(tuple(pieces[::2])), Purpose.FIXED
    else:
        array, is_fed = entry.array, bool(entry.feeds and is_weight_of(name, entry.feeds))
        reading, purpose = _of_kin(array.dtype, array.shape, entry.file, is_fed, *pieces[::2])
    at, layer = reading.expert_at, reading.fixed_layer
    if layer is None and len(pieces) > 1 and at != 0 and pieces[2]:  # Keras numbers its leaves.
        layer = int(pieces[1])
    return Part(purpose, layer, None if at is None else int(pieces[2 * at + 1]), reading)


@cache
def is_code_type(dtype: DType) -> bool:
    """Whether weights of this type need a scale: integers, and floats of up to 8 bits."""
    kind = kind_of(dtype)
    return kind is Kind.INTEGER or (kind is Kind.FLOAT and dtype.itemsize == 1)


def may_be_codes(part: Part, entry: Entry) -> bool:
    """Whether it is a matrix of such a type that no name explains otherwise."""
    array = entry.array
    if not is_code_type(array.dtype) or array.dtype.itemsize > 4:
        return False
    is_unexplained = part.reading.as_matrix in (*MATRICES, Purpose.UPDATE, Purpose.DATA)
    return is_unexplained and array.size != max(array.shape, default=1)


def purpose_by_shape(reading: Reading, shape: Shape) -> Purpose:
    """Of floats."""
    purpose = reading.as_matrix if _is_matrix(shape) else reading.as_vector
    if purpose is Purpose.TABLE and len(shape) > 2:
        return Purpose.WEIGHT
    # GPT-2 calls its causal mask a bias.
    return Purpose.FIXED if purpose is Purpose.BIAS and len(shape) > 3 else purpose


@lru_cache(maxsize=1024)
def _of_kin(
    dtype: DType, shape: Shape, file: str, is_fed: bool, *texts: str
) -> tuple[Reading, Purpose]:
    reading = reading_between(texts)
    return reading, _purpose(reading, dtype, shape, file, is_fed)


def _purpose(reading: Reading, dtype: DType, shape: Shape, file: str, is_fed: bool) -> Purpose:
    """`is_fed` to an operation of its graph as the weight."""
    kind, size = kind_of(dtype), prod(shape)
    if kind not in (Kind.FLOAT, Kind.INTEGER) or not size:
        return Purpose.FIXED
    purpose = _by_file(file) or purpose_by_shape(reading, shape)
    if purpose is Purpose.DATA and is_fed and _is_matrix(shape):
        purpose = Purpose.WEIGHT
    if kind is Kind.INTEGER or dtype.itemsize == 1:
        return Purpose.CODES if purpose is Purpose.WEIGHT else Purpose.FIXED
    is_lone = size == 1 and purpose in (Purpose.DATA, Purpose.MOMENT)
    return Purpose.FIXED if is_lone else purpose


@lru_cache(maxsize=1024)
def _is_matrix(shape: Shape) -> bool:
    """One output makes a matrix of one row; any other tensor with one long axis is a vector."""
    if len(shape) < 2 or (size := prod(shape)) < _SMALLEST_MATRIX:
        return False
    return max(shape) < size or (len(shape) == 2 and shape[0] == 1)


@lru_cache(maxsize=256)
def _by_file(file: str) -> Purpose | None:
    stem = re.split(r"[/\\]", file)[-1].lower()
    if re.match(spellings.GRADIENT_FILE, stem):
        return Purpose.GRADIENT
    return Purpose.MOMENT if re.match(spellings.OPTIMIZER_FILE, stem) else None
