"""Lining the models up: each weight of the base, with every model's values in its layout."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tensorloupe.anatomy.names.parts import Part, part_of
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.anatomy.weight import Weight
from tensorloupe.comparison import pipeline
from tensorloupe.comparison.by_name.first_pairing import first_pairing, with_matches
from tensorloupe.comparison.by_name.quantized import decoded_after_all
from tensorloupe.comparison.pairs.importance import Importance
from tensorloupe.comparison.pairs.pair import is_measurable
from tensorloupe.comparison.pairs.pairing import Match, Pairing, matched
from tensorloupe.comparison.pairs.stocks import Stock
from tensorloupe.engine.cache.origins import Origin
from tensorloupe.engine.job import Job
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import select
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.snapshot import Snapshot

_NEARLY_ALL = 0.98


class Held(NamedTuple):
    """One model's values of a slot."""

    name: str
    array: LazyArray
    origin: Origin | None
    is_quantized: bool
    bits: float
    """Stored for each value, with the scales."""
    match: Match | None = None
    """With the base's."""

    @property
    def type_name(self) -> str:
        return self.array.type_name


@dataclass(eq=False)
class Slot:
    """A weight, or the rows of it that the same models have."""

    name: str
    part: Part
    held: dict[int, Held] = field(default_factory=dict)
    """By the model's place, in order."""
    importance: LazyArray | None = None
    rows: range | None = None

    @property
    def size(self) -> int:
        return next(iter(self.held.values())).array.size


def paired(base: Snapshot, other: Snapshot, job: Job) -> Pairing:
    """By names and conventions if those place nearly all, since they cost no reading."""
    pairing = first_pairing(base, other)
    decoded, matches = decoded_after_all(pairing, pairing.stock_a.deferred)
    if matches:
        replaced = {name for match in matches for name in (match.a, *match.companions[0])}
        pairing = with_matches(
            decoded, [*(m for m in pairing.matches if m.a not in replaced), *matches]
        )
    placed = sum(m.left.size for m in pairing.matches if _is_placed(m))
    least = min(sum(w.array.size for w in weights_of(stock)) for stock in pairing.stocks)
    if pairing.base is not None or placed >= _NEARLY_ALL * least:
        return pairing
    return pipeline.compare(first_pairing(base, other), None, job).pairing


def _is_placed(match: Match) -> bool:
    """One of another size is, too: no other layout would make it fit."""
    return match.left.shape == match.right.shape or match.left.size != match.right.size


def weights_of(stock: Stock) -> Iterator[Weight]:
    for name, weight in stock.weights.items():
        is_real = kind_of(weight.array.dtype) is Kind.FLOAT and weight.array.size
        if is_real and not (weight.obstacle or stock.bookkeeping(name)):
            yield weight


def slots_of(pairings: dict[int, Pairing], importance: Importance | None) -> list[Slot]:
    slots: dict[object, Slot] = {}
    wanted: set[str] = set()
    for number, pairing in pairings.items():
        base = pairing.stock_a
        wanted = wanted or {weight.name for weight in weights_of(base)}
        matches = list(pairing.matches)
        if pairing.base == 0:  # An adapter leaves the rest as it is.
            matches += (matched(w, w, "name") for n in pairing.only_a if (w := base.weights.get(n)))
        for match in (each for each in matches if each.a in wanted and _fits(each, base)):
            key = (
                match.a,
                tuple(s for s in match.transforms if s.side == "a" and s.kind != "overlap"),
            )
            if key not in slots:
                part = part_of(match.a, base.snapshot.entries[match.a])
                slots[key] = Slot(match.label, part)
            slot, own = slots[key], base.weights[match.a]
            if 0 not in slot.held or slot.held[0].array.size < match.left.size:
                slot.held = {**slot.held, 0: _held(base, own, match.left, match.origin)}
            stock = pairing.stock_b if match.b in pairing.stock_b.weights else base
            slot.held[number] = _held(
                stock, stock.weights[match.b], match.right, match.origin, match
            )
            if importance and slot.importance is None and stock is pairing.stock_b:
                slot.importance = importance.of(pairing, match)
    return [*(band for slot in slots.values() for band in _bands(slot)), *_without_base(pairings)]


def _fits(match: Match, base: Stock) -> bool:
    """A vocabulary that has grown is compared in the rows that both have."""
    if match.obstacle or kind_of(match.right.dtype) is not Kind.FLOAT:
        return False
    role = part_of(match.a, base.snapshot.entries[match.a]).role
    x, y = match.left.shape, match.right.shape
    is_table = role in (Role.EMBEDDING, Role.HEAD) and len(x) == len(y) == 2 and x[1] == y[1]
    return is_measurable(match) or (is_table and match.right.size > 0)


def _held(
    stock: Stock,
    weight: Weight,
    array: LazyArray,
    origin: Origin | None,
    match: Match | None = None,
) -> Held:
    entries = stock.snapshot.entries
    stored = sum(entries[n].array.nbytes for n in (weight.name, *weight.companions) if n in entries)
    is_quantized = weight.allowance is not None
    return Held(weight.name, array, origin, is_quantized, 8 * stored / weight.array.size, match)


def _bands(slot: Slot) -> Iterator[Slot]:
    lengths = sorted({each.array.shape[:1] for each in slot.held.values()})
    if len(lengths) == 1:
        yield slot
        return
    for start, stop in pairwise([0, *(length for (length,) in lengths)]):
        held = {
            number: each._replace(array=select(each.array, slice(start, stop)), match=None)
            for number, each in slot.held.items()
            if each.array.shape[0] >= stop
        }
        if len(held) > 1:
            name = f"{slot.name}[{start}:{stop}]" if start else slot.name
            yield Slot(name, slot.part, held, rows=range(start, stop))


def _without_base(pairings: dict[int, Pairing]) -> Iterator[Slot]:
    """Such as a classifier's head that two fine-tunes have added."""
    groups: dict[object, Slot] = {}
    for number, pairing in pairings.items():
        stock = pairing.stock_b
        taken = {m.b for m in pairing.matches if _fits(m, pairing.stock_a)}
        for weight in (each for each in weights_of(stock) if each.name not in taken):
            key = weight.plain_name, weight.array.shape
            part = part_of(weight.name, stock.snapshot.entries[weight.name])
            slot = groups.setdefault(key, Slot(weight.plain_name, part))
            slot.held[number] = _held(stock, weight, weight.array, weight.origin)
    return (slot for slot in groups.values() if len(slot.held) > 1)
