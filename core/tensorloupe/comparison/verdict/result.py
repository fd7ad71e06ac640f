"""A finished comparison: its pairs, findings and verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tensorloupe.comparison.behaviour.rules import Behaviour
from tensorloupe.comparison.pairs.moved_rows import MovedRows, moved_rows
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Match, Pairing
from tensorloupe.comparison.verdict.caveats import caveats
from tensorloupe.comparison.verdict.reasons import Verdict
from tensorloupe.tensor.findings import Finding, blamed_by


@dataclass(frozen=True, eq=False)
class Comparison:
    pairing: Pairing
    pairs: tuple[Pair, ...]
    """Critical, incomparable and changed ones first, each by falling relative change."""
    in_order: tuple[Pair, ...]
    """The same as they were paired, and so as they lie in memory: the faster to go through."""
    findings: tuple[Finding, ...]
    verdict: Verdict
    reasons: tuple[str, ...]
    """Why the verdict is `undecided`, if it is."""
    behaviour: Behaviour
    weighted: Mapping[Match, float] = field(default_factory=dict)
    """The relative errors by an importance matrix, if one was given."""

    @property
    def weighted_in_all(self) -> float | None:
        """Their root mean square, with each matrix counted by its size."""
        size = sum(match.left.size for match in self.weighted)
        squares = sum(match.left.size * error**2 for match, error in self.weighted.items())
        return math.sqrt(squares / size) if size else None

    @cached_property
    def unchecked(self) -> tuple[str, ...]:
        """A sentence for each thing besides the weights that may matter, and was not compared."""
        return (*self.behaviour.unchecked, *caveats(self.pairing, self.pairs))

    @property
    def trouble(self) -> tuple[str, ...]:
        """A sentence for each reason why the comparison is not of everything."""
        damage = self.pairing.a.damage + self.pairing.b.damage
        return tuple(dict.fromkeys(damage or (p.reason for p in self.pairs if p.unreadable)))

    @cached_property
    def moved_rows(self) -> MovedRows | None:
        blamed = blamed_by(self.findings)  # How far a row went by mistake says nothing.
        return moved_rows(self.pairing, (p for p in self.in_order if p.match.a not in blamed))
