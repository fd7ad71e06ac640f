"""The rows of a comparison: one for each pair, and for each tensor that only one side has."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorloupe.comparison.pairs.measured import is_measurable
from tensorloupe.comparison.pairs.pairing import Match, Pairing
from tensorloupe.measure.difference.subtraction import subtracted
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.names import split_name
from tensorloupe.tensor.snapshot import Entry
from tensorloupe_app.gui.sheets.cells import Cell
from tensorloupe_app.gui.sheets.facts import Fact, storage_facts
from tensorloupe_app.gui.sheets.sheet import Side


class PairRow(NamedTuple):
    a: str | None
    b: str | None
    match: Match | None = None
    alone: Entry | None = None
    """The tensor, if there is no match."""
    excuse: str = ""
    """Why it does not count that it has none."""

    @property
    def array(self) -> LazyArray:
        """A's, where there are two."""
        return self.match.left if self.match else self.stored_sides[0].array

    @property
    def stored_sides(self) -> tuple[Side, ...]:
        if match := self.match:
            return (
                Side("A", match.left, labels=match.labels),
                Side("B", match.right, labels=match.labels, stands_apart=bool(match.obstacle)),
            )
        assert self.alone
        return (Side("B" if self.a is None else "A", self.alone.array, labels=self.alone.labels),)

    @property
    def sides(self) -> tuple[Side, ...]:
        """With B − A, if there is such a thing."""
        match = self.match
        if match and is_measurable(match) and is_numeric(match.left.dtype):
            difference = subtracted(match.left, match.right)
            return *self.stored_sides, Side("B − A", difference, True, match.labels)
        return self.stored_sides

    @property
    def shapes(self) -> str:
        return " → ".join(dict.fromkeys(text.shape(s.array.shape) for s in self.stored_sides))

    @property
    def types(self) -> str:
        return " → ".join(dict.fromkeys(s.array.backing.type_name for s in self.stored_sides))

    @property
    def transforms(self) -> str:
        return ", ".join(step.kind for step in self.match.transforms) if self.match else ""

    @property
    def is_renamed(self) -> bool:
        return self.match is not None and self.a != self.b

    @property
    def excused_as(self) -> str:
        """A base model's own weights, and tied ones, are not what one calls bookkeeping."""
        words = (word for word in ("not adapted", "tied") if self.excuse.startswith(word))
        return next(words, "bookkeeping")

    def pairing_facts(self) -> Iterator[Fact]:
        if self.excuse:
            yield Fact("it is", Cell(self.excuse))
        if (match := self.match) and (match.how != "name" or match.transforms):
            yield Fact("paired by", Cell(match.how))
            yield from (Fact("transform", Cell(step.kind, str(step))) for step in match.transforms)

    def storage_facts(self, pairing: Pairing) -> Iterator[Fact]:
        for title, name, snapshot in (("A", self.a, pairing.a), ("B", self.b, pairing.b)):
            if name is not None:
                heading, *rest = storage_facts(snapshot.entries[name], (), title)
                yield from (heading, *[Fact("name", Cell(name))] * self.is_renamed, *rest)


def rows_of(pairing: Pairing) -> list[PairRow]:
    """The matches come first, in their order."""
    excused_a, excused_b = pairing.excused
    return [
        *(PairRow(match.a, match.b, match) for match in pairing.matches),
        *(
            PairRow(name, None, None, pairing.a.entries[name], excused_a.get(name, ""))
            for name in pairing.only_a
            if name in pairing.stock_a.weights
        ),
        *(
            PairRow(None, name, None, pairing.b.entries[name], excused_b.get(name, ""))
            for name in pairing.only_b
            if name in pairing.stock_b.weights
        ),
    ]


def labels_of(rows: Sequence[PairRow]) -> list[str]:
    """A's names. B's own are marked where A has the same name for another tensor."""
    of_a = [row.match.label if row.match else row.a for row in rows]
    taken = set(of_a)
    return [
        label if label is not None else f"{row.b} (B)" if row.b in taken else row.b or ""
        for label, row in zip(of_a, rows, strict=True)
    ]


def set_aside(rows: Sequence[PairRow], labels: Sequence[str]) -> set[int]:
    """Bookkeeping that is in no layer of the model, such as a graph's constants."""
    roots = [split_name(label, 1)[0] for label in labels]
    is_clutter = [bool(row.excuse) and row.excused_as == "bookkeeping" for row in rows]
    of_model = {root for root, clutter in zip(roots, is_clutter, strict=True) if not clutter}
    return {at for at, root in enumerate(roots) if root not in of_model} if of_model else set()
