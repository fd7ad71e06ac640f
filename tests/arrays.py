"""Lazy arrays to test with: over real files, and ones that tell when they are read."""

from math import prod

import numpy as np

from tensorloupe import Tensor
from tensorloupe.storage.files import FileStorage
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.strided import stored
from tensorloupe.tensor.encodings import packed, plain
from tensorloupe.tensor.regions import as_key, extent

_HEADER = b"odd"  # Leaves the values unaligned.


def on_disk(path, values, *, order=None, swapped=False):
    """`values` in a file, with their axes stored in `order`. float4 is packed."""
    order = list(range(values.ndim) if order is None else order)
    laid = np.array(values.transpose(order), order="C")
    steps = [prod(laid.shape[axis + 1 :]) for axis in range(laid.ndim)]
    strides = None if order == sorted(order) else tuple(steps[a] for a in np.argsort(order))
    raw = laid.reshape(-1).view(np.uint8)
    encoding = plain(values.dtype, swapped=swapped)
    if values.dtype.name == "float4_e2m1fn":
        raw = np.append(raw, np.zeros(raw.size % 2, np.uint8))
        raw, encoding = raw[::2] | raw[1::2] << 4, packed(values.dtype, 4)
    elif swapped:
        raw = raw.reshape(-1, values.itemsize // (1 + (values.dtype.kind == "c")))[:, ::-1]
    path.write_bytes(_HEADER + raw.tobytes())
    return stored(FileStorage(path), len(_HEADER), encoding, values.shape, strides)


def tensor_of(array):
    return Tensor._of(array)


class Watched(LazyArray):
    """Records the regions that are read, and calls `on_read` before each."""

    portable = False

    def __init__(self, values, on_read=lambda: None):
        super().__init__(values.dtype, values.shape)
        self.source = values
        self.on_read = on_read
        self.regions = []

    def read(self, region, buffer=None):
        self.regions.append(region)
        self.on_read()
        return self.source[as_key(region)]

    @property
    def strides(self):
        return tuple(stride // self.dtype.itemsize for stride in self.source.strides)

    @property
    def values_read(self):
        return sum(prod(extent(region)) for region in self.regions)

    def times_read(self):
        """For each position."""
        counts = np.zeros(self.shape, np.int32)
        for region in self.regions:
            counts[as_key(region)] += 1
        return counts
