"""Recognising a pair that differs by a constant scale or offset, and by nothing else.

It is listed as a transform but not undone, so the pair's figures stay those of the stored values.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from tensorloupe.anatomy.transforms import Transform, transform
from tensorloupe.comparison.faults.single import clipped
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import float_precision
from tensorloupe.engine.cache.origins import derived
from tensorloupe.engine.job import Job
from tensorloupe.measure.difference.figures import Difference
from tensorloupe.measure.difference.subtraction import subtracted
from tensorloupe.measure.packing import recalled_summary
from tensorloupe.measure.uniformity import is_uniform
from tensorloupe.tensor.dtypes import Kind, kind_of

_FEWEST_VALUES = 4
# The error of a quantized pair with no correct one of its type to go by.
_UNKNOWN_NOISE = 0.1


def with_arithmetic(pairs: Sequence[Pair], job: Job) -> list[Pair]:
    errors = defaultdict(list)
    for pair in pairs:
        if pair.status == "rounding" and pair.match.allowances:
            errors[pair.match.types].append(pair.distance)
    usual = {types: 1.5 * median(each) for types, each in errors.items()}
    results = []
    for pair in pairs:
        match = pair.match
        if pair.status == "changed" and pair.difference:
            noise = usual.get(match.types, _UNKNOWN_NOISE) if match.allowances else 0.0
            if step := _explanation(pair, pair.difference, noise, job):
                pair = replace(pair, match=replace(match, transforms=(*match.transforms, step)))
        results.append(pair)
    return results


def is_offset(d: Difference, evenness: float = 0.95) -> bool:
    """Whether every value lies about the same distance away. Noise has an evenness of 0.8."""
    return d.l1_distance > evenness * d.l2_distance * math.sqrt(d.finite_count)


def _explanation(pair: Pair, d: Difference, noise: float, job: Job) -> Transform | None:
    a, b = pair.match.left, pair.match.right
    if d.finite_count < _FEWEST_VALUES or (cosine := d.cosine) is None:
        return None
    # A scale leaves the cosine at 1.
    rest = math.sqrt(1 - cosine**2)
    factor = cosine * d.norm_b / d.norm_a
    scaled = 3 * rest < abs(factor - 1)
    shifted = is_offset(d)
    if not (scaled or shifted) or pair.match.step("lora", "adapter"):
        return None
    if not kind_of(a.dtype) is kind_of(b.dtype) is Kind.FLOAT:
        return None
    noise = max(noise, float_precision(a.dtype, b.dtype) / 2)
    if d.rel_l2 is None or (d.rel_l2 < 3 * noise and not pair.match.allowances):
        return None
    if any(clipped(pair, d)):  # One huge value that was cut looks like a scale.
        return None
    if scaled and rest <= noise:
        return transform("scale", factor=float(f"{factor:.{_digits(noise)}g}"), undone=False)
    if shifted:
        job.total += a.size
        gap = recalled_summary(subtracted(a, b), derived("b - a", pair.match.origin), job).stats
        spread = (gap.std or 0.0) * math.sqrt(d.finite_count)
        if spread <= noise * max(d.norm_a, d.norm_b) and not is_uniform(a):
            return transform("offset", value=float(f"{gap.mean:.{_digits(noise)}g}"), undone=False)
    return None


def _digits(noise: float) -> int:
    return max(math.floor(-math.log10(noise)), 2)
