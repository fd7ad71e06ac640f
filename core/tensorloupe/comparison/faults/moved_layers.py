"""Layers that were taken out or put in, and the others, which that gives new numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tensorloupe.anatomy.names.patterns import layer_of, pattern_of
from tensorloupe.comparison.faults.dossier import Dossier
from tensorloupe.comparison.pairs.pairing import Match, Pairing
from tensorloupe.comparison.pairs.stocks import Stock
from tensorloupe.tensor.names import natural_key


def made_way(moved: Sequence[Match], dossier: Dossier) -> Iterator[Match]:
    """Those that went with their layer, in a stack that changed its depth and kept its order."""
    stacks: dict[tuple[str, str], dict[tuple[str, str], list[Match]]] = defaultdict(dict)
    for match in moved:
        a, b = layer_of(match.a), layer_of(match.b)
        if a and b and match.a.removeprefix(a) == match.b.removeprefix(b):
            stacks[pattern_of(a), pattern_of(b)].setdefault((a, b), []).append(match)
    if not stacks:
        return
    sizes: Counter[str] = Counter()
    for pair in dossier.pairs:
        sizes[layer_of(pair.match.a)] += pair.match.left.size
    places_a, places_b = map(_places, dossier.pairing.stocks)
    for (stack_a, stack_b), layers in stacks.items():
        at_a, at_b = places_a[stack_a], places_b[stack_b]
        whole = sorted(
            (at_a[a], at_b[b] - at_a[a], (a, b))
            for (a, b), matches in layers.items()
            if 2 * sum(match.left.size for match in matches) > sizes[a]
        )
        growth = len(at_b) - len(at_a)
        shifts = [0, *(shift for _, shift, _ in whole), growth]
        if shifts == sorted(shifts, reverse=growth < 0):
            yield from (match for _, shift, key in whole if shift for match in layers[key])


def extra_layers(pairing: Pairing, side: int) -> set[str]:
    """Whole layers that one side has beyond several that both have.

    Such a layer makes the model deeper, even if it began as a copy of another. Where all layers
    are tied, one alone is paired.
    """
    weights = pairing.stocks[side].weights

    def matrices(names: Iterable[str]) -> Counter[str]:
        return Counter(layer_of(name) for name in names if len(weights[name].array.shape) > 1)

    paired = matrices(name for m in pairing.matches if (name := (m.a, m.b)[side]) in weights)
    depths = Counter(map(pattern_of, paired))
    return {
        layer
        for layer, count in matrices(pairing.unexcused(side)).items()
        if count > 1 and layer not in paired and depths[pattern_of(layer)] > 1
    }


def _places(stock: Stock) -> dict[str, dict[str, int]]:
    """By stack, the position of each layer."""
    places: dict[str, dict[str, int]] = defaultdict(dict)
    for layer in sorted({*map(layer_of, stock.snapshot.entries)}, key=natural_key):
        stack = places[pattern_of(layer)]
        stack[layer] = len(stack)
    return places
