"""A's values under a name that belongs to another tensor.

Whose a name is, is said by the names' own pairing, or else by what the other pairs make of names.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain
from operator import attrgetter

from tensorloupe.anatomy.names.patterns import (
    layer_of,
    module_of,
    norm_slot_of,
    numbers_of,
    pattern_of,
    place_of,
)
from tensorloupe.anatomy.names.reading import role_of
from tensorloupe.anatomy.names.vocabulary import FUSED
from tensorloupe.comparison.faults.dossier import SAME, Dossier, critical
from tensorloupe.comparison.faults.graph_order import used_out_of_turn
from tensorloupe.comparison.faults.moved_layers import made_way
from tensorloupe.comparison.pairs.pairing import Match
from tensorloupe.tensor.findings import Finding

Misplaced = Iterator[tuple[Match, str]]
"""Each with the tensor, layer or module of A that B's name stands for."""

_COUNTED = re.compile(r"(?i)(\D*\b(?:dense|conv(?:\dd)?))(?:_\d+)?([./]\D*\d?)")
_FEW_LAYERS = 3
_WHOLE_LAYER = 4
"""From so many tensors on, one finding speaks of their layer."""
_LONGEST_CYCLE = 8


def swapped(dossier: Dossier) -> Iterator[Finding]:
    moved = [p.match for p in dossier.pairs if p.match.how == "value" and p.status in SAME]
    if not moved:
        return
    # Two exports number their nameless weights differently; the graph says what each one is.
    a, b = (model.suggested_names for model in dossier.pairing.models)
    moved = [match for match in moved if match.a not in a or a[match.a] != b.get(match.b)]
    innocent = set(made_way(moved, dossier))
    moved = [match for match in moved if match not in innocent]
    named = dossier.first.matches
    owners = {match.b: match.a for match in named}
    owners = _by_graph(moved, dossier) | owners
    unowned = [match for match in moved if match.b not in owners and not match.step("batch_norm")]
    whole = [match for match in unowned if not match.step("slice", "index")]
    renumbered = list(_against_other_layers(whole))
    places = [*((m.b, owner) for m, owner in renumbered), *((m.b, m.a) for m in named)]
    signs = chain(
        ((m, owners[m.b]) for m in moved if owners.get(m.b, m.a) != m.a),
        renumbered,
        _in_another_layer(unowned, places),
        _in_another_module(whole),
        _within_a_norm(whole),
        _out_of_turn(whole),
        _among_pieces(unowned),
        used_out_of_turn(dossier),
    )
    found: dict[Match, str] = {}
    for match, owner in signs:
        found.setdefault(match, owner)
    displaced = {match.a for match in named} & set(found.values())
    told: set[Match] = set()
    for matches, message in _whole_layers(found):
        told.update(matches)
        yield Finding("swapped", "critical", tuple(dict.fromkeys(m.a for m in matches)), message)
    for match in (match for match in moved if match not in told):
        if match in found or (match.a in displaced and match.b not in owners):
            place = f", the place of {found[match]}" if found.get(match, match.b) != match.b else ""
            message = f"{match.label} was swapped: B holds its values as {match.b}{place}."
            yield critical("swapped", match.a, message)


def _whole_layers(found: dict[Match, str]) -> Iterator[tuple[list[Match], str]]:
    layers = defaultdict(list)
    for match, owner in found.items():
        layers[layer_of(match.a), layer_of(owner)].append(match)
    for (layer, place), matches in layers.items():
        if layer and place and layer != place and len(matches) >= _WHOLE_LAYER:
            held = f"B holds {len(matches):,} of its tensors in the place of {place}"
            yield matches, f"{layer} was swapped: {held}."


def _by_graph(moved: Sequence[Match], dossier: Dossier) -> dict[str, str]:
    """The graph's guess counts if it is right about the pattern of most."""
    a, b = dossier.pairing.stocks
    owners = {x: y for x, y in b.model.suggested_names.items() if y in a.weights}
    right = [pattern_of(owners[m.b]) == pattern_of(m.a) for m in moved if m.b in owners]
    guesses = {x: y for x, y in a.model.suggested_names.items() if y in b.weights}
    right += [pattern_of(guesses[m.a]) == pattern_of(m.b) for m in moved if m.a in guesses]
    return owners | {y: x for x, y in guesses.items()} if 2 * sum(right) > len(right) else {}


def _in_another_layer(moved: Sequence[Match], places: Sequence[tuple[str, str]]) -> Misplaced:
    """Where some of B's names in a layer have known owners, the others belong in that layer too."""
    layers = {layer_of(name): layer_of(owner) for name, owner in places}
    for match in moved:
        own, owner = layer_of(match.a), layers.get(layer_of(match.b))
        if owner and owner != own and pattern_of(owner) == pattern_of(own):
            yield match, f"its like in {owner}"


def _against_other_layers(moved: Sequence[Match]) -> Misplaced:
    """Where renamed layers keep their numbers, the owner that the other layers' names imply."""
    numbered = [m for m in moved if 0 < len(numbers_of(m.a)) == len(numbers_of(m.b))]
    names = {(pattern_of(m.a), *numbers_of(m.a)): m for m in numbered}
    examples: dict[str, Counter[str]] = defaultdict(Counter)
    for match in numbered:
        examples[pattern_of(match.b)][pattern_of(match.a)] += 1
    stacks: dict[str, dict[Match, Match]] = defaultdict(dict)
    for match in numbered:
        pattern = pattern_of(match.b)
        usual, count = examples[pattern].most_common(1)[0]
        if examples[pattern].total() == 2:  # Where two layers disagree, the spelling decides.
            usual = max(
                examples[pattern], key=lambda own: SequenceMatcher(None, pattern, own).ratio()
            )
        elif 2 * count <= examples[pattern].total():
            continue
        if owner := names.get((usual, *numbers_of(match.b))):
            stacks[pattern_of(layer_of(match.a))][match] = owner
    for owners in stacks.values():
        wrong = list(_exchanged(owners))
        # Some ports count a decoder's many layers from the other end.
        is_short = len({layer_of(match.a) for match in owners}) <= _FEW_LAYERS
        if 2 * len(wrong) <= len(owners) or (
            is_short and len({pattern_of(m.a) for m in owners}) > 2
        ):
            yield from wrong


def _out_of_turn(moved: Sequence[Match]) -> Misplaced:
    """Keras and Flax number the layers of a sort as they are made, whatever the other side's
    numbers start from."""
    rows = defaultdict(list)
    for match in moved:
        for mine, theirs in ((match.a, match.b), (match.b, match.a)):
            if (counted := _COUNTED.fullmatch(theirs)) and len(numbers_of(mine)) == 1:
                rows[pattern_of(mine), *counted.groups()].append(match)
    for row in rows.values():
        by_a = sorted(row, key=lambda match: place_of(match.a))
        by_b = sorted(row, key=lambda match: place_of(match.b))
        wrong = list(_exchanged(dict(zip(by_b, by_a, strict=True))))
        if len(wrong) == 2 < len(row):
            yield from wrong


def _exchanged(owners: dict[Match, Match]) -> Misplaced:
    """Those of one shape that have each other's place. Numbers that are all off by one do not."""
    for match, owner in owners.items():
        at: Match | None = owner
        for _ in range(_LONGEST_CYCLE):
            at = at if at is match or at is None else owners.get(at)
        if at is match is not owner and match.left.shape == owner.left.shape:
            yield match, owner.a


def _in_another_module(moved: Sequence[Match]) -> Misplaced:
    """Two modules that have each other's kernel or bias, among modules that stayed together."""
    members = _grouped(moved, lambda match: module_of(match.b))
    mixed = defaultdict(list)
    for module, matches in members.items():
        if module and len(matches) > 1:
            mixed[frozenset(module_of(match.a) for match in matches)].append(module)
    if sum(len(sources) == 1 for sources in mixed) < 2:
        return
    for sources, modules in mixed.items():
        if len(sources) == len(modules) == 2:
            a, b = sorted(sources, key=place_of), sorted(modules, key=place_of)
            straight, crossed = (
                [
                    (m, own)
                    for own, module in zip(order, b, strict=True)
                    for m in members[module]
                    if module_of(m.a) != own
                ]
                for order in (a, a[::-1])
            )
            # The smaller mistake is the likelier. Modules of one sort are numbered in order.
            if len(straight) == len(crossed) and pattern_of(a[0]).replace("_#", "") == pattern_of(
                a[1]
            ).replace("_#", ""):
                yield from straight
            else:
                yield from min(
                    straight,
                    crossed,
                    key=lambda each: (len(each), sum(m.left.size for m, _ in each)),
                )


def _within_a_norm(moved: Sequence[Match]) -> Misplaced:
    """Scale for offset, or mean for variance."""
    parts = {
        (module_of(m.a), module_of(m.b), norm_slot_of(m.a), norm_slot_of(m.b)): m for m in moved
    }
    for (a, b, own, seen), match in parts.items():
        if own != seen and min(own, seen) >= 0 and (other := parts.get((a, b, seen, own))):
            yield match, other.a


def _among_pieces(moved: Sequence[Match]) -> Misplaced:
    """A fused tensor whose pieces come in another order than in the other layers."""
    for side in "ab":
        cut = [(m, step) for m in moved if (step := m.step("slice")) and step.side == side]
        cut.sort(key=lambda each: each[1].get("start"))
        part = {m: m.b if side == "a" else m.a for m, _ in cut}
        wholes = _grouped(list(part), attrgetter(side))
        orders = {name: tuple(pattern_of(part[m]) for m in each) for name, each in wholes.items()}
        seen: dict[tuple[str, ...], Counter[tuple[str, ...]]] = defaultdict(Counter)
        for name, order in orders.items():
            seen[pattern_of(name), *sorted(order)][order] += 1
        for name, order in orders.items():
            counts = seen[pattern_of(name), *sorted(order)]
            merits = {each: (count, _is_usual(each)) for each, count in counts.items()}
            usual = max(merits, key=merits.__getitem__)
            if merits[usual] > merits[order]:
                for match, own, wanted in zip(wholes[name], order, usual, strict=True):
                    if own != wanted:
                        yield match, f"another part of {name}"


def _is_usual(order: Sequence[str]) -> bool:
    """Q, K and V, or gate and up."""
    return tuple(map(role_of, order)) in FUSED.values()


def _grouped(matches: Sequence[Match], key: Callable[[Match], str]) -> dict[str, list[Match]]:
    groups = defaultdict(list)
    for match in matches:
        groups[key(match)].append(match)
    return groups
