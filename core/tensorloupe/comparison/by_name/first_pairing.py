"""The pairing that names and rules give, before any value is read."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tensorloupe.anatomy.conversion.leftovers import leftovers
from tensorloupe.anatomy.conversion.plan import Plan
from tensorloupe.anatomy.merge import applied
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.vocabulary import Bookkeeping
from tensorloupe.anatomy.transforms import transform
from tensorloupe.anatomy.weight import Weight
from tensorloupe.comparison.by_name import names
from tensorloupe.comparison.by_name.norms_from_one import with_sum_rounded
from tensorloupe.comparison.by_name.quantized import take_stock
from tensorloupe.comparison.pairs.conventions import as_planned, converted
from tensorloupe.comparison.pairs.labelled import align_by_label
from tensorloupe.comparison.pairs.pairing import (
    How,
    Match,
    Pairing,
    matched,
    matched_as_stored,
    unpaired,
)
from tensorloupe.comparison.pairs.stocks import Stock, as_stored
from tensorloupe.comparison.rule_files.rules import Rules, ruled_matches
from tensorloupe.engine.cache.origins import derived
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot


def first_pairing(a: Snapshot, b: Snapshot, rules: Rules | None = None) -> Pairing:
    rules = rules or Rules()
    count = len(a.entries) + len(b.entries)
    a, b = (_without_ignored(side, rules) for side in (a, b))
    models = Model(a), Model(b)
    adapters = [rules.infer and model.is_adapter for model in models]
    base = adapters.index(False) if sum(adapters) == 1 else None
    stocks = (
        take_stock(*models, may_defer=not rules.pairs and base is None)
        if rules.infer
        else [as_stored("a", models[0]), as_stored("b", models[1])]
    )
    unloaded: list[str] = []
    if base is not None:
        adapter, merged, unloaded = applied(models[1 - base], models[base])
        stocks[1 - base] = Stock(stocks[1 - base].which, adapter, adapter.snapshot, merged)
        # Both sides have the base's own rounding, so it excuses nothing.
        exact = {name: replace(w, allowance=None) for name, w in stocks[base].weights.items()}
        stocks[base] = replace(stocks[base], weights=exact)
    stock_a, stock_b = stocks

    matches = list(ruled_matches(rules, stock_a, stock_b))
    free_a, free_b = stock_a.plain_names(), stock_b.plain_names()
    weights_a, weights_b = stock_a.weights, stock_b.weights

    def namesake(x: str, y: str, how: How = "name") -> Match:
        return _namesake(stock_a, stock_b, weights_a[x], weights_b[y], how)

    def take(found: Iterable[Match]) -> None:
        may_round = rules.infer and base is None and any(model.is_quantized for model in models)
        matches.extend((with_sum_rounded(each, *models) for each in found) if may_round else found)
        for match in matches:
            free_a.pop(match.a, None)
            free_b.pop(match.b, None)

    def rest() -> tuple[list[Weight], list[Weight]]:
        return [weights_a[name] for name in free_a], [weights_b[name] for name in free_b]

    take(())
    take(matched_as_stored(stock_a, stock_b, names.with_equal_names(free_a, free_b), namesake))
    if rules.infer and free_a and free_b and base is None:
        sizes = (sum(not stock.bookkeeping(name) for name in stock.weights) for stock in stocks)
        nested = names.under_prefixes(*rest(), min(sizes))
        take(namesake(x.name, y.name, "prefix") for x, y in nested)
        if gguf := converted(*models):
            matches += _as_converted(stocks, rest(), models.index(gguf))

    pairing = Pairing(
        stock_a,
        stock_b,
        (),
        (),
        (),
        ignored=count - len(a.entries) - len(b.entries),
        inferring=rules.infer and base is None,
    )
    pairing = with_matches(pairing, matches, excuse=rules.infer)
    if base is None:
        return pairing
    excused = list(pairing.excused)
    excused[base] = dict.fromkeys((pairing.only_a, pairing.only_b)[base], Bookkeeping.NOT_ADAPTED)
    excused[1 - base] = {**excused[1 - base], **dict.fromkeys(unloaded, Bookkeeping.NOT_LOADED)}
    grown = tuple(_grown(match, stock_a, stock_b) for match in pairing.matches)
    return replace(pairing, matches=grown, excused=(excused[0], excused[1]), base=base)


def _grown(match: Match, a: Stock, b: Stock) -> Match:
    """An adapter that adds tokens brings an embedding with more rows than the base's."""
    x, y = match.left.shape, match.right.shape
    if match.obstacle or x == y or not (x and y) or x[1:] != y[1:]:
        return match
    step = transform("overlap", axis=0, a=x[0], b=y[0])
    return matched(a.weights[match.a], b.weights[match.b], match.how, [step])


def with_matches(pairing: Pairing, matches: Sequence[Match], *, excuse: bool = True) -> Pairing:
    """With these matches instead of its own, and the rest of each side sorted out anew."""
    stocks = pairing.stocks
    only = [unpaired(stock, matches) for stock in stocks]
    excused: tuple[dict[str, str], dict[str, str]] = {}, {}
    for side, stock in enumerate(stocks if excuse else ()):
        helpers = {name for match in matches if only[side] for name in match.companions[side]}
        for name in only[side]:
            is_part = name in helpers or name not in stock.weights
            if reason := "part of another tensor" if is_part else stock.bookkeeping(name):
                excused[side][name] = reason
        if gguf := converted(*pairing.models):
            rest = [name for name in only[side] if name not in excused[side]]
            excused[side].update(leftovers(stock.model, gguf, rest))
    return replace(pairing, matches=tuple(matches), only_a=only[0], only_b=only[1], excused=excused)


def _as_converted(
    stocks: Sequence[Stock], free: Sequence[Sequence[Weight]], gguf: int
) -> Iterator[Match]:
    """`gguf` is the number of that side."""
    plan = Plan(stocks[1 - gguf].model, stocks[gguf].model, free[gguf])
    for planned in plan.of(free[1 - gguf]):
        with suppress(Error):  # Then the values will tell.
            yield as_planned(planned, stocks[gguf].which)


def _without_ignored(snapshot: Snapshot, rules: Rules) -> Snapshot:
    if not rules.ignore:
        return snapshot
    return replace(
        snapshot, entries={n: e for n, e in snapshot.entries.items() if not rules.ignores(n)}
    )


def _namesake(a: Stock, b: Stock, x: Weight, y: Weight, how: How) -> Match:
    entries = a.snapshot.entries[x.name], b.snapshot.entries[y.name]
    if not entries[0].labels:
        return matched(x, y, how)
    if (aligned := align_by_label(*entries)) is None:
        return replace(matched(x, y, how), labels=entries[0].labels)
    step = transform("labels", only_a=aligned.only_a, only_b=aligned.only_b)
    match = Match(x.name, y.name, aligned.left, aligned.right, how, (step,), labels=aligned.labels)
    return replace(match, origin=derived(step, x.origin, y.origin))
