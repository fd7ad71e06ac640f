"""A tensor that could be read, with what it is for."""

import math
from typing import NamedTuple

from tensorloupe.anatomy.names.parts import Part
from tensorloupe.anatomy.names.vocabulary import Purpose
from tensorloupe.checks.measurement import Measured
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.summary import Summary
from tensorloupe.tensor.findings import Facts, Finding, FindingKind, Severity, stated
from tensorloupe.tensor.regions import Index, Shape


class Subject(NamedTuple):
    name: str
    shape: Shape
    summary: Summary
    stats: TensorStats
    purpose: Purpose
    part: Part
    measured: Measured
    rms: float

    @property
    def is_finite(self) -> bool:
        return self.stats.finite_count == self.stats.count

    @property
    def is_constant(self) -> bool:
        return self.is_finite and self.stats.min == self.stats.max

    @property
    def is_zero(self) -> bool:
        return self.stats.zero_count == self.stats.count

    def finding(
        self,
        kind: FindingKind,
        severity: Severity,
        predicate: str,
        index: Index | None = None,
        *,
        detail: str = ".",
    ) -> Finding:
        """A run's story tells only the `predicate`. `detail` goes on from its punctuation."""
        headline = f"{self.name} {predicate.removesuffix('.')}"
        facts = Facts((headline,), (detail,), starts_with_name=True)
        return stated(kind, severity, (self.name,), facts, index=index)


def subject_of(tensor: Measured) -> Subject | None:
    """None too for packed codes, which in a float type may even spell NaN."""
    name, entry, part, summary = tensor[:4]
    if summary is None or entry.packed:
        return None
    stats = summary.stats
    rms = (stats.l2_norm or 0.0) / math.sqrt(stats.finite_count or 1)
    return Subject(name, entry.array.shape, summary, stats, part.purpose, part, tensor, rms)
