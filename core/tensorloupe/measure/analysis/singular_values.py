"""The singular values of a finite matrix, which is read a block of rows at a time."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import transpose
from tensorloupe.tensor.dtypes import Array, Kind, convert, kind_of
from tensorloupe.tensor.regions import Shape

RESOLUTION = 1e-6
"""The randomized method tells nothing below this share of the largest singular value."""

_BLOCK_VALUES = 2**22
# The last step of the exact method cannot be cancelled, and takes the cube of this.
_EXACT_SIDE = 2048
_EXACT_WORK = 2**36
# Down to this share of the largest, a square tells its singular value as well as QR does.
_TRUSTED_SQUARES = 2.0**-10
_PASSES = 7
_WIDTH = 128
_BASIS_VALUES = 2**24


class Quadrature(NamedTuple):
    values: Array
    weights: Array
    """How many of the matrix's singular values each stands for."""


class SingularValues(NamedTuple):
    values: Array
    """Descending. Estimates are never too large, and only the first `reliable` are close."""
    reliable: int
    bounds: tuple[Quadrature, ...] = ()
    """Of estimates: all singular values, once more evenly spread than they are, and once less."""


def is_exact_for(shape: Shape) -> bool:
    short, long = sorted(shape)
    affordable = short <= _EXACT_SIDE and long * short**2 <= _EXACT_WORK
    return affordable or short <= _PASSES * _WIDTH


def passes_for(shape: Shape) -> int:
    return (2 if _is_long(shape) else 1) if is_exact_for(shape) else _PASSES


def _is_long(shape: Shape) -> bool:
    short, long = sorted(shape)
    return short * long > _BLOCK_VALUES and long > 2 * short


def singular_values(matrix: LazyArray, scale: float, job: Job) -> SingularValues:
    """Of the matrix divided by `scale`, which is to make the squares of its values safe."""
    tall = matrix if matrix.shape[0] >= matrix.shape[1] else transpose(matrix, (1, 0))
    return (_exact if is_exact_for(tall.shape) else _estimated)(tall, scale, job)


def _blocks(tall: LazyArray, scale: float, job: Job) -> Iterator[Array]:
    rows, columns = tall.shape
    is_complex = kind_of(tall.dtype) is Kind.COMPLEX
    step = max(_BLOCK_VALUES // columns, 1)
    for start in range(0, rows, step):
        job.wait_turn()
        block = tall.read((range(start, min(start + step, rows)), range(columns)))
        yield convert(block, np.dtype(np.complex128 if is_complex else np.float64)) / scale
        job.done += block.size
    job.check()


def _exact(tall: LazyArray, scale: float, job: Job) -> SingularValues:
    """AᴴA is quick, but squaring drowns the small values. Their directions get a second pass."""
    if not _is_long(tall.shape):
        values = _by_triangles(_blocks(tall, scale, job))
        return SingularValues(values, values.size)
    blocks = _blocks(tall, scale, job)
    products = (block.conj().T @ block for block in blocks)
    squares, directions = np.linalg.eigh(reduce(np.add, products))
    is_small = squares <= _TRUSTED_SQUARES * squares[-1]
    values, small = np.sqrt(squares[~is_small]), directions[:, is_small]
    if small.size:
        rest = _by_triangles(block @ small for block in _blocks(tall, scale, job))
        values = np.concatenate([values, rest])
    else:
        job.done += tall.size
    return SingularValues(np.sort(values)[::-1], values.size)


def _by_triangles(blocks: Iterator[Array]) -> Array:
    """The triangle of a QR decomposition has the singular values of the rows that it replaces."""
    kept = next(blocks)
    for block in blocks:
        kept = np.asarray(np.linalg.qr(np.vstack([kept, block]), mode="r"))
    return np.linalg.svd(kept, compute_uv=False)


def _estimated(tall: LazyArray, scale: float, job: Job) -> SingularValues:
    """Block Lanczos on AᴴA, from random directions.

    It finds the largest values, and its quadratures tell how the others are spread.
    """
    side = tall.shape[1]
    width = min(_WIDTH, max(_BASIS_VALUES // (_PASSES * side), 2))
    dtype = np.complex128 if kind_of(tall.dtype) is Kind.COMPLEX else np.float64
    random = np.random.default_rng(0)
    basis = np.zeros((side, _PASSES * width), dtype, order="F")
    projected = np.zeros((_PASSES * width,) * 2, dtype)
    image: Array = np.zeros((side, width), dtype)
    for start in range(0, _PASSES * width, width):
        stop, known = start + width, basis[:, :start]
        # The noise takes over where the matrix has no more directions to give.
        fresh = image / (np.abs(image).max() or 1.0) + 1e-13 * random.standard_normal(image.shape)
        for _ in range(2):
            fresh = np.linalg.qr(fresh - known @ (known.conj().T @ fresh))[0]
        basis[:, start:stop] = fresh
        image = np.zeros_like(image)
        for block in _blocks(tall, scale, job):
            image += block.conj().T @ (block @ fresh)
        projected[:stop, start:stop] = basis[:, :stop].conj().T @ image
    projected = np.triu(projected) + np.triu(projected, 1).conj().T
    gauss = _quadrature(projected, width, side)
    # Radau's rule: the last block is lowered until some of the nodes are 0.
    head, link = projected[:-width, :-width], projected[:-width, -width:]
    projected[-width:, -width:] = link.conj().T @ np.linalg.pinv(head, hermitian=True) @ link
    radau = _quadrature(projected, width, side)
    return SingularValues(gauss.values, width, (gauss, radau))


def _quadrature(projected: Array, width: int, side: int) -> Quadrature:
    squares, vectors = np.linalg.eigh(projected)
    values = np.sqrt(squares[::-1].clip(0))
    values[values < RESOLUTION * values[0]] = 0
    weights = np.square(np.abs(vectors[:width, ::-1])).sum(0)
    weights *= (side - width) / (weights[width:].sum() or 1.0)
    weights[:width] = 1
    return Quadrature(values, weights)
