"""A model that should be `BASE+ADAPTER`, and holds the update at another strength, or not at all.

Its distance from the base is fitted to the update. That sees through a quantization whose error is
larger than the update, since the error of many values averages out.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tensorloupe.anatomy.adapters.arrays import Merged
from tensorloupe.anatomy.transforms import Which, undo_all
from tensorloupe.comparison.faults.evidence import Evidence
from tensorloupe.comparison.pairs.measured import Pair
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import as_reals
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import natural_key

_SAMPLE = 128 * 1024
_FEWEST_VALUES = 16
_SIGMAS = 5
_SAME_STRENGTH = 0.03
_QUANTIZERS_BIAS = 0.15
"""One that fits its scales to the values shrinks them a little, and the update with them."""


class _Fit(NamedTuple):
    name: str
    strength: float
    """The share of the update that the other side holds."""
    error: float
    scale: float | None
    """The adapter's own."""
    is_within_rounding: bool


def wrong_strength(evidence: Evidence) -> Iterator[Finding]:
    sides: tuple[Which, Which] = ("a", "b")
    for side in sides:
        fits = [fit for pair in evidence.pairs if (fit := _fitted(evidence.pairing, pair, side))]
        for group in _groups(fits):
            yield from _told(group, "B" if side == "a" else "A")


def idle_adapter(pairing: Pairing, pairs: Sequence[Pair]) -> Iterator[Finding]:
    adapted = [pair for pair in pairs if pair.match.step("lora", "adapter")]
    if pairing.base is not None and adapted and all(p.status == "identical" for p in adapted):
        message = (
            "The adapter's update is zero everywhere, as it is before training: LoRA's B starts at "
            "zero. It was saved too early, or without what was trained."
        )
        yield Finding("adapter", "warning", tuple(pair.match.a for pair in adapted), message)


def _fitted(pairing: Pairing, pair: Pair, side: Which) -> _Fit | None:
    match, at = pair.match, "ab".index(side)
    merged = pairing.stocks[at].weights[(match.a, match.b)[at]].array
    if not isinstance(merged, Merged) or pair.difference is None or match.step("overlap"):
        return None
    is_same = pair.status != "changed"
    # Quantized again on the base's own grid, a small update is lost by right.
    if is_same and len(match.quantized) != 1:
        return None
    own, other = (match.left, match.right) if side == "a" else (match.right, match.left)
    size = min(own.size, _SAMPLE)
    try:
        base = undo_all((step for step in match.transforms if step.side == side), merged.base)
        before, wanted, found = (as_reals(each.run(0, size)) for each in (base, own, other))
        steps = sum((as_reals(a.steps.run(0, size)) for a in match.allowances), np.zeros(size))
    except SourceChanged:
        raise
    except Error:
        return None
    update, moved = wanted - before, found - before
    scale = (
        None if merged.change.gain or merged.change.decomposes else merged.change.step.get("scale")
    )
    if not is_same and update.any() and not moved.any():
        return _Fit(match.a, 0.0, 0.0, scale, False)
    # Rounding to the base's own type swallows a small update, which would bias the fit.
    grid = float(ml_dtypes.finfo(merged.base.dtype).eps) * np.abs(before)
    clear = np.abs(update) > 2 * grid if match.quantized else np.abs(update) > 2 * steps
    if np.count_nonzero(clear) < _FEWEST_VALUES:
        return None
    update, moved, steps = update[clear], moved[clear], steps[clear]
    strength = float(update @ moved / (update @ update))
    rest = float(np.linalg.norm(moved - strength * update))
    if not rest <= 0.5 * max(abs(strength), 1.0) * float(np.linalg.norm(steps)):
        return None
    error = rest / float(np.linalg.norm(update)) / math.sqrt(update.size)
    return _Fit(match.a, strength, error + 1e-9, scale, is_same)


def _groups(fits: list[_Fit]) -> Iterator[list[_Fit]]:
    """Of like strengths, around the best known of each."""
    fits = sorted(fits, key=lambda fit: fit.error)
    while fits:
        first = fits[0]
        groups: tuple[list[_Fit], list[_Fit]] = [], []
        for fit in fits:
            reach = _SAME_STRENGTH * abs(first.strength) + _SIGMAS * (first.error + fit.error)
            groups[abs(fit.strength - first.strength) > reach].append(fit)
        yield groups[0]
        fits = groups[1]


def _told(group: list[_Fit], holder: str) -> Iterator[Finding]:
    weights = [max(fit.error, 1e-9) ** -2 for fit in group]
    strength = float(np.average([fit.strength for fit in group], weights=weights))
    margin = _SIGMAS * sum(weights) ** -0.5
    is_hidden = all(fit.is_within_rounding for fit in group)
    if abs(strength - 1) <= margin + (_QUANTIZERS_BIAS if is_hidden else _SAME_STRENGTH / 3):
        return
    names = tuple(sorted({fit.name for fit in group}, key=natural_key))
    where = names[0] + f" and {text.counted(len(names) - 1, 'more weight')}" * (len(names) > 1)
    if abs(strength) <= margin + _SAME_STRENGTH / 3:
        message = f"The adapter was not merged into {holder}: its update is missing from {where}."
    else:
        strength = _shortest(strength, margin + 0.002 * abs(strength))
        scales = {fit.scale for fit in group}
        which = ""
        if len(scales) == 1 and (scale := scales.pop()):
            which = (
                f" That is a scale of {strength * scale:.3g}, where the adapter has {scale:.3g}."
            )
        message = (
            f"{holder} was merged at the wrong scale: it holds {strength:g} times the adapter's "
            f"update, in {where}.{which}"
        )
    yield Finding("scale", "critical", names, message)


def _shortest(value: float, margin: float) -> float:
    """With no more digits than are known."""
    rounded = [float(f"{value:.{digits}g}") for digits in (1, 2, 3)]
    return next((each for each in rounded if abs(each - value) <= margin), rounded[-1])
