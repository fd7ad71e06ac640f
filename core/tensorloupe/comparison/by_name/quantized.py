"""Both sides with their quantized weights decoded, each by its own scheme.

Comparing a copy's stored entries is exact, and many times faster than decoding both. So where the
two sides look like copies, decoding is deferred, and done only for the weights that then differ.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.weight import Weight
from tensorloupe.comparison.pairs.pairing import Match, Pairing, matched
from tensorloupe.comparison.pairs.stocks import Stock, as_stored
from tensorloupe.system.errors import Error, SourceChanged

_GLANCE = 64


def take_stock(a: Model, b: Model, *, may_defer: bool) -> list[Stock]:
    stocks = as_stored("a", a), as_stored("b", b)
    mine, theirs = a.quantized, b.quantized
    alike = [
        name
        for name, weight in mine.items()
        if may_defer and name in theirs and _are_stored_alike(a, weight, b, theirs[name])
    ]
    are_copies = all(_begin_alike(mine[name], theirs[name]) for name in alike[:1] + alike[-1:])
    waiting = set(alike if are_copies else ())
    return [
        replace(
            stock.with_weights([weight for name, weight in found.items() if name not in waiting]),
            deferred={part: found[n] for n in waiting for part in (n, *found[n].companions)},
        )
        for stock, found in zip(stocks, (mine, theirs), strict=True)
    ]


def decoded_after_all(pairing: Pairing, differing: Iterable[str]) -> tuple[Pairing, list[Match]]:
    """The stocks with the deferred weights decoded that have such an entry, and the matches that
    take the place of their entries'."""
    a, b = pairing.stocks
    names = dict.fromkeys(a.deferred[name].name for name in differing if name in a.deferred)
    both = [(a.deferred[name], b.deferred[name]) for name in names if name in b.deferred]
    stocks = [
        stock.with_weights([each[side] for each in both]) for side, stock in enumerate((a, b))
    ]
    matches = [matched(x, y, "name") for x, y in both]
    return replace(pairing, stock_a=stocks[0], stock_b=stocks[1]), matches


def _are_stored_alike(a: Model, x: Weight, b: Model, y: Weight) -> bool:
    def storage(model: Model, weight: Weight) -> Sequence[object]:
        arrays = (model.snapshot.entries[name].array for name in (weight.name, *weight.companions))
        made = weight.companions, weight.array.shape, weight.array.type_name
        return made, *((array.shape, array.type_name) for array in arrays)

    # What the reader decodes has no entries but the weight itself.
    return bool(x.made_by or x.obstacle) and storage(a, x) == storage(b, y)


def _begin_alike(x: Weight, y: Weight) -> bool:
    """As decoded, since equal codes mean other weights under another config."""
    stop = min(x.array.size, _GLANCE)
    try:
        return np.array_equal(x.array.run(0, stop), y.array.run(0, stop))
    except SourceChanged:
        raise
    except Error:
        return False
