"""Lazy arrays over values that are already in memory."""

from math import prod

import numpy as np

from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array, DType, dtype_name, native
from tensorloupe.tensor.encodings import packed
from tensorloupe.tensor.regions import Region, Shape, as_key


class InMemory(LazyArray):
    """A numpy array, shared and not copied."""

    __slots__ = ("_backing", "array")
    portable = False

    def __init__(self, array: Array, backing: Backing | None = None) -> None:
        super().__init__(native(array.dtype), array.shape)
        self.array = array
        self._backing = backing or _backing_of(array)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        return self.array[as_key(region)]

    @property
    def strides(self) -> Shape:
        return tuple(stride // max(self.array.itemsize, 1) for stride in self.array.strides)

    @property
    def backing(self) -> Backing:
        return self._backing


class Factors(InMemory):
    """A few numbers, such as scales, broadcast to a shape. They go along to a cluster's worker."""

    __slots__ = ("_numbers",)
    portable = True

    def __init__(self, numbers: Array, shape: Shape) -> None:
        super().__init__(np.broadcast_to(numbers, shape))
        self._numbers = numbers

    def __reduce__(self) -> tuple[type["Factors"], tuple[Array, Shape]]:
        return Factors, (self._numbers, self.shape)


def _backing_of(array: Array) -> Backing:
    owner = array
    link: object = array
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray):
            owner = link
    name = dtype_name(native(array.dtype))
    return Backing(name, 8 * array.itemsize, owner.nbytes, id(owner), resident=True)


def stilled(array: LazyArray) -> LazyArray:
    """For work whose passes must agree: values that may move are read once, into memory."""
    if not array.backing.moving:
        return array
    return InMemory(array.values(), array.backing._replace(moving=False, resident=True))


def aligned_bytes(count: int, alignment: int) -> Array:
    """`count` zero bytes at an address that is a multiple of `alignment`."""
    raw = np.zeros(count + alignment, np.uint8)
    start = -raw.ctypes.data % alignment
    return raw[start : start + count]


def allocate(shape: Shape, dtype: DType, alignment: int) -> InMemory:
    if alignment < 1 or alignment & (alignment - 1):
        raise Error(f"The alignment is {alignment}, but must be a power of two.")
    if dtype.hasobject or not dtype.itemsize:
        raise Error(f"{dtype_name(dtype)} values have no fixed size; give one, as in 'U8'.")
    size = prod(shape) * dtype.itemsize
    try:
        values = aligned_bytes(size, max(alignment, dtype.alignment)).view(dtype).reshape(shape)
    except (MemoryError, ValueError):
        raise Error(f"There is no room in memory for a tensor of shape {shape}.") from None
    return InMemory(values, _backing_of(values)._replace(nbytes=size))


def decode_bytes(data: bytes, dtype: DType, shape: Shape) -> InMemory:
    count, name = prod(shape), dtype_name(dtype)
    raw = np.frombuffer(data, np.uint8)
    if name in ("float4_e2m1fn", "int4", "uint4") and raw.size == (count + 1) // 2:
        raw = packed(dtype, 4).decode(raw)[:count].view(np.uint8)
    if raw.size != count * dtype.itemsize or dtype.hasobject or not dtype.itemsize:
        raise Error(f"{len(data):,} bytes do not make {name} values of shape {shape}.")
    return InMemory(raw.view(dtype).reshape(shape).astype(native(dtype)))
