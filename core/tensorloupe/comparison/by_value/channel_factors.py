"""The factors that AWQ and SmoothQuant move between neighbours, and do not store.

They divide each output channel of a norm or a matrix by a factor, and multiply the same input
channel of all that follows it, which leaves the function as it was. A norm gives its factors away
exactly; those of a matrix are estimated. One set of factors is applied on both sides of the seam,
so factors that do not cancel leave a pair changed.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import TypeAlias

import numpy as np

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.patterns import layer_of, leaf_of, module_of
from tensorloupe.anatomy.names.reading import role_of
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.anatomy.quantization.arrays import FLOAT32
from tensorloupe.anatomy.quantization.rescaled import Rescaled
from tensorloupe.anatomy.transforms import Which, transform
from tensorloupe.anatomy.weight import Allowance
from tensorloupe.comparison.by_value import channel_fits
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Match, Pairing
from tensorloupe.engine.cache.origins import derived
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.dtypes import Array, Kind, convert, kind_of

Measure: TypeAlias = Callable[[Sequence[Match]], list[Pair]]

_ATTENTION = (Role.QUERY, Role.KEY, Role.VALUE, Role.QUERY_KEY_VALUE)
_FEED_FORWARD = (Role.GATE, Role.UP, Role.GATE_UP, Role.ROUTER)
_FOLLOWERS = {
    **dict.fromkeys((Role.VALUE, Role.QUERY_KEY_VALUE), Role.OUTPUT),
    **dict.fromkeys((Role.UP, Role.GATE_UP), Role.DOWN),
}
_GAINS_LESS_ONE = re.compile(
    r"(?:recurrent_|vault|t5|pali)?gemma[23]?(?:_text)?|nemotron|qwen3_(?:next|5\w*)"
)
"""The model types whose norms multiply by one more than they store."""
_SURE = 64
"""Factors that explain so many times one value's noise are four deviations from chance."""
_HELPS = 0.7
_MOST_FAILURES = 8
"""In one layer. Each try reads two matrices again, and a layer may have hundreds of experts."""
_CAST_ERROR = 2.0**-5
"""The step of a rescaled float, as a share of it: each of a few casts to bfloat16 adds to it."""
_UNCONFIRMED = (
    "It is rescaled channel by channel, as AWQ does. Whether that cancels cannot be told, since "
    "{} is damaged."
)


def with_factors_cancelled(pairing: Pairing, pairs: Sequence[Pair], measure: Measure) -> list[Pair]:
    layers: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs if any(pair.match.quantized for pair in pairs) else ():
        layers[layer_of(pair.match.a) if _is_usable(pair) else "unusable"].append(pair)
    outside, _ = layers.pop("", []), layers.pop("unusable", [])
    if outside and all(pair.status == "changed" for pair in outside):  # That is training.
        return list(pairs)
    try:
        found = [
            _Layer(each, pairing.models[0], measure)
            for each in layers.values()
            if any(pair.status == "changed" for pair in each)
        ]
        is_sure = any([layer.weigh_norms() for layer in found])  # noqa: C419, all must be weighed
        for layer in found:
            if is_sure:
                layer.cancel_norms()
            layer.cancel_matrices(is_sure)
    except SourceChanged:
        raise
    except Error:
        return list(pairs)
    anew = {old: new for layer in found for old, new in layer.pairs.items()}
    return [anew.get(pair.match, pair) for pair in pairs]


def _is_usable(pair: Pair) -> bool:
    match = pair.match
    are_floats = kind_of(match.left.dtype) is kind_of(match.right.dtype) is Kind.FLOAT
    return pair.difference is not None and are_floats and match.how != "rule" and not match.labels


def _name(match: Match) -> str:
    """That of the piece, where A's tensor is fused."""
    return match.b if match.label != match.a else match.a


class _Layer:
    def __init__(self, pairs: Sequence[Pair], model: Model, measure: Measure) -> None:
        self.pairs = {pair.match: pair for pair in pairs}
        """By the match as it was first."""
        self._model, self._measure = model, measure
        self._matrices = [match for match in self.pairs if len(match.left.shape) == 2]
        self._vectors = {_name(m): m for m in self.pairs if len(m.left.shape) == 1}
        self._norms: list[tuple[Match, Array, list[Match]]] = []
        self._columns: dict[Match, Array] = {}
        self._offset = float(bool(_GAINS_LESS_ONE.fullmatch(model.settings.model_type)))

    def weigh_norms(self) -> bool:
        """Finds the matrices that have each norm's factors. Whether some have them for sure."""
        norms = [m for name, m in self._vectors.items() if _is_gain(name)]
        if any("pre_feedforward" in m.a for m in norms):  # Then these follow their branches.
            norms = [m for m in norms if "post_" not in m.a]
        factors = {m: f for m in norms if self._changed(m) and (f := self._ratio(m)) is not None}
        is_sure, followers = False, defaultdict[Match, list[Match]](list)
        for group in self._groups() if factors else ():
            width = group[0].left.shape[1]
            fitting = [norm for norm in factors if norm.left.size == width]
            each = [channel_fits.support_for(m, [factors[n] for n in fitting]) for m in group[:8]]
            sums = [np.nansum(column, axis=0) for column in zip(*each, strict=True)]
            if not sums:
                continue
            best = max(range(len(sums)), key=lambda at: sums[at][0])
            gain, expected, noise = sums[best] / (1, 1, len(each))
            is_clear = expected > _SURE * noise
            is_known = role_of(_name(group[0])) is not None
            is_only = is_known and sum(norm.left.size == width for norm in norms) == 1
            has_them = any(row[best].gain > row[best].expected / 2 for row in each)
            if (has_them if is_clear else is_known and gain > -expected / 2) or is_only:
                followers[fitting[best]] += group
                # One of several faint matrices often has them by chance.
                proofs = [(gain, expected, noise), *(row[best] for row in each)]
                is_sure |= any(e > _SURE * n and g > e / 2 for g, e, n in proofs)
        self._norms = [(norm, factors[norm], group) for norm, group in followers.items()]
        return is_sure

    def cancel_norms(self) -> None:
        for norm, factors, group in self._norms:
            self._columns |= dict.fromkeys(group, factors)
            anew = {match: _rescaled(match, columns=factors) for match in group}
            anew[norm] = _rescaled(norm, columns=1 / factors, offset=self._offset)
            if bias := self._bias_of(norm):
                anew[bias] = _rescaled(bias, columns=1 / factors)
            self.pairs |= self._measured(anew)

    def cancel_matrices(self, is_sure: bool) -> None:
        """Unless it `is_sure` that factors were moved, both sides of a seam must have changed."""
        spare = _MOST_FAILURES
        for first, second, rows, channels in self._seams():
            bias = self._bias_of(first)
            if not (is_sure or (spare > 0 and self._changed(first) and self._changed(second))):
                continue
            before = channel_fits.of_rows(self.pairs[first].match, rows)
            after = channel_fits.of_columns(second)
            weight = np.bincount(channels, after.weight)
            mean = np.bincount(channels, after.weight * after.logarithm) / weight.clip(1e-30)
            estimates = [before.inverse(), channel_fits.Estimate(mean, weight)]
            if bias:
                estimates.append(_of_bias(bias, rows).inverse())
            factors, divisors = channel_fits.combined(*estimates), np.ones(first.left.shape[0])
            divisors[rows.start :] = 1 / factors
            anew = {
                first: _rescaled(first, divisors, self._columns.get(first)),
                second: _rescaled(second, columns=factors[channels]),
            }
            anew |= {bias: _rescaled(bias, columns=divisors)} if bias else {}
            pairs = self._measured(anew)
            # Their wider allowance must not be all that the factors bring.
            help_ = (pairs[m].distance < _HELPS * self.pairs[m].distance for m in (first, second))
            if all(pair.status != "changed" for pair in pairs.values()) and (is_sure or all(help_)):
                self.pairs |= pairs
                spare += _MOST_FAILURES
            elif not is_sure:
                spare -= 1
            else:
                self._doubt([first, bias], before.rest, second, after.rest)
                self._doubt([second], after.rest, first, before.rest)

    def _doubt(self, sound: list[Match | None], rest: float, other: Match, its: float) -> None:
        """One side of a seam fits some factors far better than the other does."""
        for match in filter(None, sound if math.isfinite(rest) and not its < 2 * rest else ()):
            if self._changed(match):
                why = _UNCONFIRMED.format(other.a)
                self.pairs[match] = Pair(replace(match, obstacle=why), "incomparable", None, why)

    def _groups(self) -> Iterator[list[Match]]:
        """The matrices that must have one input. One of an unknown role is alone."""
        groups = defaultdict(list)
        for match in self._matrices:
            role, width = role_of(_name(match)), match.left.shape[1]
            if role in _ATTENTION or role in _FEED_FORWARD:
                groups[role in _ATTENTION, width].append(match)
            elif role is None and self._changed(match):
                yield [match]
        yield from groups.values()

    def _seams(self) -> Iterator[tuple[Match, Match, range, Array]]:
        """Two matrices, the first one's rows that feed the second, and one of these for each of
        the second one's columns."""
        by_place = {(module_of(module_of(_name(m))), role_of(_name(m))): m for m in self._matrices}
        settings = self._model.settings
        is_relu = "relu" in (settings["hidden_act"], settings["activation_function"])
        for (place, role), first in by_place.items():
            if not (role in _FOLLOWERS and (second := by_place.get((place, _FOLLOWERS[role])))):
                continue
            rows, columns = first.left.shape[0], second.left.shape[1]
            if role is Role.UP and not (is_relu or (place, Role.GATE) in by_place):
                continue  # A factor does not pass through another activation.
            heads = settings["num_attention_heads"]
            if rows == {Role.GATE_UP: 2, Role.QUERY_KEY_VALUE: 3}.get(role, 1) * columns:
                yield first, second, range(rows - columns, rows), np.arange(columns)
            elif role is Role.VALUE and type(heads) is int and heads > 0 and columns % heads == 0:
                width = columns // heads
                if rows % width == 0 and columns % rows == 0:
                    shared = np.arange(rows).reshape(-1, width).repeat(columns // rows, 0)
                    yield first, second, range(rows), shared.reshape(-1)

    def _ratio(self, norm: Match) -> Array | None:
        a, b = (channel_fits.whole(side) + self._offset for side in (norm.left, norm.right))
        factors = np.where((a == 0) & (b == 0), 1, a / b)
        return factors if np.isfinite(factors).all() and (factors > 0).all() else None

    def _bias_of(self, match: Match) -> Match | None:
        bias = self._vectors.get(f"{module_of(_name(match))}.bias")
        return bias if bias and bias.left.size == match.left.shape[0] else None

    def _changed(self, match: Match | None) -> bool:
        return match is not None and self.pairs[match].status == "changed"

    def _measured(self, anew: dict[Match, Match]) -> dict[Match, Pair]:
        return dict(zip(anew, self._measure([*anew.values()]), strict=True))


def _is_gain(name: str) -> bool:
    return role_of(name) is Role.NORM and leaf_of(name) != "bias"


def _of_bias(bias: Match, rows: range) -> channel_fits.Estimate:
    ratios = (channel_fits.whole(bias.right) / channel_fits.whole(bias.left))[rows.start :]
    known = np.isfinite(ratios) & (ratios > 0)
    return channel_fits.Estimate(np.log(np.where(known, ratios, 1)), known * 2.0**20)


def _rescaled(
    match: Match, rows: Array | None = None, columns: Array | None = None, offset: float = 0.0
) -> Match:
    """B is A times these. The factors go to the side that is not quantized, if there is one."""
    side: Which = "b" if match.quantized == ("a",) else "a"
    if side == "b":
        rows, columns = (None if each is None else 1 / each for each in (rows, columns))
    array = Rescaled(match.left if side == "a" else match.right, rows, columns, offset)
    allowances = list(match.allowances)
    if side in match.quantized:
        steps = Rescaled(allowances[0].steps, rows, columns)
        allowances[0] = allowances[0]._replace(steps=steps)
    if match.quantized:
        # The weights were cast after they were scaled, and the factors are not exact.
        limits = (each.typical if each.typical < math.inf else 0.5 for each in allowances)
        allowances = [
            each._replace(worst=each.worst + 2, typical=limit)
            for each, limit in zip(allowances, limits, strict=True)
        ]
    else:
        allowances.append(Allowance(Derived(_cast_steps, FLOAT32, array)))
    key = sha256(b"".join(b"-" if each is None else each.tobytes() for each in (rows, columns)))
    return replace(
        match,
        left=array if side == "a" else match.left,
        right=array if side == "b" else match.right,
        transforms=(*match.transforms, transform("channel_factors").on(side)),
        allowances=tuple(allowances),
        origin=derived(("channel factors", key.hexdigest(), offset), match.origin),
    )


def _cast_steps(values: Array) -> Array:
    return np.asarray(np.abs(convert(values, FLOAT32)) * _CAST_ERROR + 2.0**-22)
