"""Telling, for all tensors at once, which are so ordinary that no rule need look at them alone."""

import numpy as np

from tensorloupe.anatomy.names.vocabulary import Hint, Purpose
from tensorloupe.checks.subject import Subjects
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.tensor.dtypes import Array

_MARGIN = 1.001
"""Far more than the rounding by which a rule's own arithmetic may differ."""


@np.errstate(all="ignore")
def are_ordinary(tensors: Subjects, thresholds: Thresholds) -> Array:
    """Finite, of a usual size and spread, and with no odd lines."""
    count, low, high, std, norm = (
        tensors.figures[name] for name in ("count", "min", "max", "std", "l2_norm")
    )
    peak = np.maximum(-low, high)
    spike = np.sqrt(count / ((norm / peak) ** 2 / _MARGIN - 1))
    usual: Array = tensors.is_finite & (low < high) & (spike * _MARGIN < thresholds.spike)
    usual &= peak * _MARGIN < thresholds.extreme * min(thresholds.extreme, 1)
    usual &= (thresholds.vanishing < std) & (std < thresholds.extreme_std)
    usual &= ~(tensors.have("zero_lines") | tensors.have("odd_rows"))
    usual &= ~tensors.are(Purpose.GRADIENT)
    for at in np.flatnonzero(tensors.are(Purpose.DATA)).tolist():
        usual[at] &= not tensors.measured[at].part.suggests(Hint.POSITIONS)
    return usual
