"""The figures of each head, expert, channel or layer, of one model or of a comparison."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from tensorloupe.anatomy.divisions.divider import Divider
from tensorloupe.anatomy.divisions.division import By, Division
from tensorloupe.anatomy.divisions.heads import heads_in
from tensorloupe.anatomy.model import Model
from tensorloupe.engine.folds import Fold
from tensorloupe.engine.job import Job
from tensorloupe.measure import as_one_line
from tensorloupe.measure.batches import Measure, in_batches
from tensorloupe.measure.by_line import ByLineFold, LineFigures
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Snapshot

if TYPE_CHECKING:  # `stats` does not wait for these.
    from tensorloupe.comparison.pairs.pairing import Match, Pairing


class Whole(NamedTuple):
    """A weight or a pair, before it is divided."""

    tensor: str
    """As it is stored: A's, in a pair."""
    label: str
    """What a list calls it."""
    name: str
    """The one that tells what it is."""
    arrays: tuple[LazyArray, ...]
    side: int = 0
    """Whose name that is."""
    order: Sequence[int] = ()
    """For each axis of the arrays, which it is under that name, if they differ."""


_Planned: TypeAlias = tuple[Whole, tuple[Division, ...]]
Plan: TypeAlias = Sequence[_Planned]


class Divided(NamedTuple):
    whole: Whole
    division: Division
    figures: LineFigures


class Wholes:
    """What can be divided. Codes that no scheme decodes are left out."""

    def __init__(
        self,
        models: Sequence[Model],
        wholes: Iterable[Whole],
        decoded: Sequence[dict[str, Shape]],
        heads: int,
        job: Job | None,
    ) -> None:
        self._paced = (job or Job()).paced
        self.wholes = [
            w for w in self._paced(wholes) if all(_is_weight(array) for array in w.arrays)
        ]
        self.counts_heads = bool(heads) or any(heads_in(m.settings, "").queries for m in models)
        self._dividers = [
            Divider(
                model, {n: e.array.shape for n, e in model.snapshot.entries.items()} | shapes, heads
            )
            for model, shapes in zip(models, decoded, strict=True)
        ]

    @classmethod
    def of_weights(
        cls, weights: Snapshot, chosen: Snapshot, heads: int = 0, job: Job | None = None
    ) -> Self:
        """Of a snapshot that is decoded, and some or all of it."""
        entries = (item for item in chosen.entries.items() if not item[1].packed)
        wholes = (Whole(name, name, name, (entry.array,)) for name, entry in entries)
        return cls([Model(weights)], wholes, [{}], heads, job)

    @classmethod
    def of_pairing(cls, pairing: "Pairing", heads: int = 0, job: Job | None = None) -> Self:
        fitting = (m for m in pairing.matches if not m.obstacle and m.left.shape == m.right.shape)
        decoded = [
            {w.plain_name: w.array.shape for w in s.weights.values()} for s in pairing.stocks
        ]
        return cls(
            pairing.models, (_whole(pairing, match) for match in fitting), decoded, heads, job
        )

    def divisions(self, by: By, whole: Whole) -> tuple[Division, ...]:
        shape, order = whole.arrays[0].shape, list(whole.order)
        if not order:
            return self._dividers[whole.side].divisions(by, whole.name, shape)
        own = tuple(shape[order.index(axis)] for axis in range(len(shape)))
        found = self._dividers[whole.side].divisions(by, whole.name, own)
        return tuple(each._replace(axis=order.index(each.axis)) for each in found)

    def plan(self, by: By) -> Plan:
        wholes = self.attention if by == "head" else self.wholes
        return [
            (whole, found) for whole in self._paced(wholes) if (found := self.divisions(by, whole))
        ]

    @cached_property
    def attention(self) -> list[Whole]:
        dividers = self._dividers
        return [
            w
            for w in self._paced(self.wholes)
            if dividers[w.side].has_heads(w.name, w.arrays[0].shape)
        ]

    def left_out(self, by: By) -> str:
        """A sentence about what ought to divide so, and does not."""
        if by != "head":
            return (
                "" if any(self.divisions(by, w) for w in self.wholes) else f"No {by}s were found."
            )
        if not self.attention:
            return "No weight of attention was found."
        if not (lost := [w.label for w in self.attention if not self.divisions(by, w)]):
            return ""
        return (
            f"The heads of {text.counted(len(lost), 'weight')} cannot be told apart, such as "
            f"{lost[0]}: their {'layout' if self.counts_heads else 'number'} is not known."
        )

    def measured(self, plan: Plan, job: Job) -> Iterator[Divided]:
        """In stored order. Raises `Error` if a tensor cannot be read."""
        job.total += sum(whole.arrays[0].size for whole, _ in plan)
        is_pair = any(whole.arrays[1:] for whole, _ in plan[:1])
        results = in_batches(plan, Measure(_fold, _batched, *as_one_line.in_batch(is_pair)), job)
        for (whole, found), result in zip(plan, results, strict=True):
            if isinstance(result, Error):
                raise result
            if _is_undivided(whole, found):
                yield Divided(whole, found[0], as_one_line.line_of(result))
                continue
            ((_, lines),) = result
            for each in found:
                yield Divided(whole, each, lines.grouped(each.starts, each.width))


def _is_undivided(whole: Whole, found: Sequence[Division]) -> bool:
    """As an expert is that has tensors of its own."""
    first = found[0]
    return len(found) == len(first.starts) == 1 and first.width == whole.arrays[0].shape[first.axis]


def _batched(planned: _Planned) -> Sequence[LazyArray]:
    return planned[0].arrays if _is_undivided(*planned) else ()


def _fold(planned: _Planned) -> Fold[Any]:
    whole, found = planned
    if _is_undivided(whole, found):
        return as_one_line.fold_of(whole.arrays)
    return ByLineFold(whole.arrays, found[0].axis)


def _is_weight(array: LazyArray) -> bool:
    return kind_of(array.dtype) is Kind.FLOAT


def _whole(pairing: "Pairing", match: "Match") -> Whole:
    """A piece of a fused or stacked tensor of A goes by what it is in B, as does an adapter's."""
    arrays, side = (
        (match.left, match.right),
        int(match.label != match.a or pairing.models[0].is_adapter),
    )
    weight = pairing.stocks[side].weights.get(name := (match.a, match.b)[side])
    name = weight.plain_name if weight else name
    turn = match.step("transpose") if side else None
    order = turn.get("axes", range(len(match.left.shape))[::-1]) if turn else ()
    fits = len(order) == len(match.left.shape)
    return Whole(match.a, match.label, name, arrays, side, order if fits else ())
