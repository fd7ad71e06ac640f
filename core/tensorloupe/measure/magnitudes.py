"""Keeping figures, and sums of squares above all, within float64's range."""

import math

import numpy as np

from tensorloupe.tensor.dtypes import Array


def defined(figure: float | None) -> float | None:
    """None for a figure that lies beyond float64."""
    return figure if figure is not None and math.isfinite(figure) else None


def has_safe_squares(largest: float) -> bool:
    """Whether values up to this magnitude can be squared and summed as they are."""
    return largest == 0 or 1e-100 < largest < 1e100


def unit_scale(largest: float) -> float:
    """A power of two near `largest`. Dividing by it is exact, and makes squares safe."""
    return math.ldexp(1.0, math.frexp(largest)[1] - 1)


def normalised(values: Array) -> tuple[Array, float]:
    """Flat, finite float64 values divided by their L2 norm, and that norm."""
    scale = unit_scale(float(np.abs(values).max(initial=0.0)))
    scaled = values / scale
    norm = math.sqrt(np.square(scaled).sum())
    return (scaled / norm if norm else scaled), norm * scale
