"""A layout that sets a tensor apart from its like, or from its target's convention."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from tensorloupe.anatomy.graph import consumer_of
from tensorloupe.anatomy.names.patterns import layer_of, leaf_of, pattern_of
from tensorloupe.anatomy.names.reading import is_embedding, suggests
from tensorloupe.anatomy.names.vocabulary import Hint
from tensorloupe.anatomy.transforms import Transform
from tensorloupe.comparison.by_value.layouts import ALIKE, are_oblong
from tensorloupe.comparison.faults import conversions
from tensorloupe.comparison.faults.dossier import Dossier, critical
from tensorloupe.comparison.faults.graph_layouts import odd_layouts
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Match
from tensorloupe.comparison.pairs.stocks import Stock
from tensorloupe.tensor.findings import Finding

_NAMED = ("name", "prefix", "convention")


def transposition(dossier: Dossier) -> Iterator[Finding]:
    if not any(_turned(pair.match) for pair in dossier.unplanned):
        return
    stock = dossier.pairing.stock_b
    told = [
        pair.match
        for pair in dossier.unplanned
        if _shows_layout(pair) and not _scrambled(pair, stock)
    ]
    if any(model.is_for_device for model in dossier.pairing.models):
        yield from odd_layouts(dossier, told)
        return

    def kind(match: Match) -> Hashable:
        """What B's own naming says the tensor is, such as a `kernel`, where it says anything."""
        leaf, rank = leaf_of(match.b), len(match.left.shape)
        if leaf == leaf_of(match.a):
            return None
        what = pattern_of(match.b if leaf.isdecimal() else leaf)
        return what.replace("_#", ""), rank, consumer_of(stock.snapshot, match.b)

    def is_linear(match: Match) -> bool:
        """An embedding stays as it is under any name, but it is seldom square."""
        shape = match.left.shape
        said = f"{match.b} {consumer_of(stock.snapshot, match.b)}".lower()
        is_square = shape[0] == shape[1] and not any(map(is_embedding, (match.a, match.b)))
        return len(shape) == 2 and (is_square or "dense" in said or "matmul" in said)

    by_pattern, by_kind = _tally(told, _turned, _pattern), _tally(told, _turned, kind)
    in_all = Counter(map(_turned, told))
    # A script that goes by shapes turns every dense layer but the square ones.
    oblong = [m for m in told if _is_dense(m) and m.left.shape[0] != m.left.shape[1]]
    turns_all_oblong = len(oblong) > 1 and all(map(_turned, oblong))
    for match in told:
        pattern, own = _pattern(match), _turned(match)
        like, unlike = by_pattern[pattern, own], by_pattern[pattern, not own]
        everywhere = in_all[not own] >= 3 * in_all[own]
        odd = unlike > like or (unlike == like and everywhere)
        if not own and not unlike and kind(match) is not None and is_linear(match):
            odd = by_kind[kind(match), True] >= 2 * by_kind[kind(match), False]
        elif not own and not unlike and kind(match) is None and is_linear(match):
            odd = turns_all_oblong and _is_dense(match)
        elif own and not unlike and match.how in _NAMED:
            odd = in_all[own] == 1 and everywhere
        elif unlike == like and not odd:
            # Of two layers that disagree, the other tensors of that kind say which is right.
            odd = by_kind[kind(match), not own] >= 2 * by_kind[kind(match), own]
        if odd and own:
            message = f"{match.a} is transposed in B, but the tensors like it are not."
            yield critical("transposed", match.a, message)
        elif odd:
            where = "B" if match.a == match.b else match.b
            message = f"{match.a} was left untransposed in {where}, unlike the tensors like it."
            yield critical("untransposed", match.a, message)


def reshaped_for_transposed(dossier: Dossier) -> Iterator[Finding]:
    for pair in dossier.unplanned:
        if _scrambled(pair, dossier.pairing.stock_b) and _shows_layout(pair):
            a, b = pair.match.a, pair.match.b
            message = f"{a} is scrambled in {b}: it was reshaped where it had to be transposed."
            yield critical("untransposed", a, message)


def unlike_other_layers(dossier: Dossier) -> Iterator[Finding]:
    if not any(pair.match.step("rotary") for pair in dossier.unplanned):
        return
    told = [
        pair for pair in dossier.unplanned if pair.match.how != "rule" and _cosine(pair) >= ALIKE
    ]
    by_pattern: dict[Hashable, Counter[tuple[bool, ...]]] = defaultdict(Counter)
    for pair in told:
        by_pattern[_like(pair.match)][_directions(pair.match)] += 1
    in_all = Counter(_directions(pair.match) for pair in told)

    def merit(pattern: Hashable, way: tuple[bool, ...]) -> tuple[int, int]:
        """Where two layers disagree, a reordering is right if another tensor has it too."""
        return by_pattern[pattern][way], 2 * in_all[way] if way else 3

    for match in (pair.match for pair in told):
        pattern = _like(match)
        best = max(merit(pattern, way) for way in by_pattern[pattern])
        if merit(pattern, _directions(match)) < best:
            rows = f"The rows of {match.a} are {conversions.told(_rotaries(match))} in {match.b}"
            yield critical("rotary", match.a, f"{rows}, unlike those of the other layers.")


def _tally(
    matches: Sequence[Match], value: Callable[[Match], int], key: Callable[[Match], Hashable]
) -> Counter[tuple[Hashable, int]]:
    return Counter((key(match), value(match)) for match in matches)


def _pattern(match: Match) -> Hashable:
    return pattern_of(match.a), len(match.left.shape)


def _is_dense(match: Match) -> bool:
    """A matrix inside a layer, by which its input is multiplied."""
    is_matrix = len(match.left.shape) == 2 and bool(layer_of(match.a))
    return is_matrix and suggests(match.a, Hint.LINEAR) and not is_embedding(match.a)


def _like(match: Match) -> Hashable:
    """`w1` and `w2` have one pattern, and need not be ordered alike."""
    return pattern_of(match.a), match.left.shape


def _turned(match: Match) -> bool:
    return bool(match.step("transpose"))


def _scrambled(pair: Pair, stock: Stock) -> bool:
    match = pair.match
    return bool(match.step("reshape")) and are_oblong(
        match.left.shape, stock.weights[match.b].array.shape
    )


def _rotaries(match: Match) -> list[Transform]:
    return [step for step in match.transforms if step.kind == "rotary"]


def _directions(match: Match) -> tuple[bool, ...]:
    return tuple(step.get("inverse") for step in _rotaries(match))


def _cosine(pair: Pair) -> float:
    return abs(pair.difference.cosine or 0.0) if pair.difference else 0.0


def _shows_layout(pair: Pair) -> bool:
    """A vector, a constant or an unrelated tensor fits any layout as well as another."""
    is_matrix = sum(length > 1 for length in pair.match.left.shape) > 1
    return is_matrix and pair.match.how not in ("rule", "order") and _cosine(pair) > 0.5
