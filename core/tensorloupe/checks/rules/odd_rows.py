"""Single experts of a stack that are dead, copied or broken."""

from collections.abc import Iterator, Sequence

from tensorloupe.checks.subject import Subject
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, Severity
from tensorloupe.tensor.regions import Index

_NAMED = 8


def numbered(noun: str, rows: Sequence[int]) -> str:
    """Experts 5, 7 and 11."""
    return f"{noun}{'s' * bool(rows[1:])} {text.listed([str(row) for row in rows], _NAMED)}"


def experts(tensor: Subject, thresholds: Thresholds) -> Iterator[Finding]:
    odd = tensor.measured.odd_rows if tensor.part.is_stack(tensor.shape) else None
    if odd and odd.zero:
        told = f"is all zeros in {numbered('expert', odd.zero)}"
        detail = ". That usually comes from an expert that was never loaded or written."
        yield tensor.finding(
            "dead_rows", "warning", told, first_of(tensor, odd.zero), detail=detail
        )
    if odd and odd.faint:
        told = f"is all but zero in {numbered('expert', odd.faint)}"
        detail = ". That usually comes from weight decay on an expert that gets no tokens."
        yield tensor.finding(
            "vanishing", "warning", told, first_of(tensor, odd.faint), detail=detail
        )
    for group in odd.equal[:_NAMED] if odd else ():
        severity: Severity = "warning"
        cause = "That usually comes from a conversion that took one expert twice."
        if len(group) == tensor.shape[0]:
            severity, cause = "info", "That is normal for experts that start as copies."
        told = f"holds the same values in {numbered('expert', group)}"
        yield tensor.finding(
            "duplicate", severity, told, first_of(tensor, group[1:]), detail=f". {cause}"
        )


def first_of(tensor: Subject, rows: Sequence[int]) -> Index:
    return rows[0], *[0] * (len(tensor.shape) - 1)
