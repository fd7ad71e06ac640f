"""The rules that hold a tensor against those with its role in the other layers."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter, itemgetter
from statistics import median
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.reading import suggests
from tensorloupe.anatomy.names.structure import find_structure
from tensorloupe.anatomy.names.vocabulary import Hint, Purpose
from tensorloupe.checks.subject import Subject, Subjects
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, Severity

# How much further than a weight matrix each may stray. In healthy public models, matrices stay
# within 3 times their median, or 8 in the first and last layer; gains within 8; and biases, which
# a softmax or a normalization may cancel, within 220, though only 8 from the nearest other.
_LEEWAY = {
    Purpose.WEIGHT: 1.0,
    Purpose.TABLE: 4.0,
    Purpose.SCALE: 4.0,
    Purpose.UPDATE: 10.0,
    Purpose.DATA: 20.0,
    Purpose.BIAS: 20.0,
}
_END_LEEWAY = {True: 1.5, False: 3.0}
"""For the first and the last layer, by whether it is the larger."""
_UNLIKE_LEEWAY = 4.0
_UNLIKE_COUNT = 64
"""A weight with so many times fewer or more values than most is another kind of layer."""
_FEWEST_PEERS = 3
_FEWEST_WEIGHTS = 8
_LARGEST_START = 2.0
"""An embedding starts at a root mean square of 1, and may bear any name."""
_FEWEST_VALUES = 16
_EXCEPTIONS = 5
"""At most one in so many is an exception. More are a second kind of layer."""
_RMS = attrgetter("rms")


class Peers(NamedTuple):
    """The tensors that have one role, each in its layer."""

    name: str
    among: Subjects
    places: Array
    """In the order of their layers."""

    @property
    def tensors(self) -> list[Subject]:
        return self.among.at(self.places)


def groups_of(tensors: Subjects) -> list[Peers]:
    learned = np.flatnonzero(tensors.are(*_LEEWAY) & (tensors.figures["count"] >= _FEWEST_VALUES))
    groups: list[Peers] = []
    for stack in find_structure([tensors.measured[at].name for at in learned.tolist()]).stacks:
        by_layer = np.argsort(stack.in_layers, kind="stable")
        places, roles = learned[stack.tensors[by_layer]], stack.in_roles[by_layer]
        kinds = roles * (len(Purpose) + 1) + tensors.purposes[places]
        order = np.argsort(kinds, kind="stable")
        alike = np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)
        alike.sort(key=itemgetter(0))
        groups += (Peers(stack.roles[roles[each[0]]], tensors, places[each]) for each in alike)
    return groups


def out_of_line(role: Peers, thresholds: Thresholds) -> Iterator[Finding]:
    sizes = role.among.rms[role.places].tolist()
    if max(sizes) < min(sizes) * thresholds.out_of_line / 2:  # No leeway is below 1.
        return
    members = role.tensors
    tensors = [t for t in members if t.is_finite and 0 < t.rms < math.inf]
    by_shape = defaultdict(list)
    for tensor in tensors:
        by_shape[tensor.shape].append(tensor)
    # A role without a module's name is just the steps of a sequence, which need not be alike.
    is_named = re.search(r"[./]", role.name) is not None
    for group in by_shape.values():
        if len(group) >= _FEWEST_PEERS:
            yield from _strays(group, thresholds.out_of_line * (1 if is_named else _UNLIKE_LEEWAY))
    few = {t.name for group in by_shape.values() if len(group) < _FEWEST_PEERS for t in group}
    if not is_named:  # The first step may be an embedding, which has a scale of its own.
        few.discard(members[0].name)
    usual = median(tensor.stats.count for tensor in tensors) if few and tensors else 0
    alike = [t for t in tensors if _ratio(t.stats.count, usual) < _UNLIKE_COUNT] if usual else []
    if len(alike) >= _FEWEST_PEERS:
        strays = _strays(alike, thresholds.out_of_line * _UNLIKE_LEEWAY)
        yield from (finding for finding in strays if finding.tensors[0] in few)


def _strays(group: list[Subject], factor: float) -> Iterator[Finding]:
    """The few that lie beyond `factor` from the median, and half of that from all the rest."""
    purpose = group[0].purpose
    factor *= _LEEWAY[purpose]
    if max(map(_RMS, group)) / min(map(_RMS, group)) <= factor / 2:
        return
    ordered = sorted(group, key=_RMS)
    ends = group[0].name, group[-1].name
    most = max(len(group) // _EXCEPTIONS, 1)
    # A small bias or update has merely not learned much.
    for is_high in (True,) if _LEEWAY[purpose] >= _LEEWAY[Purpose.UPDATE] else (True, False):
        inwards = ordered[::-1] if is_high else ordered
        sizes = [tensor.rms for tensor in inwards]
        gaps = [n for n in range(1, most + 1) if _ratio(sizes[n - 1], sizes[n]) > factor / 2]
        if not gaps:
            continue
        rest = sizes[gaps[-1] :]
        usual = median(rest)
        for tensor in inwards[: gaps[-1]]:
            limit = factor * (_END_LEEWAY[is_high] if tensor.name in ends else 1)
            ratio = _ratio(tensor.rms, usual)
            if ratio > limit and _ratio(tensor.rms, rest[0]) > limit / 2:
                yield _stray(tensor, ratio, rest, is_high)


def _ratio(a: float, b: float) -> float:
    return max(a / b, b / a)


def _stray(
    tensor: Subject,
    ratio: float,
    rest: list[float],
    is_high: bool,
    others: str = "in the other layers",
) -> Finding:
    low, high = (text.number(size) for size in sorted((rest[0], rest[-1])))
    times = f"{ratio:,.0f}" if 10 <= ratio < 1e6 else f"{ratio:.2g}"
    cause = "a layer that is diverging" if is_high else "a layer that was initialised anew"
    told = (
        f"is {times} times {'larger' if is_high else 'smaller'} than {others}: its root "
        f"mean square is {text.number(tensor.rms)}, and theirs {low} to {high}. That usually comes "
        f"from {cause}, or from a scale that a conversion got wrong."
    )
    return tensor.finding("out_of_line", "warning", told)


def towering(tensors: Subjects, thresholds: Thresholds) -> Iterator[Finding]:
    """A stem or a head has no role in other layers, so it is held against all the weights."""
    weights = np.flatnonzero(tensors.are(Purpose.WEIGHT) & tensors.is_finite & (tensors.rms > 0))
    if len(weights) < _FEWEST_WEIGHTS:
        return
    second, first = np.sort(tensors.rms[weights])[-2:].tolist()
    if (ratio := first / second) <= thresholds.out_of_line * _UNLIKE_LEEWAY / 2:
        return
    top, *rest = sorted(tensors.at(weights), key=_RMS, reverse=True)
    factor = _UNLIKE_LEEWAY
    # The more alike all the others are, the less it takes, unless its very size sets it apart.
    if _ratio(top.stats.count, median(tensor.stats.count for tensor in rest)) < _UNLIKE_COUNT:
        factor = min(max(rest[0].rms / rest[-1].rms, _UNLIKE_LEEWAY / 2), factor)
    start = _LARGEST_START
    if len(top.shape) > 2 and factor < _UNLIKE_LEEWAY:  # Twice He's start, outputs first or last.
        start = min(2 * (2 * max(top.shape[0], top.shape[-1]) / top.stats.count) ** 0.5, start)
    if ratio > thresholds.out_of_line * factor and top.rms > start:
        sizes = [tensor.rms for tensor in rest]
        yield _stray(top, ratio, sizes, is_high=True, others="any of the other weights")


def flat_gains(tensors: Subjects, roles: Sequence[Peers]) -> Iterator[Finding]:
    """A constant gain is how a model starts, so it counts only where the others have moved on."""
    is_gain = tensors.are(Purpose.SCALE)
    gains = tensors.where(is_gain & (tensors.figures["count"] >= _FEWEST_VALUES))
    flat = [gain for gain in gains if gain.is_constant]
    if not flat or len(flat) > max(len(gains) // _EXCEPTIONS, len(gains) >= _FEWEST_PEERS):
        return
    groups = [role.tensors for role in roles if is_gain[role.places[0]]]
    alone = {
        tensor.name
        for group in groups
        if len(group) > 2 * sum(tensor.is_constant for tensor in group)
        for tensor in group
    }
    in_layers = {tensor.name for group in groups if group[1:] for tensor in group}
    for gain in flat:
        if gain.name in in_layers and gain.name not in alone:
            continue
        seen = "is all zeros" if gain.is_zero else f"holds {text.number(gain.stats.min)} everywhere"
        is_new_part = gain.name not in alone and gain.stats.min == 1
        severity: Severity = "info" if is_new_part else "warning"
        told = (
            f"{seen}, though the other normalizations have been trained. That usually comes from "
            "a weight that was never loaded, or a layer that is new or unused."
        )
        yield gain.finding("zero" if gain.is_zero else "constant", severity, told)


def with_zero_starts_told(roles: Sequence[Peers], findings: list[Finding]) -> list[Finding]:
    """The last weight of a residual branch, if zero in every layer, is so by design."""
    zero = {finding.tensors[0] for finding in findings if finding.kind == "zero"}
    told = []
    for role in roles if zero else ():
        names = tuple(role.among.measured[at].name for at in role.places.tolist())
        ends_branch = suggests(role.name, Hint.ENDS_BRANCH)
        if len(names) > 1 and zero.issuperset(names) and ends_branch:
            message = (
                f"{names[0]} is all zeros, as in all {len(names):,} layers. "
                "Some models start it so; after training, it is a fault."
            )
            told.append(Finding("zero", "info", names, message))
    excused = {name for finding in told for name in finding.tensors}
    return [f for f in findings if f.kind != "zero" or f.tensors[0] not in excused] + told
