"""From values to colours. Uses no Qt object, so that the worker can colour a picture."""

from typing import NamedTuple

import numpy as np

from tensorloupe.report.view.ramps import rgba, shade
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.kit.theme import Theme

_LIMIT_QUANTILE = 0.99
_LIMIT_SAMPLE = 40_000
_OUTLIER_FACTOR = 4
_MOST_RINGS = 24


class Ring(NamedTuple):
    """A pixel that is too rare to be left for the eye to find."""

    row: int
    column: int
    colour: str


def robust_limit(*pictures: Array) -> float:
    """The magnitude at which a zero-centred scale saturates. Zeros are left out, or a picture of
    a few changes among them would have no scale at all."""
    sizes = np.concatenate([np.abs(p[np.isfinite(p) & (p != 0)]) for p in pictures])
    if not sizes.size:
        return 0.0
    some = sizes[:: sizes.size // _LIMIT_SAMPLE | 1]
    return float(np.quantile(some, _LIMIT_QUANTILE, method="higher"))


def colourise(pixels: Array, limit: float, theme: Theme, *, signed: bool = True) -> Array:
    with np.errstate(all="ignore"):
        shares = pixels / (limit or 1.0)
        image = shade(shares / 2 + 0.5 if signed else shares, theme.ramps.stops(signed=signed))
    for colour, mask in _non_finite(pixels):
        image[mask] = rgba(getattr(theme, colour))
    return np.ascontiguousarray(image)


def rings_for(pixels: Array, limit: float) -> tuple[Ring, ...]:
    """Non-finite pixels, far outliers, and the few that are not zero where nearly all are."""
    masks = _non_finite(pixels)
    finite = np.isfinite(pixels)
    lone = finite & (pixels != 0)
    if np.count_nonzero(lone) * 100 > pixels.size:
        lone = finite & (np.abs(pixels) / _OUTLIER_FACTOR > limit)
    rings, width = [], pixels.shape[1]
    for colour, mask in (*masks, ("text", lone)):
        places = np.flatnonzero(mask)
        if places.size > max(_MOST_RINGS, pixels.size // 2):
            continue  # They are the picture.
        if places.size > _MOST_RINGS:  # So many are seen without help; point at a few.
            largest = np.argsort(-np.abs(pixels.reshape(-1)[places]), kind="stable")
            places = places[largest[:3]]
        rings += [Ring(at // width, at % width, colour) for at in places.tolist()]
    return tuple(rings)


def _non_finite(pixels: Array) -> list[tuple[str, Array]]:
    if np.isfinite(pixels).all():
        return []
    return [
        ("nan", np.isnan(pixels)),
        ("positive_inf", pixels == np.inf),
        ("negative_inf", pixels == -np.inf),
    ]
