"""A matrix's leading singular vectors, from passes over its rows, without holding it."""

import numpy as np

from tensorloupe.anatomy.adapters.arrays import bands
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array

_WIDEST_WHOLE = 768
"""Up to this width, WᵀW itself is small enough to decompose."""
_SPARE = 16
_BASIS_VALUES = 3 * 1024 * 1024
_FEWEST_BLOCKS, _MOST_BLOCKS = 3, 12
_MOST_PASSES = 400
_RESIDUAL = 1e-8


def leading_directions(matrix: LazyArray, rank: int) -> Array:
    """The first right singular vectors, as columns. Block Lanczos on WᵀW, with restarts."""
    width, block = matrix.shape[1], rank + _SPARE
    if width <= max(_WIDEST_WHOLE, _FEWEST_BLOCKS * block):
        gram = _finite(sum((band.T @ band for band in bands(matrix)), np.zeros((width, width))))
        return np.linalg.eigh(gram)[1][:, -rank:].copy()
    depth = min(max(_BASIS_VALUES // (width * block), _FEWEST_BLOCKS), _MOST_BLOCKS, width // block)
    basis, images = np.empty((2, width, depth * block))
    basis[:, :block] = np.linalg.qr(np.random.default_rng(0).normal(size=(width, block)))[0]
    images[:, :block] = _image(matrix, basis[:, :block])
    for _ in range(_MOST_PASSES // depth):
        for at in range(block, depth * block, block):
            new = images[:, at - block : at]
            for _ in range(3):  # Once is not enough where little is left of a vector.
                new = np.linalg.qr(new - basis[:, :at] @ (basis[:, :at].T @ new))[0]
            basis[:, at : at + block], images[:, at : at + block] = new, _image(matrix, new)
        values, vectors = np.linalg.eigh(basis.T @ images)
        best = vectors[:, -block:]
        basis[:, :block], images[:, :block] = basis @ best, images @ best
        found = basis[:, _SPARE:block]
        residuals = np.linalg.norm(images[:, _SPARE:block] - found * values[-rank:], axis=0)
        if residuals.max() <= _RESIDUAL * values[-rank] + 1e-13 * values[-1]:
            return found.copy()
    raise Error("The base's leading singular vectors, which PiSSA takes out, were not found.")


def _image(matrix: LazyArray, vectors: Array) -> Array:
    vectors = np.ascontiguousarray(vectors)
    total = np.zeros_like(vectors)
    for band in bands(matrix):
        total += band.T @ (band @ vectors)
    return _finite(total)


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise Error("PiSSA cannot decompose a weight that has NaN or infinite values.")
    return values
