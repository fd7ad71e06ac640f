"""A run's figures over its steps, wherever they were measured."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorloupe.anatomy.names.regimes import Regime
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding

FIGURES = {
    "l2_norm": "L2 norm",
    "rel_change": "Change since the step before",
    "mean": "Mean",
    "std": "Standard deviation",
    "min": "Minimum",
    "max": "Maximum",
    "max_abs": "Largest magnitude",
    "count": "Values",
    "changed_count": "Changed values",
    "zero_count": "Zeros",
    "nan_count": "NaN values",
    "inf_count": "Inf values",
}
"""Each figure with its title. `rel_change` is ‖now − before‖ / ‖before‖."""


@dataclass(frozen=True, slots=True)
class Step:
    number: int
    label: str
    """What the user knows it by, such as `checkpoint-500`."""
    source: str | None = None
    """What opens its values, if they were kept and are still there."""
    problem: str = ""
    """Why some or all of its figures are missing, or why it can no longer be opened."""
    pending: bool = False
    """It has yet to be measured."""


@dataclass(frozen=True, eq=False)
class History:
    name: str
    steps: tuple[Step, ...] = ()
    """In rising order of number."""
    names: tuple[str, ...] = ()
    figures: Mapping[str, Array] = field(default_factory=dict)
    """For each of `FIGURES`, float64 [name, step]. NaN stands for an undefined figure, and
    `count` is NaN exactly where the tensor was not measured."""
    findings: tuple[Finding, ...] = ()
    """In the order of their steps. `Finding.step` is a step's number."""
    story: str = ""
    """One sentence that tells what happened, in order."""
    regimes: tuple[Regime, ...] = ()
    """One for each name."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """What some names do not say, such as whose state an optimizer's tensor is."""
    packed: frozenset[str] = frozenset()
    """The tensors that hold codes, which in a float type may even spell NaN."""
    unnamed: frozenset[str] = frozenset()
    """Those whose names do not tell a weight from a buffer."""
    ruined: frozenset[int] = frozenset()
    """The numbers of the steps at which most weights hold NaN or Inf."""
    estimated: tuple[bool, ...] = ()
    """For each name, whether its figures rest on samples. Empty if none does."""
    stepwise: bool = False
    """It was measured inside the training. Steps have no source, a long run keeps only some of
    them, and `rel_change` is that of one step of the optimizer."""

    def column_of(self, number: int) -> int:
        """Of that step, or of the next one if it has gone."""
        at = bisect_left(self.steps, number, key=lambda step: step.number)
        return min(at, len(self.steps) - 1)
