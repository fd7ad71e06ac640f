"""A digest of a tensor's bytes, which is equal for equal tensors that are stored alike."""

from hashlib import sha256

import numpy as np

from tensorloupe.engine.chunks import Chunk, flattened
from tensorloupe.engine.folds import Fold
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array


class DigestFold(Fold[str]):
    def __init__(self, array: LazyArray) -> None:
        self.arrays = flattened(array)

    def empty(self) -> str:
        return ""

    def measure(self, chunk: Chunk, /, *values: Array) -> str:
        return sha256(values[0].reshape(-1).view(np.uint8).data).hexdigest()

    def merge(self, first: str, second: str, /) -> str:
        return sha256((first + second).encode()).hexdigest()
