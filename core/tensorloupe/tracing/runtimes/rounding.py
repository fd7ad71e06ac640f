"""The relative steps of arithmetic that is coarser than its tensors' types."""

import numpy as np

from tensorloupe.tensor.dtypes import Array

FLOAT16, BFLOAT16 = 2.0**-10, 2.0**-7
INT8 = 2.0**-5
"""Where the scale is not known: 255 steps over four standard deviations on either side."""


def relative_step(values: Array, steps: Array | float) -> float:
    """For the median row. `steps` is one number, or one for each row."""
    if not values.size:
        return 0.0
    with np.errstate(all="ignore"):
        rows = np.atleast_1d(values).astype(np.float64)
        shares = np.atleast_1d(steps / np.sqrt(np.square(rows).mean(-1)))
    shares = shares[np.isfinite(shares)]
    return min(float(np.median(shares)), 1.0) if shares.size else 0.0


def step_in_blocks(values: Array, block: int) -> float:
    """When each block of a row is rounded to int8, with a scale of its own."""
    if not values.size or values.shape[-1] % block:
        return INT8
    peaks = np.abs(values.astype(np.float64)).reshape(*values.shape[:-1], -1, block).max(-1)
    return relative_step(values, np.sqrt(np.square(peaks / 127).mean(-1)))
