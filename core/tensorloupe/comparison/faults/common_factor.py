"""Quantized weights that are a multiple of the other side, by too little to leave their bounds.

GPTQ and its like need wide bounds. But their errors lie across the weight and hardly along it, so
the slope of the decoded values on the true ones stays near 1.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from tensorloupe.anatomy.names.patterns import layer_of
from tensorloupe.comparison.faults.dossier import Dossier, critical
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import as_reals
from tensorloupe.tensor.findings import Finding

_MOST_GROWTH, _MOST_SHRINKING = 0.05, 0.08
"""Clipping shrinks a sound weight, and nothing but chance grows it."""
_PER_ERROR = 3
"""The scales of least error shrink a weight by its squared error. This many times that is sound."""
_SIGMAS = 6
_RUN, _SAMPLE = 32, 16_384


def common_factors(dossier: Dossier, explained: Collection[str]) -> Iterator[Finding]:
    pairs = [p for p in dossier.pairs if p.status == "rounding" and len(p.match.quantized) == 1]
    layers = defaultdict(list)
    for pair in pairs:
        layers[layer_of(pair.match.a)].append(slope_of(pair))
    for pair in pairs if dossier.is_conversion else ():
        name, slope = pair.match.a, slope_of(pair)
        if name in explained or not _is_beyond_rounding(pair, slope):
            continue
        # AWQ may have moved the factor into the next matrix.
        is_cancelled = any(
            abs(slope * other - 1) < abs(slope - 1) / 2 for other in layers[layer_of(name)]
        )
        if not is_cancelled and _is_in_most_values(pair, slope):
            side = pair.match.quantized[0].upper()
            message = (
                f"{name} has the wrong scales in {side}: its weights are {slope:.2f} times the "
                f"other side's, and differ by {text.percent(pair.distance)}. Rounding does not do "
                "that. It usually comes from a factor in the scales that nothing cancels."
            )
            yield critical("scale", name, message)


def slope_of(pair: Pair) -> float:
    """The multiple of the other side that is nearest to the quantized one."""
    if not (d := pair.difference) or not d.cosine:
        return 0.0
    return d.cosine * (d.norm_b / d.norm_a if "b" in pair.match.quantized else d.norm_a / d.norm_b)


def _is_beyond_rounding(pair: Pair, slope: float) -> bool:
    d, match = pair.difference, pair.match
    # Where each value is held to its own step, that has settled it.
    is_searched = any(each.typical < math.inf for each in match.allowances)
    if not (d and d.cosine and is_searched) or match.step("channel_factors"):
        return False
    across = max(1 - d.cosine**2, 0.0)
    limit = max(_MOST_GROWTH if slope > 1 else _MOST_SHRINKING, _PER_ERROR * across)
    return abs(slope - 1) > limit + _SIGMAS * math.sqrt(across / d.size)


def _is_in_most_values(pair: Pair, slope: float) -> bool:
    """Clipped outliers move the slope too, and so does rounding what lay on another grid."""
    match = pair.match
    if not (stop := min(match.left.size, _SAMPLE) // _RUN * _RUN):
        return False
    own, other = (as_reals(side.run(0, stop)) for side in (match.left, match.right))
    if "b" in match.quantized:
        own, other = other, own
    distinct = np.count_nonzero(np.diff(np.sort(other.reshape(-1, _RUN))), axis=1)
    large = np.abs(other) > np.median(np.abs(other))
    if np.median(distinct) < _RUN / 2 or not large.any():
        return False
    return bool((np.median(own[large] / other[large]) - 1) / (slope - 1) > 0.5)
