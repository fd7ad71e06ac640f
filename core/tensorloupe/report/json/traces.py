"""A comparison of two traces as strict JSON. Every field here is a promise to other programs."""

import math

from tensorloupe.comparison.traces.result import Divergence, Link, TraceComparison
from tensorloupe.report.json.listing import Document, document


def traces_document(comparison: TraceComparison) -> Document:
    fields = {
        "verdict": comparison.verdict,
        "summary": comparison.summary,
        "divergence": comparison.divergence and _divergence_document(comparison.divergence),
        "unchecked": list(comparison.unchecked),
        "pairs": list(map(_link_document, comparison.links)),
        "only_a": list(comparison.only[0]),
        "only_b": list(comparison.only[1]),
    }
    return document(fields, comparison.findings)


def _divergence_document(found: Divergence) -> Document:
    return {
        "a": found.a,
        "b": found.b,
        "pass": found.number,
        "phase": found.phase,
        "cause": found.cause,
        "error": _figure(found.error),
        "expected": _figure(found.expected),
    }


def _link_document(link: Link) -> Document:
    return {
        "a": link.a,
        "b": link.b,
        "module_a": link.modules[0],
        "module_b": link.modules[1],
        "pass": link.number,
        "phase": link.phase,
        "paired_by": link.how,
        "layout": link.layout or None,
        "status": link.standing,
        "error": _figure(link.error),
        "worst": _figure(link.worst),
        "expected": _figure(link.expected),
        "limit": _figure(link.limit),
    }


def _figure(value: float) -> float | None:
    return value if math.isfinite(value) else None
