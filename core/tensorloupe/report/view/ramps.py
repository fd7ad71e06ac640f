"""The colours of the scales, on a light and on a dark ground."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tensorloupe.tensor.dtypes import Array

_STEPS = 255


class Ramps(NamedTuple):
    """Each as evenly spaced stops."""

    diverging: tuple[str, ...]
    """For signed figures, with zero in the middle."""
    sequential: tuple[str, ...]

    def stops(self, *, signed: bool) -> tuple[str, ...]:
        return self.diverging if signed else self.sequential


ON_LIGHT = Ramps(
    diverging=("#173f87", "#3f7fcf", "#a5c8ec", "#fafafa", "#f6bc9f", "#de6847", "#93182a"),
    sequential=("#eef4fb", "#b9dbe6", "#6fb5cf", "#3a85c0", "#2b529f", "#1e2560"),
)
ON_DARK = Ramps(
    diverging=("#a8d6ff", "#4a92e0", "#27497a", "#1b1d23", "#7a3a2a", "#dd6f45", "#ffc7a1"),
    sequential=("#222b45", "#26478a", "#2a76b0", "#3aa6b9", "#80d0b8", "#e4f5c8"),
)


def rgba(colour: str) -> Array:
    return np.frombuffer(bytes.fromhex(colour[1:] + "ff"), np.uint8)


@cache
def ramp(stops: tuple[str, ...]) -> Array:
    """Evenly spaced colours from the first stop to the last, as rows of RGBA."""
    table = np.array([rgba(stop) for stop in stops], np.float64)
    places = np.linspace(0, len(stops) - 1, _STEPS)
    channels = [np.interp(places, np.arange(len(stops)), table[:, c]) for c in range(4)]
    return np.stack(channels, axis=1).round().astype(np.uint8)


def shade(shares: Array, stops: tuple[str, ...]) -> Array:
    """The colours at these shares, from 0 to 1, of a ramp."""
    steps = np.rint(np.nan_to_num(shares).clip(0, 1) * (_STEPS - 1)).astype(np.uint8)
    return np.asarray(ramp(stops).take(steps, axis=0))
