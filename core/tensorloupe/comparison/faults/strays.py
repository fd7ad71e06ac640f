"""The few tensors of a conversion that lie far from A, where no mistake of layout says why."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from heapq import nsmallest
from statistics import median

import numpy as np

from tensorloupe.comparison.faults.dossier import SAME, Dossier, critical
from tensorloupe.comparison.pairs.fingerprints import probe
from tensorloupe.comparison.pairs.moved_rows import is_unrelated
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding

_FEW = 0.05
"""A larger share of changed tensors is a fine-tune."""
_OF_A_PORT = ("transpose", "reshape", "rotary", "batch_norm", "dequantize")
_FEWEST_VALUES = 64
_COARSE_ERROR, _COARSE_RATIO = 0.2, 3
_MOST_TRIES = 4
_MOST_SUSPECTS = 500
_FAR = 0.01


def strays(dossier: Dossier, explained: Collection[str]) -> Iterator[Finding]:
    """Of the tensors that no other finding has `explained`.

    Only the size and rarity of a change set them apart, so none is critical.
    """
    pairs, models = dossier.pairs, dossier.pairing.models
    is_port = any(m.is_export for m in models) or any(p.match.step(*_OF_A_PORT) for p in pairs)
    changed = [p for p in pairs if p.status == "changed" and p.match.a not in explained]
    if not (is_port and dossier.is_conversion) or len(changed) > max(_FEW * len(pairs), 1):
        return
    same = sum(pair.status in SAME for pair in pairs)
    others = f"while {text.counted(same, 'other tensor is', 'other tensors are')} the same"
    for pair in sorted(changed, key=lambda pair: -pair.distance):
        name = pair.match.a
        if is_unrelated(pair) and pair.match.left.size >= _FEWEST_VALUES:
            message = (
                f"{name} holds unrelated values in B, {others}. Unless it is meant to be new, that "
                "is a weight that was never loaded, and kept its random start."
            )
            yield Finding("unrelated", "warning", (name,), message)
        else:
            message = (
                f"{name} differs by {text.percent(pair.distance)} in B, more than rounding "
                f"explains, {others}. Unless it was trained, it comes from another checkpoint."
            )
            yield Finding("stale", "warning", (name,), message)


def coarse(dossier: Dossier) -> Iterator[Finding]:
    """Correctly quantized, and yet little is left of them."""
    by_type = defaultdict(list)
    for pair in dossier.pairs:
        if pair.status == "rounding" and pair.match.quantized:
            by_type[pair.match.types].append(pair)
    for pairs in by_type.values():
        usual = median(pair.distance for pair in pairs)
        limit = max(_COARSE_ERROR, _COARSE_RATIO * usual)
        far = sorted((p for p in pairs if p.distance > limit), key=lambda p: -p.distance)
        if far:
            more = f", and {text.counted(len(far) - 1, 'more tensor')} over {100 * limit:.0f} %"
            message = (
                f"{far[0].match.a} lost {text.percent(far[0].distance)} to quantization"
                f"{more if far[1:] else ''}, where most lose "
                f"{text.percent(usual)}. That usually comes from a few large values that set the "
                "scale; a scale for each channel or block mends it."
            )
            yield Finding("coarse", "warning", tuple(pair.match.a for pair in far), message)


def copied_over(dossier: Dossier) -> Iterator[Finding]:
    """A tensor of B that holds, a second time, the values of another of A's tensors."""
    pairs = dossier.pairs
    lost = [p for p in pairs if p.status == "changed" and p.distance > _FAR and all(_norms(p))]
    if not lost or 2 * len(lost) > len(pairs):
        return
    intact = defaultdict(list)
    for pair in pairs:
        if pair.status in ("identical", "rounding") and (norms := _norms(pair))[0]:
            intact[pair.match.left.shape].append((norms[1], pair.match))
    for pair in lost[:_MOST_SUSPECTS]:
        match, (_, norm) = pair.match, _norms(pair)
        near = nsmallest(
            _MOST_TRIES, intact[match.left.shape], key=lambda each: abs(each[0] - norm)
        )
        own = probe(match.right)
        for _, other in near if np.ptp(own) else ():
            if np.array_equal(own, probe(other.right)):
                message = (
                    f"{match.a} was overwritten: {match.b} holds the values of {other.a} again."
                )
                yield critical("swapped", match.a, message)
                break


def _norms(pair: Pair) -> tuple[float, float]:
    return (d.norm_a, d.norm_b) if (d := pair.difference) else (0.0, 0.0)
