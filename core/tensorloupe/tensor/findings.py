"""Something that a user should know about one tensor or several."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tensorloupe.tensor.regions import Index

Severity: TypeAlias = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    severity: Severity
    tensors: tuple[str, ...]
    message: str
    step: int | None = None
    index: Index | None = None
    """Where to look in the first of `tensors`."""


def gravest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity)))


def blamed_by(findings: Iterable[Finding]) -> set[str]:
    """The tensors that critical findings name."""
    return {name for each in findings if each.severity == "critical" for name in each.tensors}
