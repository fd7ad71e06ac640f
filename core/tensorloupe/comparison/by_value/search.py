"""The state of a search for counterparts: what is still free on each side, and what was found."""

from collections.abc import Iterable, Sequence

from tensorloupe.anatomy.transforms import Transform
from tensorloupe.anatomy.weight import Weight
from tensorloupe.comparison.by_value.likeness import Found
from tensorloupe.comparison.pairs.fingerprints import Item
from tensorloupe.comparison.pairs.pairing import How, Match, matched
from tensorloupe.comparison.pairs.stocks import Stock
from tensorloupe.engine.job import Job
from tensorloupe.system.errors import Error


class Search:
    """Side 0 is A, and side 1 is B."""

    def __init__(self, stocks: tuple[Stock, Stock], settled: Iterable[Match], job: Job) -> None:
        self.stocks = stocks
        self.job = job
        self.matches = list(settled)
        self.free: tuple[dict[str, Item], dict[str, Item]] = {}, {}
        self._cut: tuple[dict[str, set[tuple[Transform, ...]]], ...] = {}, {}
        """The pieces that have been taken from each fused tensor."""

    def release(self, side: int, names: Iterable[str]) -> None:
        weights = self.stocks[side].weights
        self.free[side].update((name, Item(weights[name], weights[name].array)) for name in names)

    def items(self, side: int) -> list[Item]:
        return list(self.free[side].values())

    def is_available(self, side: int, name: str, steps: Sequence[Transform] = ()) -> bool:
        """Whether a tensor, or the piece of it that the steps cut out, is still free."""
        cuts = _cuts(side, steps)
        taken = self._cut[side].get(name)
        return name in self.free[side] or bool(cuts and taken and cuts not in taken)

    def pieces_taken(self, side: int, name: str) -> int:
        return len(self._cut[side].get(name, ()))

    def take(self, a: Weight, b: Weight, how: How, steps: Sequence[Transform]) -> bool:
        """Pair them, if both are available and the steps make their shapes agree."""
        if not (self.is_available(0, a.name, steps) and self.is_available(1, b.name, steps)):
            return False
        try:
            match = matched(a, b, how, steps)
        except Error:
            return False
        if match.left.shape != match.right.shape:
            return False
        self.matches.append(match)
        for side, weight in enumerate((a, b)):
            for name in (weight.name, *weight.companions):
                self.free[side].pop(name, None)
            if cuts := _cuts(side, steps):
                self._cut[side].setdefault(weight.name, set()).add(cuts)
        return True

    def take_found(self, found: Found, how: How = "value") -> bool:
        a, b, fit = found
        return self.take(a.weight, b.weight, how, (*a.steps, *b.steps, *fit.steps))


def _cuts(side: int, steps: Sequence[Transform]) -> tuple[Transform, ...]:
    return tuple(s for s in steps if s.is_cut and s.side == "ab"[side])
