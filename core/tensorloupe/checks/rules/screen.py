"""Telling, for all tensors at once, which are so ordinary that no rule need look at them alone."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

import numpy as np

from tensorloupe.anatomy.names.vocabulary import Hint, Purpose
from tensorloupe.checks.subject import Subject
from tensorloupe.checks.thresholds import Thresholds

_FIGURES = attrgetter("count", "finite_count", "min", "max", "std", "l2_norm")
_MARGIN = 1.001
"""Far more than the rounding by which a rule's own arithmetic may differ."""


@np.errstate(all="ignore")
def are_ordinary(tensors: Sequence[Subject], thresholds: Thresholds) -> list[bool]:
    """Finite, of a usual size and spread, and with no odd lines. An undefined figure is not."""
    figures = list(chain.from_iterable(_FIGURES(tensor.stats) for tensor in tensors))
    count, finite, low, high, std, norm = np.array(figures, np.float64).reshape(-1, 6).T
    peak = np.maximum(-low, high)
    spike = np.sqrt(count / ((norm / peak) ** 2 / _MARGIN - 1))
    usual = (finite == count) & (low < high) & (spike * _MARGIN < thresholds.spike)
    usual &= peak * _MARGIN < thresholds.extreme * min(thresholds.extreme, 1)
    usual &= (thresholds.vanishing < std) & (std < thresholds.extreme_std)
    gradient, data = Purpose.GRADIENT, Purpose.DATA
    return [
        is_usual
        and not (each.measured.zero_lines or each.measured.odd_rows or each.purpose is gradient)
        and not (each.purpose is data and each.part.suggests(Hint.POSITIONS))
        for each, is_usual in zip(tensors, usual.tolist(), strict=True)
    ]
