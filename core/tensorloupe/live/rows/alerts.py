"""An alert as plain values, for the wire and for recordings."""

from typing import Any, cast

import numpy as np

from tensorloupe.live.rows.migration import facts_in
from tensorloupe.tensor.findings import (
    SEVERITIES,
    Facts,
    Finding,
    FindingKind,
    Phrase,
    facts_of,
    stated,
)


def alert_fields(alert: Finding) -> list[Any]:
    """Viewers of earlier releases take exactly these six, so the facts travel beside them."""
    index = None if alert.index is None else list(map(int, alert.index))
    step = None if alert.step is None else int(alert.step)
    return [alert.kind, alert.severity, list(alert.tensors), alert.message, step, index]


def fact_fields(alert: Finding) -> dict[str, Any]:
    def plain(phrase: Phrase) -> list[str | int]:
        return [part if isinstance(part, str) else int(part) for part in phrase]

    facts = facts_of(alert)
    return {
        "headline": plain(facts.headline),
        "detail": plain(facts.detail),
        "starts_with_name": facts.starts_with_name,
        "evidence": facts.evidence,
    }


def as_alert(fields: Any, facts: Any) -> Finding:
    """From `alert_fields`, and from `fact_fields` or None if its writer knew of no facts.

    Raises `LookupError`, `TypeError`, `ValueError` or `OverflowError`.
    """
    kind, severity, tensors, message, step, index = fields
    return stated(
        cast(FindingKind, str(kind)),  # A later release may have recorded others.
        SEVERITIES[SEVERITIES.index(severity)],
        tuple(map(str, tensors)),
        facts_in(str(message)) if facts is None else _as_facts(facts),
        None if step is None else _as_step(step),
        None if index is None else tuple(map(int, index)),
    )


def _as_facts(fields: Any) -> Facts:
    headline, detail = (
        tuple(part if isinstance(part, str) else _as_step(part) for part in fields[key])
        for key in ("headline", "detail")
    )
    evidence = fields["evidence"]
    return Facts(
        headline,
        detail,
        starts_with_name=bool(fields["starts_with_name"]),
        evidence=None if evidence is None else str(evidence),
    )


def _as_step(step: Any) -> int:
    return int(np.int64(step))
