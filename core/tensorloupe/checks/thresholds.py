"""What the user may set about findings: where each begins, and which kinds to leave out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from tensorloupe.measure.statistics.stats import EXTREME_MAGNITUDE, EXTREME_STD, VANISHING_STD
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding

KINDS = {
    "nan": "NaN values",
    "inf": "Infinite values",
    "extreme": "Extreme values",
    "vanishing": "A vanishing spread",
    "zero": "All-zero weights",
    "constant": "Constant weights",
    "dead_rows": "Rows or columns of zeros",
    "duplicate": "Duplicated tensors",
    "out_of_line": "A scale unlike the other layers'",
    "config_shape": "A shape that contradicts config.json",
    "missing": "Tensors that are missing or empty",
    "untied": "A tied head that differs from the embedding",
    "replicas": "Copies that differ between ranks",
    "untrained": "Tokens that were never trained",
    "blended": "Positions that are no whole numbers",
    "vanishing_gradient": "Vanishing gradients",
    "exploding_gradient": "Exploding gradients",
}
"""The kinds of finding that can be ignored. That a file cannot be read is not among them."""


def _threshold(default: float, kind: str, meaning: str, least: float = 0) -> Any:
    return field(default=default, metadata={"kind": kind, "meaning": meaning, "least": least})


@dataclass(frozen=True)
class Thresholds:
    extreme: float = _threshold(EXTREME_MAGNITUDE, "extreme", "a magnitude above")
    extreme_std: float = _threshold(EXTREME_STD, "extreme", "a std above")
    spike: float = _threshold(2000.0, "extreme", "one value, times the rest", least=1)
    vanishing: float = _threshold(VANISHING_STD, "vanishing", "a std below")
    dead_rows: float = _threshold(0.0, "dead_rows", "a share above")
    out_of_line: float = _threshold(5.0, "out_of_line", "times the other layers", least=1)
    vanishing_gradient: float = _threshold(1e-8, "vanishing_gradient", "an L2 norm below")
    exploding_gradient: float = _threshold(100.0, "exploding_gradient", "an L2 norm above")
    ignored: frozenset[str] = frozenset()

    @staticmethod
    def of(values: Mapping[str, object] | None = None, ignored: Iterable[str] = ()) -> "Thresholds":
        """From what a user gave: numbers, or their text, by name. Raises `Error`."""
        if not isinstance(values, Mapping | None):
            raise Error("Thresholds are a mapping of names to numbers, as in {'extreme': 1e4}.")
        kinds = list(ignored) if isinstance(ignored, Iterable) else [ignored]
        kinds = [ignored] if isinstance(ignored, str) else kinds
        for kind in kinds:
            _check_name(kind, KINDS, "kind of finding that can be ignored")
        numbers = {name: _number(name, value) for name, value in (values or {}).items()}
        return Thresholds(**numbers, ignored=frozenset(kinds))

    def kept(self, findings: Iterable[Finding]) -> list[Finding]:
        return [finding for finding in findings if finding.kind not in self.ignored]

    @property
    def changed(self) -> dict[str, float]:
        """The thresholds that differ from their defaults."""
        values = {name: getattr(self, name) for name in SETTABLE}
        return {name: value for name, value in values.items() if value != getattr(DEFAULTS, name)}

    @property
    def caveat(self) -> str:
        """A sentence on what the user has changed, since a clean result rests on it."""
        ignored = ", ".join(kind for kind in KINDS if kind in self.ignored)
        changed = ", ".join(f"{name}={value:g}" for name, value in self.changed.items())
        parts = (ignored and f"Ignoring {ignored}.", changed and f"With {changed}.")
        return " ".join(filter(None, parts))


DEFAULTS = Thresholds()
SETTABLE = {each.name: each.metadata for each in fields(Thresholds) if each.metadata}
"""For each threshold: the `kind` that it governs, its `meaning`, and the `least` it can be."""


def _check_name(name: object, known: Mapping[str, object], what: str) -> None:
    if not (isinstance(name, str) and name in known):
        raise Error(f"{name!r} is not a {what}. There are: {', '.join(known)}.")


def _number(name: str, value: object) -> float:
    _check_name(name, SETTABLE, "threshold")
    try:
        is_number = isinstance(value, str | Real) and not isinstance(value, bool)
        number = float(value) if is_number else math.nan  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        number = math.nan
    least = SETTABLE[name]["least"]
    if not number >= least:
        raise Error(f"The threshold {name} must be a number from {least} up, not {value!r}.")
    if name == "dead_rows" and number > 1:
        raise Error(f"The threshold {name} is a share from 0 to 1, not {value!r}.")
    return number
