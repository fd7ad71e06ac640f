"""The rows of a comparison: one for each pair, and for each tensor that only one side has."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorloupe.anatomy.names.vocabulary import Bookkeeping
from tensorloupe.comparison.pairs.pairing import Match, Pairing
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.names import split_name
from tensorloupe.tensor.snapshot import Entry


class PairRow(NamedTuple):
    a: str | None
    b: str | None
    match: Match | None = None
    alone: Entry | None = None
    """The tensor, if there is no match."""
    excuse: str = ""
    """Why it does not count that it has none."""
    is_tied: bool = False

    @classmethod
    def of(cls, match: Match) -> "PairRow":
        return cls(match.a, match.b, match)

    @property
    def name(self) -> str:
        """In its source: A's, where there are two."""
        return self.a or self.b or ""

    @property
    def arrays(self) -> tuple[LazyArray, ...]:
        """Of each side that has it, A's first."""
        if self.match:
            return self.match.left, self.match.right
        assert self.alone
        return (self.alone.array,)

    @property
    def side(self) -> str:
        """The first that has it."""
        return "B" if self.a is None else "A"

    @property
    def lone_status(self) -> str:
        """Its status if it stays without a match."""
        return "bookkeeping" if self.excuse else f"only in {self.side}"

    @property
    def shapes(self) -> str:
        return " → ".join(dict.fromkeys(text.shape(array.shape) for array in self.arrays))

    @property
    def types(self) -> str:
        return " → ".join(dict.fromkeys(array.type_name for array in self.arrays))

    @property
    def transforms(self) -> str:
        steps = self.match.transforms if self.match else ()
        return ", ".join(dict.fromkeys(step.kind for step in steps))

    @property
    def is_renamed(self) -> bool:
        return self.match is not None and self.a != self.b

    @property
    def excused_as(self) -> str:
        """A base model's own weights, and tied ones, are not what one calls bookkeeping."""
        if self.excuse == Bookkeeping.NOT_ADAPTED:
            return self.excuse
        return "tied" if self.is_tied else "bookkeeping"


def rows_of(pairing: Pairing) -> list[PairRow]:
    """The matches, in their order, then the weights that have none."""
    weights = {"A": pairing.stock_a.weights, "B": pairing.stock_b.weights}
    lone = (row for row in lone_rows(pairing) if row.name in weights[row.side])
    return [*map(PairRow.of, pairing.matches), *lone]


def lone_rows(pairing: Pairing) -> Iterator[PairRow]:
    """Every stored tensor without a match, A's first. A quantized weight may have several."""
    (excused_a, excused_b), (tied_a, tied_b) = pairing.excused, pairing.tied
    for name in pairing.only_a:
        yield PairRow(
            name, None, None, pairing.a.entries[name], excused_a.get(name, ""), name in tied_a
        )
    for name in pairing.only_b:
        yield PairRow(
            None, name, None, pairing.b.entries[name], excused_b.get(name, ""), name in tied_b
        )


def labels_of(rows: Sequence[PairRow]) -> list[str]:
    """A's names, unless A is an adapter. B's own are marked where A has the same name for another
    tensor."""

    def label_of(match: Match) -> str:
        step = match.step("lora", "adapter")
        return match.b if step and step.side == "a" and match.label == match.a else match.label

    of_a = [label_of(row.match) if row.match else row.a for row in rows]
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
