"""Reading ggml's block types through a compiled decoder. Importing this does not import numba.

Only full passes do so. A glance at a few values takes `gguf`'s decoder, and waits for no compiler.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.stores import ByteStore
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.arrays.views import View
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.encodings import AsInGgml, Encoding
from tensorloupe.tensor.regions import Region, whole


def read_by_kernel(array: LazyArray, region: Region, buffer: Array | None) -> Array:
    """As `array.read`."""
    if not (isinstance(array, Strided) and isinstance(store := array.store, ByteStore)):
        return array.read(region, buffer)
    if not isinstance(store.encoding.decode, AsInGgml):
        return array.read(region, buffer)
    from tensorloupe.measure.kernels.ggml import DECODERS

    if store.encoding.name not in DECODERS:
        return array.read(region, buffer)
    is_rows = bool(region) and region[0].step == 1 and region[1:] == whole(array.shape[1:])
    is_one_run = is_rows and not array.has_own_strides
    decode = partial(_decode, store.encoding, buffer if is_one_run else None)
    store = ByteStore(
        store.storage, store.offset, store.count, replace(store.encoding, decode=decode)
    )
    strides = array.strides if array.has_own_strides else None
    return Strided(store, array.shape, strides, array.offset).read(region)


def with_decoder(array: LazyArray) -> LazyArray:
    """For a tensor that is read through a view. It is the same array if no kernel decodes it."""
    store = array.store if isinstance(array, Strided) else None
    is_ggml = isinstance(store, ByteStore) and isinstance(store.encoding.decode, AsInGgml)
    return _WithDecoder(array) if is_ggml else array


class _WithDecoder(View):
    __slots__ = ()

    def __init__(self, base: LazyArray) -> None:
        super().__init__(base, whole(base.shape), range(len(base.shape)), base.shape)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        return read_by_kernel(self.base, region, buffer)


def _decode(encoding: Encoding, buffer: Array | None, raw: Array) -> Array:
    from tensorloupe.measure.kernels.ggml import DECODERS

    blocks = raw.reshape(-1, encoding.block_bytes)
    size = len(blocks) * encoding.block_values * encoding.dtype.itemsize
    room = buffer[:size] if buffer is not None and size <= buffer.size else np.empty(size, np.uint8)
    values = room.view(encoding.dtype)
    DECODERS[encoding.name](blocks, values)
    return values
