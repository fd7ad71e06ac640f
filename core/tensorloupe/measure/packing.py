"""Summaries and differences as the plain data that the cache of results holds."""

from dataclasses import fields
from operator import attrgetter
from typing import Any

from tensorloupe.engine.cache.origins import Origin
from tensorloupe.engine.cache.recall import Kind, recalled_one
from tensorloupe.engine.job import Job
from tensorloupe.measure.difference.casts import Cast
from tensorloupe.measure.difference.figures import Difference, Tally
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.summary import Summary, summarize
from tensorloupe.tensor.arrays.lazy import LazyArray

_figures = attrgetter(*(field.name for field in fields(TensorStats)))
_CASTS = Difference._fields.index("casts")
_USUAL = Difference()[_CASTS:]
_TALLIES = [at for at, usual in enumerate(Difference()) if isinstance(usual, Tally)]


def pack_summary(summary: Summary) -> object:
    return _figures(summary.stats), summary[1:]


def unpack_summary(data: Any) -> Summary:
    return Summary(TensorStats(*data[0]), *data[1])


def pack_difference(difference: Difference) -> object:
    """Most have nothing to tell from `casts` on, and that is left out."""
    if difference[_CASTS:] == _USUAL:
        return difference[:_CASTS]
    return (*difference[:_CASTS], sorted(difference.casts), *difference[_CASTS + 1 :])


def unpack_difference(data: Any) -> Difference:
    if len(data) == _CASTS:
        return Difference(data[0], data[1], Tally._make(data[2]), *data[3:])
    figures = list(data)
    figures[_CASTS] = frozenset(map(Cast._make, data[_CASTS]))
    for at in _TALLIES:
        figures[at] = Tally._make(data[at])
    return Difference._make(figures)


_SUMMARY = Kind("summary", pack_summary, unpack_summary)


def recalled_summary(array: LazyArray, origin: Origin | None, job: Job) -> Summary:
    return recalled_one(_SUMMARY, origin, lambda: summarize(array, job), job, array.size)
