"""A finished comparison of two traces."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from tensorloupe.comparison.verdict.reasons import Verdict
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.calls import Phase
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot

Cause: TypeAlias = Literal["inputs", "weights", "operation"]
How: TypeAlias = Literal["value", "order", "rule"]
Standing: TypeAlias = Literal["identical", "rounding", "apart", "changed", "harmless"]
"""`apart` is beyond what is expected, `changed` is after that, and `harmless` is undone later."""


@dataclass(frozen=True, eq=False)
class Link:
    """A value of A and its counterpart in B."""

    a: str
    b: str
    """Their tensors."""
    modules: tuple[str, str]
    """Those whose code made them."""
    number: int
    """Of the pass."""
    phase: Phase
    left: LazyArray
    right: LazyArray
    """Matrices of one shape: a row for each token, and a column for each channel."""
    tokens: tuple[int, ...]
    """The id of each row's token, if the rows are known to be tokens."""
    how: How
    layout: str
    """What was undone to compare them, in words. Empty if nothing was."""
    error: float
    """The median over the rows of ‖b − a‖ / ‖a‖. Infinite if only one side is finite."""
    worst: float
    """The largest of those."""
    expected: float
    """What the types and the error of its inputs explain."""
    limit: float
    """Up to this, a healthy run may exceed what is expected."""
    standing: Standing
    is_logits: bool = False


@dataclass(frozen=True, eq=False)
class Divergence:
    a: str
    b: str
    """The innermost modules that were given the same, and answered otherwise."""
    number: int
    phase: Phase
    cause: Cause
    error: float
    expected: float
    link: Link | None
    """The values that show it."""
    signs: tuple[str, ...] = ()
    """A sentence for each thing about the error that points to its cause."""
    reason: str = ""
    """A sentence on how the inputs or the weights differ."""
    weights_known: bool = True
    """Not if a trace lacks them. Then the cause `operation` may as well be the weights."""


@dataclass(frozen=True, eq=False)
class TraceComparison:
    a: Snapshot
    b: Snapshot
    links: tuple[Link, ...]
    """In A's order of execution."""
    only: tuple[tuple[str, ...], tuple[str, ...]]
    """For each side, the values that have no counterpart."""
    divergence: Divergence | None
    verdict: Verdict
    headline: str
    """One short sentence."""
    details: tuple[str, ...]
    """The sentences that follow it."""
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    """A sentence for each thing that was not compared."""

    @property
    def summary(self) -> str:
        return " ".join((self.headline, *self.details))

    @property
    def trouble(self) -> tuple[str, ...]:
        return self.a.damage + self.b.damage
