"""Bounded samples of many tensors, taken on their device, and the rows of statistics they give."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorloupe.live.probe.tensors import Tensor, extremes, floats, local, torch
from tensorloupe.live.rows.series import blank_rows
from tensorloupe.measure.samples import spread_runs
from tensorloupe.tensor.dtypes import Array

_BLOCK = 1 << 16
"""Values that numpy works on at once, so that they stay in the cache."""
_SHORTEST_ROW = 32
_FLAT_ROW = 1024
_LEAST_NORM = 1e-15


class Sample(NamedTuple):
    values: Tensor
    """A flat copy. Its positions depend on the tensor's size alone."""
    size: int
    """How many values it stands for."""
    unstored: int = 0
    """The zeros of a sparse tensor, besides."""


def sample_of(tensor: Tensor, limit: int) -> Sample | None:
    if (values := local(tensor)) is None or values.is_quantized or values.itemsize < 2:
        return None
    size = values.numel()
    if values.layout is not torch().strided:
        values = values.to_sparse_coo().coalesce().values()
    if not (count := values.numel()):
        return None
    taken = values.take(_positions(count, limit, values.device))
    return Sample(taken.abs() if taken.is_complex() else taken, count, size - count)


def sample_of_rows(gradient: Tensor, limit: int) -> Sample | None:
    """For an embedding, of which a batch touches so few rows that a sample would miss them all."""
    values = local(gradient)
    if values is not None and not values.is_sparse and values.numel() > limit:
        if values.ndim != 2:  # A rank's flat share.
            values = values.reshape(-1, math.gcd(values.numel(), _FLAT_ROW))
        rows = (values.amax(1).ne(0) | values.amin(1).ne(0)).nonzero()[:, 0]
        if 0 < len(rows) < len(values) // 2 and (sample := sample_of(values[rows], limit)):
            return sample._replace(unstored=values.numel() - sample.size)
    return sample_of(gradient, limit)


def outline_of(tensor: Tensor, *, with_extremes: bool) -> Sample | None:
    """The L2 norm of all its values, and then their least and greatest.

    A few rows of a gradient, or a few massive activations, can hold most of the norm.
    """
    is_plain = tensor.layout is torch().strided and not tensor.is_complex()
    if not is_plain or (values := floats(tensor)) is None:
        return None
    # By rows, since one long sum in float32 loses digits.
    norm = torch().linalg.vector_norm
    if values.ndim == 1:
        whole = len(values) // _FLAT_ROW * _FLAT_ROW
        rows, rest = values[:whole].reshape(-1, _FLAT_ROW), values[whole:]
        norms = torch().cat([norm(rows, dim=1), norm(rest, keepdim=True)])
    else:
        is_long = values.shape[-1] >= _SHORTEST_ROW
        norms = norm(values, dim=-1 if is_long else tuple(range(1, values.ndim)))
    figures = [norm(norms.float())]
    if with_extremes:
        figures += (end.float() for end in extremes(values))
    return Sample(torch().stack(figures), len(figures))


def set_outline(row: Array, outline: Array) -> None:
    """Unless it met a non-finite value, or its squares left the range of float32."""
    if not _LEAST_NORM < (norm := outline[0]) < math.inf:
        return
    row["l2_norm"] = norm
    if len(outline) > 1:
        row["min"], row["max"] = outline[1:]
    # Beside a mean that is most of the norm, the sample's own deviation is the better one.
    if (square := norm**2 / row["count"]) > 2 * row["mean"] ** 2:
        row["std"] = math.sqrt(square - row["mean"] ** 2)


@lru_cache(maxsize=256)
def _positions(size: int, limit: int, device: object) -> Tensor:
    runs = spread_runs(0, size, limit)
    positions = np.concatenate([np.arange(run.start, run.stop, dtype=np.int64) for run in runs])
    return torch().from_numpy(positions).to(device, non_blocking=True)


def on_host(*tables: Mapping[str, Sample]) -> list[dict[str, Array]]:
    """Each table's values as float64, with one transfer for each device."""
    lib = torch()
    groups: dict[object, dict[object, list[tuple[int, str]]]] = defaultdict(dict)
    for at, table in enumerate(tables):
        for name, (values, _, _) in table.items():
            groups[values.device].setdefault(values.dtype, []).append((at, name))
    arrays: dict[tuple[int, str], Array] = {}
    for by_type in groups.values():
        # As bytes, since no type holds all others on every device. The widest first, to be aligned.
        kinds = sorted(by_type.values(), key=lambda k: -tables[k[0][0]][k[0][1]].values.itemsize)
        parts = [lib.cat([tables[at][name].values for at, name in keys]) for keys in kinds]
        joined = lib.cat([part.view(lib.uint8) for part in parts]).cpu()
        pieces = joined.split([part.nbytes for part in parts])
        for keys, part, piece in zip(kinds, parts, pieces, strict=True):
            numbers, start = piece.view(part.dtype).double().numpy(), 0
            for at, name in keys:
                size = tables[at][name].values.numel()
                arrays[at, name] = numbers[start : (start := start + size)]
    return [{name: arrays[at, name] for name in table} for at, table in enumerate(tables)]


def rows_of(samples: Mapping[str, Sample], arrays: Mapping[str, Array], step: int) -> Array:
    """One for each sample, with counts and norms scaled to the whole."""
    rows = blank_rows(len(samples), step)
    names = list(samples)
    by_length: dict[int, list[int]] = defaultdict(list)
    for at, name in enumerate(names):
        by_length[len(arrays[name])].append(at)
    for length, every in by_length.items():
        height = max(1, _BLOCK // length)
        for ats in (every[start : start + height] for start in range(0, len(every), height)):
            block = np.stack([arrays[names[at]] for at in ats])
            counts, unstored = np.array([samples[names[at]][1:] for at in ats]).T
            rows[ats] = _filled(rows[ats], block, counts, unstored)
    return rows


@np.errstate(all="ignore")
def _filled(rows: Array, block: Array, counts: Array, unstored: Array) -> Array:
    length = block.shape[1]
    scale = counts / length
    rows["count"] = counts + unstored
    rows["sampled"] = np.where(counts > length, length, 0)
    rows["zero_count"] = np.rint((block == 0).sum(1) * scale) + unstored
    low, high = block.min(1), block.max(1)
    finite: Array | bool = True
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        finite = np.isfinite(block)
        rows["nan_count"] = np.floor(np.isnan(block).sum(1) * counts / length)
        rows["inf_count"] = np.floor(np.isinf(block).sum(1) * counts / length)
        low = block.min(1, where=finite, initial=math.inf)
        high = block.max(1, where=finite, initial=-math.inf)
        block = np.where(finite, block, 0)
    rows["finite_count"] = total = rows["count"] - rows["nan_count"] - rows["inf_count"]
    mean = block.sum(1) * scale / total
    deviations = block - mean[:, None]
    if finite is not True:
        deviations *= finite
    squares = np.einsum("ij,ij->i", deviations, deviations) * scale + unstored * mean**2
    figures = {
        "min": np.where(unstored, np.minimum(low, 0), low),
        "max": np.where(unstored, np.maximum(high, 0), high),
        "mean": mean,
        "std": np.sqrt(squares / total),
        "l1_norm": np.abs(block).sum(1) * scale,
        "l2_norm": np.sqrt(squares + total * mean**2),
    }
    for name, figure in figures.items():
        rows[name] = np.where(np.isfinite(low), figure, math.nan)
    return rows


def count_flaws(values: Tensor) -> Sample:
    """How many are NaN and how many infinite, which a sample may miss."""
    return Sample(torch().stack([values.isnan().sum(), values.isinf().sum()]), 2)


def set_counts(row: Array, counts: Array) -> None:
    row["nan_count"], row["inf_count"] = counts
    row["finite_count"] = np.maximum(row["count"] - row["nan_count"] - row["inf_count"], 0)


@np.errstate(all="ignore")
def relative_change(before: Array, after: Array) -> float:
    if before.shape != after.shape or not (size := float(before @ before)):
        return math.nan
    change = after - before
    ratio = math.sqrt(float(change @ change) / size)
    return ratio if math.isfinite(ratio) else math.nan
