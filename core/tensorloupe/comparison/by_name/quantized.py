"""Both sides with their quantized weights decoded, each by its own scheme.

Comparing a copy's stored entries is exact, and many times faster than decoding both. So where the
two sides look like copies, decoding is deferred, and done only for the weights that then differ.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensorloupe.anatomy.quantization.methods import setting
from tensorloupe.anatomy.quantization.schemes import decoded_weights
from tensorloupe.anatomy.quantization.unknown import unknown_codes
from tensorloupe.comparison.pairs.pairing import Match, Pairing, matched
from tensorloupe.comparison.pairs.sides import Inventory, Weight, as_stored
from tensorloupe.comparison.pairs.transforms import transform
from tensorloupe.engine.cache.origins import derived
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.snapshot import Snapshot

_GLANCE = 64


def take_stock(a: Snapshot, b: Snapshot, *, may_defer: bool) -> list[Inventory]:
    stocks = as_stored("a", a), as_stored("b", b)
    mine, theirs = ({weight.name: weight for weight in _quantized(stock)} for stock in stocks)
    alike = [
        name
        for name, weight in mine.items()
        if may_defer and name in theirs and _are_stored_alike(a, weight, b, theirs[name])
    ]
    are_copies = all(_begin_alike(mine[name], theirs[name]) for name in alike[:1] + alike[-1:])
    waiting = set(alike if are_copies else ())
    return [
        replace(
            stock.with_weights(weight for name, weight in found.items() if name not in waiting),
            deferred={part: found[n] for n in waiting for part in (n, *found[n].companions)},
            is_quantized=bool(found) or setting(stock.snapshot, "quant_method") is not None,
        )
        for stock, found in zip(stocks, (mine, theirs), strict=True)
    ]


def decoded_after_all(pairing: Pairing, differing: Iterable[str]) -> tuple[Pairing, list[Match]]:
    """The stocks with the deferred weights decoded that have such an entry, and the matches that
    take the place of their entries'."""
    a, b = pairing.stocks
    names = dict.fromkeys(a.deferred[name].name for name in differing if name in a.deferred)
    both = [(a.deferred[name], b.deferred[name]) for name in names if name in b.deferred]
    stocks = [stock.with_weights(each[side] for each in both) for side, stock in enumerate((a, b))]
    matches = [matched(x, y, "name") for x, y in both]
    return replace(pairing, stock_a=stocks[0], stock_b=stocks[1]), matches


def _quantized(stock: Inventory) -> Iterator[Weight]:
    known = list(decoded_weights(stock.snapshot))
    claimed = {name for each in known for name in (each.name, *each.companions)}
    for each in (*known, *unknown_codes(stock.snapshot, claimed)):
        step = transform("dequantize", side=stock.which, scheme=each.scheme)
        parts = (stock.weights[name].origin for name in (each.name, *each.companions))
        yield Weight(
            each.name,
            each.plain_name,
            each.array,
            each.allowance,
            (step,) if each.scheme else (),
            each.companions,
            origin=derived(("decoded", each.scheme, each.name), *parts),
            obstacle=each.obstacle,
            guess=each.guess,
        )


def _are_stored_alike(a: Snapshot, x: Weight, b: Snapshot, y: Weight) -> bool:
    def storage(snapshot: Snapshot, weight: Weight) -> Sequence[object]:
        arrays = (snapshot.entries[name].array for name in (weight.name, *weight.companions))
        made = weight.companions, weight.array.shape, weight.array.backing.type_name
        return made, *((array.shape, array.backing.type_name) for array in arrays)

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
