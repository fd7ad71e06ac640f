"""What a sample of a tensor shows, before or beside its exact figures."""

from typing import NamedTuple

import numpy as np

from tensorloupe.measure.samples import sample
from tensorloupe.measure.statistics.histogram import robust_range
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.summary import summarize_carefully
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Value, as_reals, is_numeric, to_python

_SAMPLE = 16_384
_SPARK_BINS = 19


class Glance(NamedTuple):
    stats: TensorStats | None = None
    """None if the tensor cannot be read."""
    preview: tuple[Value, ...] = ()
    spark: tuple[float, ...] = ()


def glance_at(array: LazyArray) -> Glance:
    """Called on the worker."""
    try:
        preview, values = sample(array, _SAMPLE)
    except SourceChanged:
        raise
    except Error:
        return Glance()  # The scan says why.
    stats = summarize_carefully(values).stats
    spark: tuple[float, ...] = ()
    if is_numeric(array.dtype) and stats.finite_count > 1:
        low, high = robust_range(values, logarithmic=False, tail=0.02)
        with np.errstate(all="ignore"):
            places = (as_reals(values) - low) / (high - low) if high > low else np.full(1, 0.5)
        counts, _ = np.histogram(places[np.isfinite(places)], _SPARK_BINS, (0, 1))
        spark = tuple((counts / max(counts.max(), 1)).tolist())
    return Glance(stats, tuple(to_python(preview)), spark)
