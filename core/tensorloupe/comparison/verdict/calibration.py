"""Scales of activations that differ only as those of two calibrations do."""

from tensorloupe.anatomy.names.reading import suggests
from tensorloupe.anatomy.names.vocabulary import Bookkeeping, Hint
from tensorloupe.comparison.by_name.first_pairing import with_matches
from tensorloupe.comparison.faults.dossier import SAME
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Pairing

_OTHER_CALIBRATION = 10
"""No choice of samples changes a scale of activations by this factor."""


def without_calibration(first: Pairing, pairs: list[Pair]) -> tuple[Pairing, list[Pair]]:
    """They become bookkeeping."""
    if not (first.inferring and (first.models[0].is_quantized or first.models[0].is_graph)):
        return first, pairs

    def is_calibrated(pair: Pair) -> bool:
        if pair.status in SAME or pair.match.how == "rule":
            return False
        if first.stock_a.bookkeeping(pair.match.a) is not Bookkeeping.ACTIVATION_SCALE:
            return False
        if (d := pair.difference) is None:  # One library has a scale for each head or channel.
            return not pair.is_open
        is_near = max(d.norm_a, d.norm_b) < _OTHER_CALIBRATION * min(d.norm_a, d.norm_b)
        is_near |= suggests(pair.match.a, Hint.ZERO_POINT)
        return is_near and not (d.new_nan.total or d.new_inf.total)

    kept = [pair for pair in pairs if not is_calibrated(pair)]
    if len(kept) == len(pairs):
        return first, pairs
    return with_matches(first, [pair.match for pair in kept]), kept
