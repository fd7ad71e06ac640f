"""Something that a user should know about one tensor or several."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tensorloupe.tensor.regions import Index

Severity: TypeAlias = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")

# Programs look for these by name, so each is a promise.
FindingKind: TypeAlias = Literal[
    # Of values
    "nan", "inf", "extreme", "vanishing", "zero", "constant", "dead_rows", "duplicate",
    "out_of_line", "config_shape", "vanishing_gradient", "exploding_gradient", "overflow",
    # Of a source
    "unreadable", "pickle", "stray_bytes", "trailing_bytes", "external_link", "dangling_link",
    "packed", "duplicate_name", "repeats", "left_out", "choice", "component",
    "config", "unfinished", "several_steps", "piece", "unversioned",
    # Of a comparison
    "incomparable", "zeroed", "swapped", "transposed", "untransposed", "rotary", "scale", "offset",
    "missing", "padding", "resized", "labels", "ambiguous", "non_finite_in_a", "clipped",
    "reordered", "stale", "unrelated", "coarse", "setting", "vocabulary", "tokenizer", "template",
    "over_budget",
    # Of a run
    "explosion", "surge", "drift", "jump", "frozen", "stalled", "vanished", "appeared", "reshaped",
    "steps", "restart",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Finding:
    kind: FindingKind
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
