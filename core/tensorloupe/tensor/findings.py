"""Something that a user should know about one tensor or several."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from tensorloupe.tensor.regions import Index

Severity: TypeAlias = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")

# Programs look for these by name, so each is a promise.
FindingKind: TypeAlias = Literal[
    # Of values
    "nan", "inf", "extreme", "vanishing", "zero", "constant", "dead_rows", "duplicate",
    "out_of_line", "config_shape", "vanishing_gradient", "exploding_gradient", "overflow",
    "untied", "untrained", "blended", "adapter",
    # Of a source
    "unreadable", "pickle", "stray_bytes", "trailing_bytes", "external_link", "dangling_link",
    "packed", "duplicate_name", "repeats", "left_out", "choice", "component",
    "config", "unfinished", "several_steps", "piece", "replicas", "unversioned",
    # Of a comparison
    "incomparable", "zeroed", "swapped", "transposed", "untransposed", "rotary", "scale", "offset",
    "missing", "padding", "resized", "labels", "ambiguous", "non_finite_in_a", "clipped",
    "reordered", "stale", "unrelated", "coarse", "setting", "vocabulary", "tokenizer", "template",
    "over_budget", "converted", "divergence",
    # Of a run
    "explosion", "surge", "drift", "jump", "frozen", "stalled", "vanished", "appeared", "reshaped",
    "steps", "restart", "copy", "reset",
]  # fmt: skip


Phrase: TypeAlias = tuple[str | int, ...]
"""Words, with each step's number apart as an integer, so that steps can be renumbered."""


def spelled(phrase: Phrase) -> str:
    return "".join(part if isinstance(part, str) else f"{part:,}" for part in phrase)


def has_step(phrase: Phrase) -> bool:
    return not all(isinstance(part, str) for part in phrase)


@dataclass(frozen=True, slots=True)
class Facts:
    """What a finding's message is made from. Code asks these, and never the message."""

    headline: Phrase
    """What was seen, without a full stop. It opens the message, and can stand in a run's story."""
    detail: Phrase = (".",)
    """All that follows it, from the punctuation on."""
    starts_with_name: bool = False
    """If so, the headline's first letter keeps its case in the middle of a sentence."""
    evidence: str | None = None
    """The name of the file, beside a recording, that holds the values at fault."""

    @property
    def words(self) -> Phrase:
        return self.headline + self.detail

    def followed_by(self, sentence: str) -> "Facts":
        return replace(self, detail=(*self.detail, f" {sentence}"))

    def with_evidence(self, name: str) -> "Facts":
        return replace(self.followed_by(f"The evidence is in {name}."), evidence=name)


@dataclass(frozen=True, slots=True)
class Finding:
    kind: FindingKind
    severity: Severity
    tensors: tuple[str, ...]
    message: str
    step: int | None = None
    index: Index | None = None
    """Where to look in the first of `tensors`."""
    _facts: Facts | None = field(default=None, repr=False, compare=False)
    """No promise to programs. Give them with `stated`, and get them with `facts_of`."""


def stated(
    kind: FindingKind,
    severity: Severity,
    tensors: tuple[str, ...],
    facts: Facts,
    step: int | None = None,
    index: Index | None = None,
) -> Finding:
    """A finding whose message is made from facts. Any that may become an alert needs them."""
    return Finding(kind, severity, tensors, spelled(facts.words), step, index, facts)


def restated(finding: Finding, facts: Facts) -> Finding:
    return replace(finding, message=spelled(facts.words), _facts=facts)


def facts_of(finding: Finding) -> Facts:
    """A message that was given whole, or replaced since, is all detail."""
    if (facts := finding._facts) and spelled(facts.words) == finding.message:
        return facts
    return Facts((), (finding.message,))


def renumbered(finding: Finding, shift: int) -> Finding:
    """With `shift` added to its step, and to each step that it speaks of."""

    def later(phrase: Phrase) -> Phrase:
        return tuple(part if isinstance(part, str) else part + shift for part in phrase)

    facts = facts_of(finding)
    facts = replace(facts, headline=later(facts.headline), detail=later(facts.detail))
    step = None if finding.step is None else finding.step + shift
    return replace(restated(finding, facts), step=step)


def gravest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity)))


def blamed_by(findings: Iterable[Finding]) -> set[str]:
    """The tensors that critical findings name."""
    return {name for each in findings if each.severity == "critical" for name in each.tensors}
