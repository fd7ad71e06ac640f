"""The kernel that transposes a chunk. Importing this imports numba."""

import numpy as np

from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.tensor.dtypes import Array

_TILE = 16


@kernel
def transpose_into(target: Array, source: Array) -> None:
    """In tiles that stay in cache, which is several times as fast as numpy's own copy."""
    height, width = target.shape
    for top in range(0, height - _TILE + 1, _TILE):
        for left in range(0, width - _TILE + 1, _TILE):
            for row in range(_TILE):
                for column in range(_TILE):
                    # Unsigned, or each index would be checked for counting from the end.
                    i, j = np.uint64(top + row), np.uint64(left + column)
                    target[i, j] = source[j, i]
    tiled_rows, tiled_columns = height // _TILE * _TILE, width // _TILE * _TILE
    for row in range(height):
        for column in range(tiled_columns if row < tiled_rows else 0, width):
            target[row, column] = source[column, row]
