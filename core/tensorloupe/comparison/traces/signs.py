"""What an error looks like, where that points to its cause."""

from collections.abc import Iterator

import numpy as np

from tensorloupe.comparison.traces.bands import Judged
from tensorloupe.comparison.traces.errors import blocks
from tensorloupe.comparison.traces.pairing import Pairing, Tie
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array, as_reals, dtype_name

_EXPLAINED = 0.2
"""A pattern is named if it leaves no more than this share of the error."""
_FEWEST_TOKENS = 8
_TREND = 0.6
_HEAD_WIDTHS = (128, 96, 80, 64, 48, 32, 16, 8)


def signs_of(pairing: Pairing, first: Judged) -> tuple[str, ...]:
    if np.isinf(first.tie.worst):
        return (_not_finite(first.tie),)
    with np.errstate(all="ignore"):
        return (*_by_channel(pairing, first.tie), *_by_token(pairing, first))


def _not_finite(tie: Tie) -> str:
    row = np.argmax(tie.errors.distances, keepdims=True)
    wanted = row if tie.errors.distances.size == tie.left.shape[0] else np.arange(tie.left.shape[0])
    side, form = ("B", tie.right)
    if np.isfinite(as_reals(form.rows(wanted))).all():
        side, form = "A", tie.left
    bound = ", which ends at 65,504" if form.dtype == np.float16 else ""
    return f"{side} has NaN or Inf here, in {dtype_name(form.dtype)}{bound}."


def _by_channel(pairing: Pairing, tie: Tie) -> Iterator[str]:
    rows, width = tie.left.shape
    squares, sums, factors, rests = np.zeros(width), np.zeros(width), [], []
    for a, b in blocks(tie.left, tie.right):
        d = b - a
        squares += (d * d).sum(0)
        sums += d.sum(0)
        factors.append(np.vecdot(a, b) / np.vecdot(a, a))
        rest = b - factors[-1][:, None] * a
        rests.append(np.sqrt(np.vecdot(rest, rest) / np.minimum(np.vecdot(d, d), np.vecdot(b, b))))
    factor, left = np.concatenate(factors), np.concatenate(rests)
    known = np.isfinite(factor) & np.isfinite(left)
    if width >= _FEWEST_TOKENS and known.any() and np.median(left[known]) < _EXPLAINED:
        low, middle, high = np.quantile(factor[known], [0.1, 0.5, 0.9])
        if high - low < _EXPLAINED * abs(middle - 1) / 2:
            yield f"B is A times {text.number(float(middle))}: look for a scale."
        else:
            yield "Each token is off by a factor of its own: look at a norm and its epsilon."
    elif rows > 2 and 1 - (sums @ sums) / rows / squares.sum() < _EXPLAINED**2:
        yield "Every token is off by the same vector: look for a bias."
    elif _may_mix(pairing, tie):
        yield from _in_heads(squares)


def _in_heads(squares: Array) -> Iterator[str]:
    """The widest blocks of channels, some of which have all of the error and the others none."""
    for width in _HEAD_WIDTHS:
        if squares.size > width and not squares.size % width:
            halves = squares.reshape(-1, 2, width // 2).sum(2) / squares.sum()
            struck = np.flatnonzero(halves.min(1) > halves.max() * _EXPLAINED**2 / 4)
            if 0 < len(struck) <= len(halves) / 2 and 1 - halves[struck].sum() < _EXPLAINED**2 / 10:
                which = f"head{'s' * (len(struck) > 1)} {text.listed(list(map(str, struck)), 8)}"
                yield f"It sits in {which}, of {len(halves)}, if a head has {width} channels."
                return


def _by_token(pairing: Pairing, first: Judged) -> Iterator[str]:
    tie, band, rows = first.tie, first.band, pairing.prompts.rows
    errors = tie.errors.by_row
    if not (rows and tie.left.has_tokens and errors.size == rows[0].kept.size > 1):
        return
    sequences, positions = divmod(rows[0].kept, rows[0].length)
    is_padded = np.bincount(sequences)[sequences] < rows[0].length
    padded, full = errors[is_padded], errors[~is_padded]
    if padded.size and full.size and full.max() <= band.limit < np.median(padded):
        yield "It hits only the padded sequences: look at the mask and the positions."
        return
    if tie.error <= band.limit:
        against = tie.errors.against_usual
        struck = np.flatnonzero(against > max(band.limit, against.max() / 20))
        if struck.size and tie.error <= band.limit / 3:  # Or it hits all, and most of them less.
            yield _few(pairing, positions, struck, errors.size)
        return
    if pairing.a.run.phase == "backward" or not _may_mix(pairing, tie):
        return
    later = errors[positions > positions.min()]
    if later.size and errors[positions == positions.min()].max() < min(band.limit, tie.error / 10):
        yield "It spares the first token, which attends only to itself: look at the scores."
    if later.size >= _FEWEST_TOKENS:
        trend = np.corrcoef(later.argsort().argsort(), positions[positions > positions.min()])[0, 1]
        if trend > _TREND and later[0] < tie.error / 2:
            yield "It grows with the position, as with a wrong rotary or other position encoding."
        elif trend < -_TREND and errors[-1] < tie.error / 4:
            yield "It falls towards the last token, as with a missing causal mask."


def _may_mix(pairing: Pairing, tie: Tie) -> bool:
    """Attention is no innermost module on both sides, as a norm or a table of angles is."""
    sides = zip(pairing.flows, (tie.a, tie.b), strict=True)
    return any(v.maker is None or f.is_lone(v) or not f.is_leaf(v.maker) for f, v in sides)


def _few(pairing: Pairing, positions: Array, struck: Array, count: int) -> str:
    at = int(positions[struck[0]])
    if len(struck) > 2 and np.array_equal(struck, np.flatnonzero(positions >= at)):
        return f"It begins at position {at:,}: look at a window or the mask."
    names = {**pairing.b.trace.tokens, **pairing.a.trace.tokens}
    token = names.get(pairing.prompts.tokens[struck[0]])
    where = f"position {at:,}" + (f", {token!r}" if token else "")
    return f"It hits {len(struck):,} of {count:,} tokens, first at {where}."
