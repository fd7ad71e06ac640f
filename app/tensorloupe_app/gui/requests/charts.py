"""The requests behind the charts: histograms, and B against A."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorloupe.engine.job import Job
from tensorloupe.measure.samples import sample, spread_runs
from tensorloupe.measure.statistics import histogram
from tensorloupe.measure.statistics.histogram import Histogram
from tensorloupe.measure.statistics.summary import summarize
from tensorloupe.tensor.arrays.ahead import expecting
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import Array, as_reals, is_integral
from tensorloupe_app.gui.requests.base import Request

_POINTS = 6000


class Distribution(NamedTuple):
    histograms: tuple[Histogram, ...]
    """Over the same bins. Those of a sample are scaled up to the whole."""
    exact: bool


@dataclass(frozen=True, eq=False)
class Distribute(Request):
    """Answers with a sampled `Distribution`, then with the exact one."""

    activity = "counting"
    arrays: tuple[LazyArray, ...]
    logarithmic: bool
    span: tuple[float, float] | None = None
    """None for where the bulk of the values lie."""
    whole_range: bool = False

    def run(self, job: Job) -> Iterator[Distribution]:
        job.total = sum(array.size for array in self.arrays) * (1 + self.whole_range)
        samples = [sample(array).values for array in self.arrays]
        integral = all(is_integral(array.dtype) for array in self.arrays)
        bins = histogram.bins_over(
            *self._span(samples, job), logarithmic=self.logarithmic, integral=integral
        )
        shares = [
            array.size / max(s.size, 1) for array, s in zip(self.arrays, samples, strict=True)
        ]
        rough = [histogram.histogram_of_sample(values, bins) for values in samples]
        if max(shares) <= 1:
            yield Distribution(tuple(rough), exact=True)
            return
        scaled = (
            h._replace(counts=h.counts * share) for h, share in zip(rough, shares, strict=True)
        )
        yield Distribution(tuple(scaled), exact=False)
        yield Distribution(
            tuple(histogram.histogram(a, bins, job) for a in self.arrays), exact=True
        )

    def _span(self, samples: list[Array], job: Job) -> tuple[float, float]:
        if self.span:
            return self.span
        ends = [
            end for s in samples for end in histogram.robust_range(s, logarithmic=self.logarithmic)
        ]
        if self.whole_range:
            stats = [summarize(array, job).stats for array in self.arrays]
            extremes = np.array(
                [end for s in stats for end in (s.min, s.max) if end is not None], float
            )
            if self.logarithmic:
                extremes = np.log10(np.abs(extremes[extremes != 0]))
            ends += extremes.tolist()
        return min(ends), max(ends)


class Points(NamedTuple):
    a: Array
    b: Array
    exact: bool


@dataclass(frozen=True, eq=False)
class Scatter(Request):
    """Answers with the `Points` of a sample of the positions that are finite on both sides."""

    activity = "sampling"
    a: LazyArray
    b: LazyArray

    def run(self, job: Job) -> Iterator[Points]:
        runs = spread_runs(0, self.a.size, _POINTS)
        flats = [reshape(array, (array.size,)) for array in (self.a, self.b)]
        with expecting((flat, (run,)) for flat in flats for run in runs):
            a, b = (as_reals(np.concatenate([f.values((run,)) for run in runs])) for f in flats)
        finite = np.isfinite(a) & np.isfinite(b)
        yield Points(a[finite], b[finite], exact=a.size == self.a.size)
