"""What two sets of logits predict for each token, and how far apart that is."""

from typing import NamedTuple

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals

LIKELIEST = 10


class Prediction(NamedTuple):
    """Of one position."""

    divergence: float
    """KL(A ‖ B), in nats. NaN if a side's logits are no distribution."""
    best: tuple[int | None, int | None]
    """Each side's likeliest token."""
    candidates: tuple[tuple[int, float, float], ...]
    """The likeliest tokens of either side, with their probabilities in A and in B. A's first."""


def predictions_of(a: LazyArray, b: LazyArray, job: Job) -> list[Prediction]:
    """Of two matrices with a row of logits for each position."""
    rows, width = a.shape
    job.total += rows
    found = []
    for row in range(rows):
        job.check()
        region = range(row, row + 1), range(width)
        found.append(_prediction(*(_log_softmax(as_reals(x.values(region))[0]) for x in (a, b))))
        job.done += 1
    return found


def _log_softmax(logits: Array) -> Array:
    with np.errstate(all="ignore"):
        shifted = logits - logits.max()
        return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def _prediction(log_a: Array, log_b: Array) -> Prediction:
    tops = _likeliest(log_a), _likeliest(log_b)
    with np.errstate(all="ignore"):
        p, q, gap = np.exp(log_a), np.exp(log_b), log_b - log_a
        # Σ p·(q/p − 1 − log q/p) is the same sum with no negative term. Without that, rounding
        # would drown the divergence of two float32 runs.
        surplus = np.where(np.abs(gap) < 1, p * np.expm1(gap), q - p)
        terms = np.where(p == 0, q, surplus - p * gap)
    ids = sorted({*tops[0], *tops[1]}, key=lambda at: (-(p if tops[0] else q)[at], at))
    return Prediction(
        float(terms.sum()),
        (next(iter(tops[0]), None), next(iter(tops[1]), None)),
        tuple((at, float(p[at]), float(q[at])) for at in ids),
    )


def _likeliest(logs: Array) -> list[int]:
    count = min(LIKELIEST, logs.size)
    near = np.flatnonzero(logs >= -np.partition(-logs, count - 1)[count - 1])
    return list(near[np.argsort(-logs[near], kind="stable")[:count]].tolist())
