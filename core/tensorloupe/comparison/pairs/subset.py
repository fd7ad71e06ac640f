"""Part of a pairing, chosen by the names of either side."""

from collections.abc import Sequence
from dataclasses import replace

from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.comparison.pairs.stocks import Stock
from tensorloupe.tensor.names import glob_matcher


def narrowed(pairing: Pairing, globs: Sequence[str]) -> Pairing:
    """The tensors whose names match, with their counterparts; everything, if there is no glob."""
    if not globs:
        return pairing
    wanted = glob_matcher(globs)
    matches = tuple(
        match
        for match in pairing.matches
        if any(map(wanted, (match.a, match.b, *match.companions[0], *match.companions[1])))
    )
    only_a, only_b = (tuple(filter(wanted, only)) for only in (pairing.only_a, pairing.only_b))
    a, b = {*only_a, *(m.a for m in matches)}, {*only_b, *(m.b for m in matches)}
    return replace(
        pairing,
        stock_a=_with_only(pairing.stock_a, a),
        stock_b=_with_only(pairing.stock_b, b),
        matches=matches,
        is_whole=False,
        only_a=only_a,
        only_b=only_b,
        excused=(
            {name: why for name, why in pairing.excused[0].items() if name in a},
            {name: why for name, why in pairing.excused[1].items() if name in b},
        ),
    )


def _with_only(stock: Stock, names: set[str]) -> Stock:
    whole = stock.snapshot
    snapshot = replace(
        whole,
        entries={name: entry for name, entry in whole.entries.items() if name in names},
        findings=tuple(f for f in whole.findings if not f.tensors or names & set(f.tensors)),
    )
    weights = {name: weight for name, weight in stock.weights.items() if name in names}
    deferred = {name: weight for name, weight in stock.deferred.items() if weight.name in names}
    return replace(stock, snapshot=snapshot, weights=weights, deferred=deferred)
