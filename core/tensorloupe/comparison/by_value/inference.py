"""Pairing by evidence: what is left after the names, and what does not fit its namesake."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

import numpy as np

from tensorloupe.anatomy.graph import consumer_of
from tensorloupe.anatomy.names.operations import TAKES_BIAS
from tensorloupe.anatomy.names.patterns import layer_of, pattern_of
from tensorloupe.anatomy.transforms import Which, undo
from tensorloupe.comparison.by_value import batch_norm, offsets, pieces, ties
from tensorloupe.comparison.by_value.folding import (
    folded_kernels,
    take_affine,
    take_by_bias,
    take_folded,
    take_untrained,
    told_by_bias,
)
from tensorloupe.comparison.by_value.layouts import ALIKE, best_fit, overlap, overlap_fit
from tensorloupe.comparison.by_value.likeness import Found, Twins, are_near_vectors, find_by_value
from tensorloupe.comparison.by_value.neighbours import layout_of, usual_layouts
from tensorloupe.comparison.by_value.search import Search
from tensorloupe.comparison.pairs.fingerprints import Item, take_fingerprints
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Match, Pairing, matched
from tensorloupe.engine.job import Job
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array, is_integral

_SIDES: tuple[Which, Which] = ("a", "b")
# Training seldom moves a tensor so far, and no quantization does.
_MISFIT = 0.25
_UNRELATED = 1.0
_ALIGNED = 0.9
_FEW_CHANGED = 0.25
# To take a tensor from its namesake, another must have its very values, as far as they are stored.
_SURELY_ANOTHER = 0.999
_SURELY_ANOTHER_QUANTIZED = 0.9


def infer(pairing: Pairing, pairs: Sequence[Pair], job: Job) -> list[Match]:
    """All matches, given the measured pairs of the first pairing."""
    stocks = pairing.stocks
    left = [
        [name for name in pairing.unexcused(side) if not stock.weights[name].obstacle]
        for side, stock in enumerate(stocks)
    ]
    for side in (0, 1):
        left[side] += _small_biases(pairing, side, left[1 - side])
    has_norms = any(batch_norm.is_variance(name) for names in left for name in names)
    doubted = _doubted(pairs, every_change=has_norms)
    # A lone namesake that points the same way has no other to be, and no layout to be in.
    is_lone = len(doubted) == 1 and not any(left) and _is_aligned(next(iter(doubted.values())))
    if is_lone or not (doubted or all(left)):
        return [pair.match for pair in pairs]
    search = Search(stocks, (pair.match for pair in pairs if pair.match not in doubted), job)
    search.release(0, [*left[0], *(match.a for match in doubted)])
    search.release(1, [*left[1], *(match.b for match in doubted)])
    allowed = _guard(search, list(doubted))

    twins = _whole_tensors(search, allowed)
    for side in (0, 1):
        if stocks[1 - side].model.is_for_device and not stocks[side].model.is_graph:
            with suppress(Error):  # Measuring says what cannot be read.
                offsets.take_biases(search, side)
    _reordered_biases(search, allowed)
    for match in doubted:
        _namesake_anew(search, match)
    if all(search.free):
        twins += _pieces(search)
    have_misfits = any(match.left.shape != match.right.shape for match in doubted)
    usual = usual_layouts(search.matches if have_misfits else ())
    for match in doubted:  # Nothing better was found, so they are what they are called.
        if match.a in search.free[0] and match.b in search.free[1]:
            a, b = search.free[0][match.a].weight, search.free[1][match.b].weight
            misfits = match.left.shape != match.right.shape
            if not (misfits and search.take(a, b, match.how, usual(match.a) or ())):
                search.matches.append(match)
                del search.free[0][match.a], search.free[1][match.b]
    if any(search.free):
        ties.settle_by_neighbours(search)
        ties.settle_twins(search, twins)
        ties.settle_rests(search)
        ties.settle_by_elimination(search)
    fused = {
        pattern_of(match.a)
        for match in search.matches
        if search.pieces_taken(0, match.a) > 1 or search.pieces_taken(1, match.b) > 1
    }
    matches = [m if pattern_of(m.a) in fused else _as_overlap(search, m) for m in search.matches]
    named = {(match.a, match.b): match.how for match in doubted}
    return [replace(m, how=named[m.a, m.b]) if (m.a, m.b) in named else m for m in matches]


def _small_biases(pairing: Pairing, side: int, wanted: Sequence[str]) -> list[str]:
    """A nameless bias of a few values looks like a constant of the graph, until one is sought."""
    stock, others = pairing.stocks[side], pairing.stocks[1 - side].weights
    sizes = {others[name].array.size for name in wanted}
    return [
        name
        for name in pairing.excused[side]
        if name in stock.weights and consumer_of(stock.snapshot, name) in TAKES_BIAS
        if (array := stock.weights[name].array).size in sizes and not is_integral(array.dtype)
    ]


def _doubted(pairs: Sequence[Pair], *, every_change: bool) -> dict[Match, Pair]:
    """The namesakes that may not belong together, or not in this layout. A fine-tune has few."""
    open_to_doubt = list(filter(_is_open_to_doubt, pairs))
    changed = [pair for pair in open_to_doubt if pair.status == "changed" and pair.difference]
    differences = [pair.difference for pair in changed if pair.difference]
    every_change |= len(changed) <= max(_FEW_CHANGED * len(pairs), 4)
    sizes, a, b = (_column(differences, name) for name in ("size", "norm_a", "norm_b"))
    distances, have_moved = _column(changed, "distance"), _have_anothers_norm(sizes, a, b)
    doubted = [pair for pair in open_to_doubt if pair.status == "incomparable"]
    # Norms differ little between layers, so they are suspect wherever their layer's matrices are.
    far_layers = {layer_of(changed[at].match.a) for at in np.flatnonzero(distances > _UNRELATED)}
    # Nothing below is true of a tensor that was merely trained, and most are spared the look.
    is_trained = (distances <= _MISFIT) & ~have_moved & (abs(a - b) > 1e-9 * np.maximum(a, b))
    for at in np.flatnonzero(~is_trained | bool(every_change or far_layers)).tolist():
        pair, d, distance = changed[at], differences[at], distances[at]
        is_vector = len(pair.match.left.shape) == 1
        is_cast = pair.match.left.dtype is not pair.match.right.dtype or pair.match.transforms
        reordered = math.isclose(d.norm_a, d.norm_b, rel_tol=1e-9 if is_cast else 1e-12)
        far = distance > _MISFIT and (is_vector or not _is_aligned(pair))
        suspect = every_change or (is_vector and layer_of(pair.match.a) in far_layers)
        if far or have_moved[at] or reordered or (suspect and distance > 1e-4):
            doubted.append(pair)
    return {pair.match: pair for pair in doubted}


def _is_open_to_doubt(pair: Pair) -> bool:
    match = pair.match
    return not (match.how == "rule" or pair.is_open or match.labels or _is_planned_piece(match))


def _column(items: Sequence[object], name: str) -> Array:
    return np.fromiter(map(attrgetter(name), items), np.float64, len(items))


def _have_anothers_norm(sizes: Array, a: Array, b: Array) -> Array:
    """A tensor that moved under another's name takes its norm along, but for the order of adding.

    Among thousands of experts, norms would agree by chance if they had to be any less close.
    """

    def keys(norms: Array) -> Array:
        """Complex numbers sort by their first part, and then by their second."""
        return np.column_stack([sizes, norms]).view(np.complex128).reshape(-1)

    known, error = np.sort(keys(a)), 2.0**-52 * (32 + np.sqrt(sizes) / 8)
    first, last = known.searchsorted(keys(b * (1 - error))), keys(b * (1 + error))
    moved: Array = (known.searchsorted(last, "right") > first) & (a != b)
    return moved


def _is_planned_piece(match: Match) -> bool:
    """The search takes whole tensors apart, and cannot be given one that is partly settled."""
    return bool(match.planned and match.step("slice", "index"))


def _is_aligned(pair: Pair) -> bool:
    d = pair.difference
    return bool(d and (d.cosine or 0.0) > _ALIGNED and not math.isclose(d.norm_a, d.norm_b))


def _guard(search: Search, doubted: Sequence[Match]) -> Callable[[Found], bool]:
    """Whether a find is good enough to part namesakes: far better than they fit each other."""
    items = [(search.free[0][match.a], search.free[1][match.b]) for match in doubted]
    namesake = {
        item.weight.name + side: pair
        for pair in items
        for side, item in zip("ab", pair, strict=True)
    }

    def allowed(found: Found) -> bool:
        pairs = (namesake.get(found.a.weight.name + "a"), namesake.get(found.b.weight.name + "b"))
        rivals = [
            pair
            for pair in pairs
            if pair
            and (pair[0].weight.name, pair[1].weight.name)
            != (found.a.weight.name, found.b.weight.name)
        ]
        score = found.fit.score
        quantized = found.a.weight.allowance or found.b.weight.allowance
        least = _SURELY_ANOTHER_QUANTIZED if quantized else _SURELY_ANOTHER
        sure = are_near_vectors(found) if found.a.is_vector else score >= least
        return all(sure and 4 * (1 - score) < 1 - best_fit(*pair).score - 1e-9 for pair in rivals)

    return allowed


def _whole_tensors(search: Search, allowed: Callable[[Found], bool]) -> list[Twins]:
    for side in (0, 1):
        take_affine(search, side)
    kernels = [folded_kernels(search, side) for side in (0, 1)]
    a, b = ([*search.items(side), *kernels[side]] for side in (0, 1))
    singles, twins = find_by_value(a, b, search.job, allowed)
    of_kernel = defaultdict(list)
    for each in (*kernels[0].values(), *kernels[1].values()):
        of_kernel[each.kernel].append(each)
    # Folding may barely move a bias, which must not be taken for the unfolded one.
    for found in sorted(singles, key=lambda each: each.a.is_vector):
        folding = kernels[0].get(found.a) or kernels[1].get(found.b)
        own = of_kernel[found.a.weight] + of_kernel[found.b.weight]
        if (
            folding := told_by_bias(search, found, of_kernel[folding.kernel] if folding else own)
            or folding
        ):
            take_folded(search, found, folding)
        elif not take_untrained(search, found, own):
            search.take_found(found)
    take_by_bias(search, [*kernels[0].values(), *kernels[1].values()])
    return twins


def _reordered_biases(search: Search, allowed: Callable[[Found], bool]) -> None:
    """A vector has no other axis to be known by, so it is tried as the matrices were reordered."""
    ways = dict.fromkeys(
        (
            match.left.shape[step.get("axis")],
            step.changed(axis=0),
        )
        for match in search.matches
        if (step := match.step("rotary"))
    )
    vectors = [
        Item(item.weight, undo(step, item.array), (step,))
        for length, step in ways
        for item in search.items(1)
        if item.array.shape == (length,)
    ]
    for found in find_by_value(search.items(0), vectors, search.job, allowed)[0]:
        if not found.fit.steps:
            search.take_found(found)


def _namesake_anew(search: Search, match: Match) -> None:
    """In another layout, or as far as they overlap."""
    a, b = search.free[0].get(match.a), search.free[1].get(match.b)
    if a is None or b is None:
        return
    if a.array.size == b.array.size:
        take_fingerprints((a, b), search.job)
        fit = best_fit(a, b)
    else:
        fit = overlap_fit(a, b)
    if fit.steps and fit.score >= (ALIKE if a.array.shape == b.array.shape else 0.5):
        search.take_found(Found(a, b, fit))


def _pieces(search: Search) -> list[Twins]:
    twins = []
    for side, which in enumerate(_SIDES):
        others = search.items(1 - side)
        stacked = pieces.unstacked(search.items(side), others, which)
        ordered = (others, stacked) if side else (stacked, others)
        singles, more = find_by_value(*ordered, search.job, lambda _: True)
        twins += more
        taken = {found[side] for found in singles if search.take_found(found)}
        wholes = [*search.items(side), *(piece for piece in stacked if piece not in taken)]
        for found in pieces.find_slices(wholes, search.items(1 - side), which, search.job):
            search.take_found(found)
    return twins


def _as_overlap(search: Search, match: Match) -> Match:
    """A lone slice from the start of a tensor is no part of a fused one: the other has grown."""
    cut = match.step("slice")
    if match.planned or not cut or cut.get("start") or cut.get("groups") > 1 or match.how == "rule":
        return match
    rest = [step for step in layout_of(match) if step is not cut]
    if any(step.kind != "transpose" for step in rest):
        return match
    a, b = search.stocks[0].weights[match.a], search.stocks[1].weights[match.b]
    whole = matched(a, b, match.how, rest)
    step = overlap(whole.left.shape, whole.right.shape)
    return matched(a, b, match.how, (*rest, step)) if step else match
