"""Pairing what the values leave open: by the neighbours' pairs, by elimination, and by order."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from tensorloupe.anatomy.names.patterns import (
    NORM_PARTS,
    leaf_of,
    module_of,
    norm_slot_of,
    place_of,
)
from tensorloupe.anatomy.transforms import transform, undo
from tensorloupe.comparison.by_value.layouts import arrangements, best_fit, overlap_fit
from tensorloupe.comparison.by_value.likeness import Found, Twins, is_convincing, similar_vectors
from tensorloupe.comparison.by_value.neighbours import Neighbours, Steps, usual_layouts
from tensorloupe.comparison.by_value.search import Search
from tensorloupe.comparison.pairs.fingerprints import (
    TELLING_LENGTH,
    Item,
    likeness,
    take_fingerprints,
)
from tensorloupe.comparison.pairs.pairing import How

_KERNEL = re.compile(r"(weight|kernel)$")
_RELATED = 0.5
_KEPT = 0.99
_MOST_SIBLINGS = 16
_MOST_ROUNDS = 3


def settle_by_neighbours(search: Search) -> None:
    for _ in range(_MOST_ROUNDS):
        before = len(search.matches)
        for side in (0, 1):
            if search.free[side]:
                _by_role(search, side)
                _by_graph(search, side)
        if any(search.free):
            _beside_slices(search)
        if all(search.free):
            _by_module(search)
        if len(search.matches) == before:
            return


def settle_twins(search: Search, twins: Sequence[Twins]) -> None:
    """In the order of their names. Their values are equal, so no figure depends on it."""
    for group in twins:
        # A norm's scale and its variance both start as ones.
        for part in (*range(len(NORM_PARTS)), None):
            a, b = (
                _in_order(
                    search, side, [i for i in items if part in (None, norm_slot_of(i.weight.name))]
                )
                for side, items in enumerate(group)
            )
            if len(a) == 1:  # Of several copies, the one that is called alike.
                leaf = leaf_of(a[0].weight.name)
                b = [item for item in b if leaf_of(item.weight.name) == leaf] or b
            for x, y in zip(a, b, strict=False):
                how: How = "value" if len(a) == len(b) == 1 else "order"
                search.take_found(Found(x, y, best_fit(x, y)), how)


def settle_by_elimination(search: Search) -> None:
    """In a renamed model: vectors that are merely similar, then the last two of each size."""
    if 4 * sum(match.how == "value" for match in search.matches) < max(len(search.matches), 1):
        return
    for found in similar_vectors(search.items(0), search.items(1)):
        search.take_found(found)
    usual_layout = usual_layouts(search.matches)
    by_size: dict[int, Twins] = defaultdict(lambda: Twins([], []))
    for side in (0, 1):
        for item in search.items(side):
            by_size[item.array.size][side].append(item)
    for a, b in by_size.values():
        if len(a) == len(b) == 1:
            usual = usual_layout(a[0].weight.name)
            if usual is not None or _is_zero(b[0]) or best_fit(a[0], b[0]).score >= _RELATED:
                _take(search, a[0], b[0], usual or (), insist=True)
            elif (steps := _layout_if_shuffled(a[0], b[0])) is not None:
                search.take(a[0].weight, b[0].weight, "neighbours", steps)


def settle_rests(search: Search) -> None:
    """A row or two that were split off a tensor are too few to be found by their sums."""
    for match in list(search.matches) if any(search.free) else ():
        cut = match.step("slice")
        if not cut or cut.get("groups", 1) > 1 or cut.get("start") in (0, None):
            continue
        side, rest = "ab".index(cut.side), cut.changed(start=0, stop=cut.get("start"))
        whole = search.stocks[side].weights[(match.a, match.b)[side]]
        if search.pieces_taken(side, whole.name) == 1:
            piece = Item(whole, undo(rest, whole.array), (rest,))
            for item in search.items(1 - side):
                if item.array.shape == piece.array.shape:
                    a, b = (piece, item)[:: -1 if side else 1]
                    take_fingerprints((a, b), search.job)
                    if is_convincing(found := Found(a, b, best_fit(a, b))):
                        search.take_found(found)


def _by_role(search: Search, side: int) -> None:
    known, others = Neighbours(search.matches, side), search.stocks[1 - side].weights
    for name, item in list(search.free[side].items()):
        for other, steps in known.by_pattern(name):
            if other not in others or not search.is_available(1 - side, other, steps):
                continue
            if any(step.is_cut for step in steps):
                pair = (item.weight, others[other])[:: -1 if side else 1]
                search.take(pair[0], pair[1], "neighbours", steps)
            elif name in search.free[side]:
                items = (item, search.free[1 - side][other])[:: -1 if side else 1]
                _take(search, items[0], items[1], steps, insist=True)


def _by_graph(search: Search, side: int) -> None:
    usual_layout = usual_layouts(search.matches)
    for name, other in search.stocks[side].model.suggested_names.items():
        if name in search.free[side] and other in search.free[1 - side]:
            a, b = (search.free[side][name], search.free[1 - side][other])[:: -1 if side else 1]
            usual = usual_layout(a.weight.name)
            _take(
                search,
                a,
                b,
                (transform("transpose", axes=(1, 0)),) if usual is None else usual,
                insist=True,
            )


def _by_module(search: Search) -> None:
    known, usual_layout = Neighbours(search.matches, 0), usual_layouts(search.matches)
    members: dict[str, list[Item]] = defaultdict(list)
    for name, item in search.free[1].items():
        members[module_of(name)].append(item)
    options = []
    for name, a in search.free[0].items():
        for module in known.modules(name):
            fitting = [b for b in members[module][:_MOST_SIBLINGS] if b.array.size == a.array.size]
            renamed_alike = [
                b for b in fitting if leaf_of(b.weight.name) in {*known.leaves(name), leaf_of(name)}
            ]
            options += [(a, b, renamed_alike == [b] and module != module_of(name)) for b in fitting]
    take_fingerprints({item for option in options for item in option[:2]}, search.job)

    def merit(option: tuple[Item, Item, bool]) -> tuple[float, bool]:
        a, b, _ = option
        return best_fit(a, b).score, norm_slot_of(a.weight.name) == norm_slot_of(b.weight.name)

    for a, b, sure in sorted(options, key=merit, reverse=True):
        _take(
            search,
            a,
            b,
            usual_layout(a.weight.name) or (),
            insist=sure or (_is_zero(b) and len(members[module_of(b.weight.name)]) == 1),
        )


def _beside_slices(search: Search) -> None:
    """A fused bias, even of zeros, is cut as its weight was."""
    for match in list(search.matches):
        cut = match.step("slice")
        if cut and len(match.left.shape) > 1:
            a, b = (
                stock.weights.get(_KERNEL.sub("bias", stock.weights[name].plain_name))
                for stock, name in zip(search.stocks, (match.a, match.b), strict=True)
            )
            if a and b and len(a.array.shape) == 1:
                step = cut.changed(axis=0)
                search.take(a, b, "neighbours", (step,))


def _take(search: Search, a: Item, b: Item, usual: Steps, *, insist: bool) -> None:
    """In the layout that the values show. If they show none and `insist`, in the usual one."""
    take_fingerprints((a, b), search.job)
    fit = best_fit(a, b) if a.array.size == b.array.size else overlap_fit(a, b)
    layouts: Iterator[Steps] = iter([fit.steps] if fit.score >= _RELATED else [])
    if fit.score < _RELATED and insist and a.array.size == b.array.size:
        layouts = chain([usual], arrangements(a.array.shape, b.array.shape))
    any(search.take(a.weight, b.weight, "neighbours", steps) for steps in layouts)


def _layout_if_shuffled(a: Item, b: Item) -> Steps | None:
    """A matrix whose rows are in another order keeps the sums of its columns."""
    if not (len(a.array.shape) == len(a.marginals) == len(b.array.shape) == len(b.marginals) == 2):
        return None
    for steps, sums in (
        ((), b.marginals),
        ((transform("transpose", axes=(1, 0)),), b.marginals[::-1]),
    ):
        for mine, theirs in zip(a.marginals, sums, strict=True):
            fits = [each.size for each in a.marginals] == [each.size for each in sums]
            if fits and mine.size >= TELLING_LENGTH and likeness(mine, theirs) > _KEPT:
                return steps
    return None


def _is_zero(item: Item) -> bool:
    return bool(item.marginals) and not any(sums.any() for sums in item.marginals)


def _in_order(search: Search, side: int, items: Sequence[Item]) -> list[Item]:
    free = (item for item in items if search.is_available(side, item.weight.name, item.steps))
    return sorted(free, key=lambda item: place_of(item.weight.name))
