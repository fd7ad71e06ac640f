"""A layout that sets a weight apart from the others that a device's graph uses in the same way."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from tensorloupe.anatomy.graph import consumer_of
from tensorloupe.anatomy.names.patterns import leaf_of, pattern_of
from tensorloupe.anatomy.names.reading import is_embedding
from tensorloupe.comparison.faults.dossier import Dossier, critical
from tensorloupe.comparison.pairs.pairing import Match
from tensorloupe.tensor.findings import Finding

_PRODUCTS = ("Gemm", "MatMul")


def odd_layouts(dossier: Dossier, told: list[Match]) -> Iterator[Finding]:
    """A graph's names say little, but each operation takes its weight in one order of axes.

    Only axes of equal lengths can be mixed up, or the graph would not run.
    """
    stocks = dossier.pairing.stocks
    side = int(stocks[1].model.is_for_device)
    groups: dict[Hashable, list[tuple[Match, tuple[object, ...]]]] = defaultdict(list)
    for match in told:
        names = match.a, match.b
        op, own = consumer_of(stocks[side].snapshot, names[side]), names[1 - side]
        shapes = [stock.weights[n].array.shape for stock, n in zip(stocks, names, strict=True)]
        order = tuple(s.get("axes") for s in match.transforms if s.kind == "transpose")
        if op in _PRODUCTS and len(match.left.shape) == 2 and not is_embedding(own):
            # GPT-2 keeps its layers' matrices as (inputs, outputs), but not its head's.
            sort: Hashable = leaf_of(own), ".c_" in own
            order = tuple([True] * len(order))
        else:
            units = tuple(tuple(n == 1 for n in shape) for shape in shapes)
            sort = units, pattern_of(own if op != "Conv" else leaf_of(own))
        groups[op, sort].append((match, order))
    for members in groups.values():
        counts = Counter(order for _, order in members)
        for match, order in members:
            lengths = [n for n in match.left.shape if n > 1]
            if len(set(lengths)) < len(lengths) and 2 * counts[order] <= max(counts.values()):
                if order:
                    message = f"{match.a} is transposed in B, unlike the tensors like it."
                    yield critical("transposed", match.a, message)
                else:
                    message = f"{match.a} was left untransposed in B, unlike the tensors like it."
                    yield critical("untransposed", match.a, message)
