"""A model that should be `BASE+ADAPTER`, and holds the update at another strength, or not at all.

Its distance from the base is fitted to the update. That sees through a quantization whose error is
larger than the update, since the error of many values averages out.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.adapters.arrays import Merged
from tensorloupe.anatomy.transforms import Which, undo_all
from tensorloupe.comparison.faults.dossier import Dossier
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array, as_reals
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import natural_key

_SAMPLE = 128 * 1024
_FEWEST_VALUES = 16
_SIGMAS = 5
_SAME_STRENGTH = 0.03
_QUANTIZERS_BIAS = 0.15
"""The share by which a fit through a quantization may be off, however many values it has."""
_LOST = 2.0**-8
"""An update below this share of the weight is partly lost in a merge in bfloat16."""


class _Fit(NamedTuple):
    name: str
    strength: float
    """The share of the update that the other side holds."""
    error: float
    scale: float | None
    """The adapter's own."""
    is_within_rounding: bool


def wrong_strength(dossier: Dossier) -> Iterator[Finding]:
    sides: tuple[Which, Which] = ("a", "b")
    for side in sides:
        computed = (pair for pair in dossier.pairs if pair.match.transforms)
        fits = [fit for pair in computed if (fit := _fitted(dossier.pairing, pair, side))]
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
    if not (np.isfinite(update).all() and np.isfinite(moved).all()):
        return None
    if match.quantized:
        fit = _through_noise(before, update, moved, steps)
    else:  # Rounding to the base's own type swallows a small update, so only large ones count.
        clear = np.abs(update) > 2 * steps
        fit = _strength(update[clear], moved[clear], steps[clear])
    return fit and _Fit(match.a, *fit, scale, is_same)


def _through_noise(
    before: Array, update: Array, moved: Array, steps: Array
) -> tuple[float, float] | None:
    """Errors average out only over values that span several steps, and only if the update was
    not rounded away before. A quantizer that shrinks the base shrinks the update as much."""
    norm = float(np.linalg.norm(before))
    if (
        not norm
        or np.median(steps) > 3 * np.median(np.abs(before))
        or np.linalg.norm(update) <= _LOST * norm
    ):
        return None
    along = before / norm
    apart = update - along * (along @ update)
    if np.linalg.norm(apart) < 0.1 * np.linalg.norm(update):
        return None
    if (fit := _strength(apart, moved - along * (along @ moved), steps)) is None:
        return None
    kept = 1 + float(along @ (moved - fit[0] * update)) / norm
    return (fit[0] / kept, fit[1] / kept) if abs(kept - 1) < _QUANTIZERS_BIAS else None


def _strength(update: Array, moved: Array, steps: Array) -> tuple[float, float] | None:
    """With its standard error, if rounding explains all that is left."""
    if update.size < _FEWEST_VALUES:
        return None
    strength = float(update @ moved / (update @ update))
    rest = moved - strength * update
    if not np.linalg.norm(rest) <= 0.5 * max(abs(strength), 1.0) * np.linalg.norm(steps):
        return None
    return strength, float(np.linalg.norm(rest * update) / (update @ update)) + 1e-9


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
