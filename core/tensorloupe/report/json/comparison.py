"""A comparison as strict JSON. Every field here is a promise to other programs."""

from tensorloupe.anatomy.transforms import Transform
from tensorloupe.comparison.behaviour.changes import Change
from tensorloupe.comparison.pairs.moved_rows import MovedRows
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.comparison.verdict.summary import sentence
from tensorloupe.report.json.listing import Document, Gather, document, figure
from tensorloupe.tensor.regions import Shape, unravel


def comparison_document(comparison: Comparison, gather: Gather = list) -> Document:
    fields = {
        "verdict": comparison.verdict,
        "summary": sentence(comparison),
        "behaviour": [_change_document(change) for change in comparison.behaviour.changes],
        "unchecked": list(comparison.unchecked),
        "weighted_rel_l2": comparison.weighted_in_all,
        "pairs": gather(
            _pair_document(p, comparison.weighted.get(p.match)) for p in comparison.pairs
        ),
        "moved_rows": comparison.moved_rows and _moved_rows_document(comparison.moved_rows),
        "only_a": list(comparison.pairing.only_a),
        "only_b": list(comparison.pairing.only_b),
        "bookkeeping_a": dict(comparison.pairing.excused[0]),
        "bookkeeping_b": dict(comparison.pairing.excused[1]),
    }
    return document(fields, comparison.findings)


def _change_document(change: Change) -> Document:
    return {field: value or None for field, value in change._asdict().items()}


def _pair_document(pair: Pair, weighted: float | None) -> Document:
    match, d = pair.match, pair.difference
    shape = match.left.shape
    return {
        "a": match.a,
        "b": match.b,
        "paired_by": match.how,
        "transforms": [*map(_transform_document, match.transforms)] if match.transforms else [],
        "status": pair.status,
        "max_abs": d and figure(d.max_abs),
        "rel_l2": d and d.rel_l2,
        "weighted_rel_l2": weighted,
        "beyond_rounding": figure(pair.beyond_rounding),
        "could_hide": d and figure(pair.could_hide),
        "reason": pair.reason or None,
        "cosine": d and d.cosine,
        "changed_count": d and d.changed.total,
        "first_changed_index": d and _index(d.changed.first_at, shape),
        "max_abs_index": _index(d.max_at, shape) if d and d.max_abs else None,
    }


def _moved_rows_document(moved: MovedRows) -> Document:
    rows = [{"row": r, "token": token, "l2_distance": figure(d)} for r, token, d in moved.leaders]
    return {"tensor": moved.match.a, "rows": rows}


def _transform_document(step: Transform) -> Document:
    options = {k: list(v) if isinstance(v, tuple) else v for k, v in step.options}
    return {"kind": step.kind, **options}


def _index(position: int | None, shape: Shape) -> list[int] | None:
    if position is None:
        return None
    return list(divmod(position, shape[1]) if len(shape) == 2 else unravel(position, shape))
