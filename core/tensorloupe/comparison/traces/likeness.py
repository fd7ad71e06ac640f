"""Which values of two passes are alike, judged by a small sample of each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorloupe.comparison.traces.errors import is_masked
from tensorloupe.comparison.traces.flow import Flow, Value
from tensorloupe.comparison.traces.forms import Form, channel_choices, forms_of
from tensorloupe.comparison.traces.prompts import Prompts
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import mapped
from tensorloupe.tensor.dtypes import Array, as_reals
from tensorloupe.tensor.regions import Shape

_ROWS, _VALUES = 4, 256
_FEWEST = 8
_ALIKE = 0.5
"""Unrelated values lie 1 to 1.4 apart."""
_CLOSE = 0.05
"""A value with so near a counterpart is not tried in other layouts."""
_RIVAL = 1.5
_AT_ONCE = 512


class Edge(NamedTuple):
    a: Value
    b: Value
    left: Form
    right: Form
    distance: float


class _Samples(NamedTuple):
    """Of all the forms of one side that have one shape."""

    owners: list[tuple[Value, Form]]
    vectors: Array


def alike(a: Flow, b: Flow, prompts: Prompts, job: Job) -> list[Edge]:
    """Values that are each other's nearest. Copies and views of one value all get an edge."""
    forms = [
        {v: forms_of(v.array, prompts.rows and prompts.rows[side]) for v in flow.values.values()}
        for side, flow in enumerate((a, b))
    ]
    for side, flow in enumerate((a, b)):  # Some runtimes give the last token's logits alone.
        for value in {*flow.results, *list(flow.values.values())[-2:]}:
            first = forms[side][value][0]
            theirs = (v.array.size for v in (b, a)[side].results)
            if first.shape[0] > 1 and first.shape[1] in theirs:
                forms[side][value].append(first.last_row())
    samples = [_sampled(each, job) for each in forms]
    edges = [
        Edge(x, y, left, right, distance)
        for shape, own in samples[0].items()
        if shape in samples[1]
        for at, (y, right), distance in _near(own.vectors, samples[1][shape])
        for x, left in [own.owners[at]]
    ]
    best = _best(edges)
    for side in (0, 1):
        free = _unmatched(samples[1 - side], best)
        rest = [(v, f) for v in forms[side] if best.get(v, 1.0) > _CLOSE for f in forms[side][v]]
        rest = [(value, form) for value, form in rest if _shapes_in(form, free)]
        for (value, whole), rows in zip(
            rest, mapped(_rows, [f for _, f in rest], job), strict=True
        ):
            for form, other, its, distance in _in_part(whole, rows, free):
                pair = (other, value, its, form) if side else (value, other, form, its)
                edges.append(Edge(*pair, distance))
    best = _best(edges)

    def holds(value: Value, form: Form, distance: float) -> bool:
        is_part = form.channels is not None and form.size < value.array.size
        return is_part or distance <= _RIVAL * best[value] + 1e-7

    return [e for e in edges if holds(e.a, e.left, e.distance) and holds(e.b, e.right, e.distance)]


def distance_of(left: Form, right: Form) -> float:
    """Of two forms of one shape, whatever their scales."""
    x, y = (_sample(form) for form in (left, right))
    norms = np.linalg.norm(x) * np.linalg.norm(y)
    return float(1 - abs(x @ y) / norms) if norms else 1.0


def _best(edges: Iterable[Edge]) -> dict[Value, float]:
    best: dict[Value, float] = {}
    for edge in edges:
        for value in (edge.a, edge.b):
            best[value] = min(best.get(value, 1.0), edge.distance)
    return best


def _unmatched(samples: dict[Shape, _Samples], best: dict[Value, float]) -> dict[Shape, _Samples]:
    found = {}
    for shape, (owners, vectors) in samples.items():
        if free := [n for n, (value, _) in enumerate(owners) if best.get(value, 1.0) > _CLOSE]:
            found[shape] = _Samples([owners[n] for n in free], vectors[free])
    return found


def _sampled(forms: dict[Value, list[Form]], job: Job) -> dict[Shape, _Samples]:
    groups: dict[Shape, list[tuple[Value, Form, Array]]] = defaultdict(list)
    owners = [(value, form) for value in forms for form in forms[value] if form.size >= _FEWEST]
    vectors = mapped(_sample, [form for _, form in owners], job)
    for (value, form), vector in zip(owners, vectors, strict=True):
        if vector.min() < vector.max():
            groups[form.shape].append((value, form, vector))
    return {
        shape: _Samples([each[:2] for each in group], np.stack([each[2] for each in group]))
        for shape, group in groups.items()
    }


def _shapes_in(form: Form, shapes: Iterable[Shape]) -> list[Shape]:
    count, width = form.shape
    return [s for s in shapes if s[0] == count and s[1] >= _FEWEST and channel_choices(width, s[1])]


def _in_part(
    form: Form, rows: Array, others: dict[Shape, _Samples]
) -> Iterator[tuple[Form, Value, Form, float]]:
    count, width = form.shape
    for shape in _shapes_in(form, others):
        picks = _picks(count, width, shape[1])
        vectors = _clean(rows[:, picks]).transpose(1, 0, 2).reshape(len(picks), -1)
        for at, (value, its), distance in _near(vectors, others[shape]):
            yield form.cut(channel_choices(width, shape[1])[at]), value, its, distance


def _near(vectors: Array, others: _Samples) -> Iterator[tuple[int, tuple[Value, Form], float]]:
    theirs = np.vecdot(others.vectors, others.vectors)
    bound = _ALIKE if vectors.shape[1] >= 32 else _CLOSE  # Few values are alike by chance.
    for start in range(0, len(vectors), _AT_ONCE):
        some = vectors[start : start + _AT_ONCE]
        own = np.vecdot(some, some)[:, None]
        squares = (own + theirs - 2 * some @ others.vectors.T) / np.maximum(own, theirs)
        distances = np.sqrt(squares.clip(0))
        nearest = np.minimum(_RIVAL * distances.min(1, keepdims=True) + 1e-7, bound)
        for i, j in np.argwhere(distances <= nearest).tolist():
            yield start + i, others.owners[j], float(distances[i, j])


def _sample(form: Form) -> Array:
    return _clean(_rows(form)[:, _columns(*form.shape)]).reshape(-1)


def _rows(form: Form) -> Array:
    return form.rows(_spread(form.shape[0]))


def _clean(values: Array) -> Array:
    values = as_reals(values)
    return np.where((abs(values) < 1e100) & ~is_masked(values), values, 0.0)


@lru_cache(maxsize=256)
def _spread(count: int) -> Array:
    """Not the first token, whose huge values are the same in every layer."""
    return np.unique(np.linspace(count - 1, min(1, count - 1), _ROWS).astype(int))


@lru_cache(maxsize=256)
def _columns(count: int, width: int) -> Array:
    wanted = min(width, _VALUES // _spread(count).size)
    return np.random.default_rng(0).choice(width, wanted, replace=False)


@lru_cache(maxsize=256)
def _picks(count: int, width: int, wanted: int) -> Array:
    return np.stack([c.picks[_columns(count, wanted)] for c in channel_choices(width, wanted)])
