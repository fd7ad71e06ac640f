"""The tensors that could be read, each with what it is for."""

import math
from collections.abc import Iterable
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.parts import Part
from tensorloupe.anatomy.names.vocabulary import Purpose
from tensorloupe.checks.measurement import Measured
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.summary import Summary
from tensorloupe.measure.statistics.table import columns_of
from tensorloupe.tensor.dtypes import Array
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
    name, entry, part = tensor[:3]
    if entry.packed or (summary := tensor.summary) is None:
        return None
    stats = summary.stats
    rms = (stats.l2_norm or 0.0) / math.sqrt(stats.finite_count or 1)
    return Subject(name, entry.array.shape, summary, stats, part.purpose, part, tensor, rms)


class Subjects:
    """In columns. A rule picks out those that may concern it, and only these become objects."""

    def __init__(self, measured: Iterable[Measured]) -> None:
        self.given = tuple(measured)
        self.measured = [t for t in self.given if t.figures is not None and not t.entry.packed]
        self.figures = columns_of(filter(None, map(attrgetter("figures"), self.measured)))
        self.is_finite: Array = self.figures["finite_count"] == self.figures["count"]
        self.rms: Array = self.figures["l2_norm"] / np.sqrt(self.figures["finite_count"].clip(1))
        self._made: dict[int, Subject | None] = {}

    @cached_property
    def purposes(self) -> Array:
        """The value of each one's."""
        return np.fromiter(map(attrgetter("part.purpose._value_"), self.measured), int)

    def are(self, *purposes: Purpose) -> Array:
        is_wanted = np.zeros(len(Purpose) + 1, bool)
        is_wanted[[each.value for each in purposes]] = True
        return is_wanted.take(self.purposes)

    def have(self, fact: str) -> Array:
        """Whether that field of `Measured` is not empty."""
        return np.fromiter(map(bool, map(attrgetter(fact), self.measured)), bool)

    def at(self, places: Array) -> list[Subject]:
        for place in places.tolist():
            if place not in self._made:
                self._made[place] = subject_of(self.measured[place])
        return list(filter(None, map(self._made.get, places.tolist())))

    def where(self, mask: Array) -> list[Subject]:
        return self.at(np.flatnonzero(mask))
