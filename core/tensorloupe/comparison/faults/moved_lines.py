"""A matrix that holds A's rows or columns in other places, as after a shift of the vocabulary."""

from collections.abc import Iterator
from dataclasses import replace
from heapq import nlargest

import numpy as np

from tensorloupe.anatomy.names.reading import role_of
from tensorloupe.anatomy.names.vocabulary import EMBEDDINGS, Role
from tensorloupe.comparison.faults.dossier import Dossier
from tensorloupe.comparison.pairs.fingerprints import Item, likeness, take_fingerprints
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.engine.cache.origins import derived
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, Severity

_FEWEST_ROWS = 16
_FAR = 0.25
_NEAR_LAGS = 8
_MOST_SUSPECTS = 256
_LEFT_OVER = 0.1
"""The share of the squared difference that may remain once the rows are put back."""
_KEPT = 0.25
"""How much of their distance may remain between sums that are only in another order."""
_OTHER_SUMS = 0.7


def reordered(dossier: Dossier) -> Iterator[Finding]:
    suspects = filter(_is_suspect, dossier.pairs if dossier.is_conversion else ())
    stocks = dossier.pairing.stocks
    for pair in nlargest(_MOST_SUSPECTS, suspects, key=lambda pair: pair.match.left.size):
        match = pair.match
        a, b = (
            Item(replace(stock.weights[name], origin=derived(stock.which, match.origin)), array)
            for stock, name, array in zip(
                stocks, (match.a, match.b), (match.left, match.right), strict=True
            )
        )
        take_fingerprints((a, b), dossier.job)
        if a.marginals and b.marginals and (told := _moved(a.marginals, b.marginals)):
            # Pruning and added tokens move rows too, but they change the shape.
            is_sure = a.weight.array.size == b.weight.array.size
            severity: Severity = "critical" if is_sure else "warning"
            yield Finding("reordered", severity, (match.a,), f"{match.a} {told}")


def _is_suspect(pair: Pair) -> bool:
    a, b = pair.match.left.shape, pair.match.right.shape
    is_matrix = len(a) == len(b) == 2 and a[1] == b[1] and min(*a, *b) >= _FEWEST_ROWS
    # A shift late in a long vocabulary moves the whole but little.
    is_far = pair.distance > _FAR or role_of(pair.match.a) in (*EMBEDDINGS, Role.HEAD)
    differs = pair.status == "incomparable" or (pair.status == "changed" and is_far)
    return bool(is_matrix and differs and not pair.is_open)


def _moved(a: tuple[Array, ...], b: tuple[Array, ...]) -> str:
    """From the sums of the rows and of the columns."""
    if shift := _shift(a[0], b[0]):
        start, lag = shift
        rows = "" if start == max(-lag, 0) else f"from row {start:,} on, "
        return (
            f"is shifted in B: {rows}its values stand {text.counted(abs(lag), 'row')} "
            f"{'later' if lag > 0 else 'earlier'}. That usually comes from a token, a position "
            "or a head that was put in or left out."
        )
    for axis, noun in enumerate(("rows", "columns") if a[0].size == b[0].size else ()):
        # Any two bell curves look alike once sorted, so the sums must be equal, not just related.
        kept = a[1 - axis] - b[1 - axis], np.sort(a[axis]) - np.sort(b[axis])
        is_kept = max(map(np.linalg.norm, kept)) < _KEPT * np.linalg.norm(a[axis] - b[axis])
        if is_kept and likeness(a[axis], b[axis]) < _OTHER_SUMS:
            return (
                f"has its {noun} in another order in B. That usually comes from a vocabulary that "
                "was sorted anew, or heads that were split the wrong way."
            )
    return ""


def _shift(a: Array, b: Array) -> tuple[int, int] | None:
    """The first row of A that moved, and by how many rows, if that explains the difference."""
    common = min(a.size, b.size)
    if likeness(a[:common], b[:common]) == 1:
        return None
    spectra = [np.fft.rfft(sums - sums.mean(), a.size + b.size) for sums in (a, b)]
    peak = int(np.fft.irfft(spectra[0].conj() * spectra[1], a.size + b.size).argmax())
    lags = {*range(-_NEAR_LAGS, _NEAR_LAGS + 1), peak if peak < b.size else peak - a.size - b.size}
    best: tuple[float, int, int] | None = None
    for lag in sorted(lags - {0}):
        rows = np.arange(max(-lag, 0), min(common, b.size - lag))
        if rows.size < _FEWEST_ROWS:
            continue
        before, after = (np.square(b[at] - a[rows])[::-1].cumsum() for at in (rows, rows + lag))
        count = int((before - after).argmax())
        gain = float(before[count] - after[count])
        moved = rows[-1 - count :]
        # Rows that are all alike, such as untrained ones, fit at any distance.
        is_telling = np.unique(a[moved]).size >= _FEWEST_ROWS
        fits = is_telling and after[count] < _LEFT_OVER * min(
            before[count], a[moved].var() * moved.size
        )
        if fits and (best is None or gain > best[0]):
            best = gain, int(moved[0]), lag
    return best and best[1:]
