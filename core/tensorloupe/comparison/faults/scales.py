"""Quantized weights whose codes are right, and whose scales, zero points or groups are not.

Training and a stale checkpoint change the codes too, so this is a positive sign of a mistake.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from tensorloupe.anatomy.names.patterns import pattern_of
from tensorloupe.anatomy.quantization.arrays import FLOAT32, spread
from tensorloupe.anatomy.quantization.coded import Coded
from tensorloupe.comparison.faults.common_factor import slope_of
from tensorloupe.comparison.faults.dossier import Dossier, critical
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.dtypes import Array, as_reals
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.regions import Region, unravel

_RUN = 16
"""No scheme has a scale for fewer values."""
_WINDOW, _FEWEST_VALUES = 256, 32
_CLEARLY = 2.0
"""The codes must fit by this factor better than the weights, and no worse than sound ones do."""
_BEYOND_DOUBT = 3.0
_APART = 1.5
_INFLATED = 1.25
"""Rounding to even steps leaves a weight's size as it was, or shrinks it."""
_LEAST_ERROR = 0.01
_MOST_SUSPECTS = 500


def wrong_scales(dossier: Dossier, explained: Collection[str]) -> Iterator[Finding]:
    quantized = [pair for pair in dossier.pairs if pair.match.quantized]
    sound = defaultdict(list)
    for pair in quantized:
        if pair.status == "rounding":
            sound[pair.match.types].append((pair.distance, slope_of(pair)))
    usuals = {types: np.median(each, axis=0) for types, each in sound.items() if each[2:]}
    suspects = []
    for pair in quantized if dossier.is_conversion else ():
        error, slope = usuals.get(pair.match.types, (0.0, 1.0))
        # At two bits, steps that are too large excuse the error that they make.
        has_peers = pair.match.types in usuals or len(pair.match.quantized) == 2
        is_apart = has_peers and pair.status == "rounding" and pair.distance > _APART * error
        is_inflated = is_apart and slope_of(pair) > _INFLATED * max(slope, 1.0)
        is_far = is_inflated or (is_apart and pair.distance > _BEYOND_DOUBT * error)
        if (pair.status == "changed" or is_far) and pair.match.a not in explained:
            suspects.append((pair, max(error, _LEAST_ERROR), is_inflated))
    for pair, usual, is_inflated in suspects[:_MOST_SUSPECTS]:
        alike = dossier.patterns[pattern_of(pair.match.a)]
        # A merged IA3 or DoRA rescales the rows or columns of one role in every layer.
        is_everywhere = len(alike) > 1 and all(each.status == "changed" for each in alike)
        if not is_everywhere and (is_inflated or _do_codes_fit(pair, usual)):
            name, sides = pair.match.a, " or ".join(pair.match.quantized).upper()
            message = (
                f"{name} has the wrong scales in {sides}: its codes fit, yet its weights differ by "
                f"{text.percent(pair.distance)}. That usually comes from scales, zero points or a "
                "g_idx that belong to another tensor, or from a factor that nothing cancels."
            )
            yield critical("scale", name, message)


def _do_codes_fit(pair: Pair, usual: float) -> bool:
    """Along a row or a column, around the largest difference."""
    match, at = pair.match, pair.difference and pair.difference.max_at
    if at is None or len(shape := match.left.shape) < 2:
        return False
    index, sides = unravel(at, shape), {"a": match.left, "b": match.right}
    for axis in (len(shape) - 1, len(shape) - 2):
        start = index[axis] // _WINDOW * _WINDOW
        start = max(min(start, shape[axis] // _RUN * _RUN - _WINDOW), 0)
        span = range(start, min(start + _WINDOW, shape[axis] // _RUN * _RUN))
        region = tuple(span if n == axis else range(i, i + 1) for n, i in enumerate(index))
        for side in match.quantized if len(span) >= _FEWEST_VALUES else ():
            own, other = sides[side], _runs(sides["a" if side == "b" else "b"], region)
            distance = np.linalg.norm(_runs(own, region) - other)
            forms = own, _without_scales(own)
            rest = min(_unexplained(other, _runs(each, region)) for each in forms)
            is_usual = rest < _CLEARLY * usual * np.linalg.norm(other)
            if distance > (_CLEARLY if is_usual else _BEYOND_DOUBT) * rest and (
                rest < np.linalg.norm(other) / 2
            ):
                return True
    return False


def _without_scales(array: LazyArray) -> LazyArray:
    if not isinstance(array, Coded):
        return array.over(_without_scales)
    one = spread(InMemory(np.ones(1, FLOAT32)), array.shape)
    return Coded(array.codes, one, levels=array.levels)


def _runs(array: LazyArray, region: Region) -> Array:
    return as_reals(array.values(region)).reshape(-1, _RUN)


def _unexplained(values: Array, codes: Array) -> float:
    """The norm of what is left when each run has the scale and the zero point that suit it best."""
    values, codes = (each - each.mean(1, keepdims=True) for each in (values, codes))
    slopes = (values * codes).sum(1) / np.maximum((codes * codes).sum(1), 1e-300)
    return float(np.linalg.norm(values - slopes[:, None] * codes))
