"""Pairs that differ, where the cause may be our reading of them and not their weights.

Each rule names pairs with a reason. They become incomparable, and leave the verdict open.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from tensorloupe.anatomy.names.parts import is_code_type
from tensorloupe.anatomy.names.patterns import layer_of, pattern_of
from tensorloupe.anatomy.names.reading import role_of
from tensorloupe.anatomy.names.vocabulary import FUSED, Role
from tensorloupe.comparison.faults.arithmetic import is_offset
from tensorloupe.comparison.faults.dossier import SAME
from tensorloupe.comparison.pairs.moved_rows import is_unrelated
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Pairing, float_precision

Doubts: TypeAlias = Iterator[tuple[Pair, str]]

_OTHER_SCALE = 3.0
"""Neither training nor rounding changes a norm by this factor."""
_FAR = 0.25
_MISREAD = "and the codes do not decode as their names suggest."
_SHUFFLED = "B seems to hold A's values in another order, and which order is right is not known."


def with_doubts(pairing: Pairing, pairs: Sequence[Pair]) -> list[Pair]:
    reasons = {pair.match: why for rule in _RULES for pair, why in rule(pairing, pairs)}
    return [
        Pair(replace(pair.match, obstacle=why), "incomparable", None, why)
        if (why := reasons.get(pair.match))
        else pair
        for pair in pairs
    ]


def _bare_codes(pairing: Pairing, pairs: Sequence[Pair]) -> Doubts:
    """Codes with no scale in sight. Beside others that have theirs, it was lost: a fault."""
    sound = {pair.match.types for pair in pairs if pair.status == "rounding"}
    retyped = (pair for pair in pairs if pair.match.left.dtype is not pair.match.right.dtype)
    for pair in filter(_has_changed, retyped):
        left, right = pair.match.left, pair.match.right
        if is_code_type(left.dtype) != is_code_type(right.dtype) and pair.match.types not in sound:
            side, codes = ("A", left) if is_code_type(left.dtype) else ("B", right)
            if len(codes.shape) > 1 and _has_other_scale(pair):
                kind = codes.type_name
                yield pair, f"In {side}, it is stored as {kind} codes, and no scale was found."


def _misread(pairing: Pairing, pairs: Sequence[Pair]) -> Doubts:
    """Decoded on a guess that no pair bears out, in a model that is otherwise the same."""
    by_guess: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs if any(model.is_quantized for model in pairing.models) else ():
        weights = pairing.stock_a.weights[pair.match.a], pairing.stock_b.weights[pair.match.b]
        told = (
            f"In {s}, {w.guess}, {_MISREAD}" for s, w in zip("AB", weights, strict=True) if w.guess
        )
        by_guess[" ".join(told)].append(pair)
    sure = by_guess.pop("", [])
    if sure and all(pair.status in SAME for pair in sure):
        for guess, guessed in by_guess.items():
            if not any(pair.status in SAME for pair in guessed):
                yield from ((pair, guess) for pair in guessed if _looks_misread(pair))


def _rescaled_channels(pairing: Pairing, pairs: Sequence[Pair]) -> Doubts:
    """AWQ and SmoothQuant move a factor for each channel between a norm and the weights after it,
    and do not store it. They leave the embedding and the final norm alone, as training does not."""
    coded = {layer_of(pair.match.a) for pair in pairs if pair.match.step("dequantize")}
    if not coded:
        return
    changed = list(filter(_has_changed, pairs))
    outside = [pair for pair in pairs if not layer_of(pair.match.a)]
    norms = [p for p in changed if len(p.match.left.shape) == 1 and role_of(p.match.a) is Role.NORM]
    moved = {layer_of(pair.match.a) for pair in changed if pair.match.step("dequantize")}
    layers = moved & {layer_of(pair.match.a) for pair in norms}
    if 2 * len(layers) > len(coded) and outside and all(p.status in SAME for p in outside):
        why = (
            "The norms and the quantized weights of most layers differ, and nothing else does. AWQ "
            "and SmoothQuant do that, by factors that they do not store; so may training."
        )
        for pair in changed:
            if layer_of(pair.match.a) in coded and not is_unrelated(pair):
                yield pair, why


def _regrouped(pairing: Pairing, pairs: Sequence[Pair]) -> Doubts:
    """A port may have to put a tensor's values in another order, in every layer: the heads of a
    fused one, or the inputs of a dense layer that follows a convolution with channels last."""
    patterns: dict[str, list[Pair]] = defaultdict(list)
    if 2 * sum(pair.status in SAME for pair in pairs) < len(pairs):
        return
    shuffled = [pair for pair in pairs if _is_shuffled(pair) and not pair.match.planned]
    for pair in pairs if shuffled else ():
        patterns[pattern_of(pair.match.a)].append(pair)
    kernels = (p.match for p in pairs if len(p.match.left.shape) > 2 and p.match.step("transpose"))
    channels = {
        n for match in kernels for n in (match.left.shape[0], match.left.shape[-1]) if n > 3
    }
    is_converted = any(model.is_export for model in pairing.models)
    for pair in shuffled:
        match = pair.match
        is_fused = role_of(match.a) in FUSED and (
            is_converted or match.how not in ("name", "prefix")
        )
        if is_fused and all(map(_is_shuffled, patterns[pattern_of(match.a)])):
            yield pair, f"{_SHUFFLED} Converters regroup the heads of a fused tensor so."
        elif len(match.left.shape) == 2 and any(
            length > n and length % n == 0 for length in match.left.shape for n in channels
        ):
            yield pair, f"{_SHUFFLED} A dense layer after a convolution needs that in some ports."


def _is_shuffled(pair: Pair) -> bool:
    """Far away, with the norm that it had."""
    if (d := pair.difference) is None or not _has_changed(pair) or pair.distance < _FAR:
        return False
    error = (
        0.02
        if pair.match.quantized
        else float_precision(pair.match.left.dtype, pair.match.right.dtype)
    )
    return math.isclose(d.norm_a, d.norm_b, rel_tol=error) and (d.cosine or 0.0) > -0.9


def _has_changed(pair: Pair) -> bool:
    """And shows no fault that is one however it is read."""
    d = pair.difference
    is_whole = d and d.norm_a and d.norm_b and not (d.new_nan.total or d.new_inf.total)
    return pair.status == "changed" and bool(is_whole)


def _has_other_scale(pair: Pair) -> bool:
    d = pair.difference
    return bool(d and max(d.norm_a, d.norm_b) > _OTHER_SCALE * min(d.norm_a, d.norm_b))


def _looks_misread(pair: Pair) -> bool:
    """A wrong count of bits, order of codes, kind of scale or zero point."""
    if pair.difference is None:
        return not pair.is_open
    is_off = is_unrelated(pair) or _has_other_scale(pair) or is_offset(pair.difference, 0.87)
    return _has_changed(pair) and is_off


_RULES = (_bare_codes, _misread, _rescaled_channels, _regrouped)
