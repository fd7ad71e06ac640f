"""Results as strict JSON. Every field here is a promise to other programs."""

import math
from typing import TYPE_CHECKING

from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.scan import Scan
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.comparison.verdict.summary import sentence
from tensorloupe.report.json.listing import Document, describe, document
from tensorloupe.tensor.dtypes import Number, is_numeric
from tensorloupe.tensor.regions import Shape, unravel

if TYPE_CHECKING:  # `stats` and `check` do not wait for these.
    from tensorloupe.anatomy.transforms import Transform
    from tensorloupe.comparison.behaviour.changes import Change
    from tensorloupe.comparison.pairs.moved_rows import MovedRows
    from tensorloupe.comparison.pairs.pair import Pair
    from tensorloupe.comparison.verdict.result import Comparison

_COUNTS = ("nan_count", "inf_count", "zero_count")
_FIGURES = ("min", "max", "mean", "std", "l2_norm")


def scan_document(scan: Scan) -> Document:
    return document({"tensors": list(map(tensor_document, scan.tensors))}) | check_document(scan)


def check_document(scan: Scan) -> Document:
    unjudged = [each._asdict() | {"tensors": list(each.tensors)} for each in scan.unjudged]
    return document({"unjudged": unjudged}, scan.findings)


def tensor_document(tensor: Measured) -> Document:
    array = tensor.entry.array
    stats = tensor.summary.stats if tensor.summary and is_numeric(array.dtype) else None
    figures = {name: _figure(getattr(stats, name, None)) for name in (*_COUNTS, *_FIGURES)}
    return {**describe(tensor.name, tensor.entry), "count": array.size, **figures}


def comparison_document(comparison: "Comparison") -> Document:
    fields = {
        "verdict": comparison.verdict,
        "summary": sentence(comparison),
        "behaviour": [_change_document(change) for change in comparison.behaviour.changes],
        "unchecked": list(comparison.unchecked),
        "weighted_rel_l2": comparison.weighted_in_all,
        "pairs": [_pair_document(p, comparison.weighted.get(p.match)) for p in comparison.pairs],
        "moved_rows": comparison.moved_rows and _moved_rows_document(comparison.moved_rows),
        "only_a": list(comparison.pairing.only_a),
        "only_b": list(comparison.pairing.only_b),
        "bookkeeping_a": dict(comparison.pairing.excused[0]),
        "bookkeeping_b": dict(comparison.pairing.excused[1]),
    }
    return document(fields, comparison.findings)


def _change_document(change: "Change") -> Document:
    return {field: value or None for field, value in change._asdict().items()}


def _pair_document(pair: "Pair", weighted: float | None) -> Document:
    difference, shape = pair.difference, pair.match.left.shape
    return {
        "a": pair.match.a,
        "b": pair.match.b,
        "paired_by": pair.match.how,
        "transforms": [_transform_document(step) for step in pair.match.transforms],
        "status": pair.status,
        "max_abs": difference and _figure(difference.max_abs),
        "rel_l2": difference and difference.rel_l2,
        "weighted_rel_l2": weighted,
        "beyond_rounding": _figure(pair.beyond_rounding),
        "could_hide": difference and _figure(pair.could_hide),
        "reason": pair.reason or None,
        "cosine": difference and difference.cosine,
        "changed_count": difference and difference.changed.total,
        "first_changed_index": difference and _index(difference.changed.first_at, shape),
        "max_abs_index": _index(difference.max_at, shape)
        if difference and difference.max_abs
        else None,
    }


def _moved_rows_document(moved: "MovedRows") -> Document:
    rows = [{"row": r, "token": token, "l2_distance": _figure(d)} for r, token, d in moved.leaders]
    return {"tensor": moved.match.a, "rows": rows}


def _transform_document(step: "Transform") -> Document:
    options = {k: list(v) if isinstance(v, tuple) else v for k, v in step.options}
    return {"kind": step.kind, **options}


def _figure(value: Number | None) -> Number | None:
    """None also for a figure that is beyond the range of a float64."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _index(position: int | None, shape: Shape) -> list[int] | None:
    return None if position is None else list(unravel(position, shape))
