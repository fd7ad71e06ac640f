"""An Inspector's report, as text and as strict JSON."""

from collections.abc import Iterable, Iterator
from typing import Any

from tensorloupe.live.inspector.records import TensorComparison, TensorInfo
from tensorloupe.live.inspector.store import Totals
from tensorloupe.report.json.listing import SCHEMA, finding_document
from tensorloupe.report.text.listing import finding_tally
from tensorloupe.tensor import text

_SHOWN = 20
_FIGURES = ("mse", "mae", "max_abs", "cosine", "correlation")
_MEMORY = {
    "kept_bytes": "copies",
    "sample_bytes": "samples",
    "series_bytes": "series",
}
_DROPPED = {
    "tensors": "tensor",
    "copies": "copy",
    "series": "series",
    "series_points": "series point",
    "alerts": "alert",
    "comparisons": "comparison",
    "dependencies": "dependency",
    "events": "event",
}


class InspectorReport:
    """`str()` gives the text."""

    def __init__(self, totals: Totals) -> None:
        self._totals = totals

    def to_dict(self) -> dict[str, Any]:
        totals = self._totals
        return {
            "schema": SCHEMA,
            "totals": dict(totals.counts),
            "memory": dict(totals.memory),
            "dropped": dict(totals.dropped),
            "problems": [_problem_document(info) for info in totals.tensors if _faults(info)],
            "alerts": [finding_document(finding) for finding in totals.alerts],
            "comparisons": [_comparison_document(each) for each in totals.comparisons],
        }

    def __str__(self) -> str:
        return "\n".join(map(text.printable, _lines(self._totals)))

    def __repr__(self) -> str:
        tensors = text.counted(len(self._totals.tensors), "tensor")
        return f"<Inspector report: {tensors}, {finding_tally(self._totals.alerts)}>"


def _faults(info: TensorInfo) -> list[str]:
    return list(dict.fromkeys(f.kind for f in info.findings if f.severity != "info"))


def _problem_document(info: TensorInfo) -> dict[str, Any]:
    return {
        "id": str(info.id),
        "name": info.name,
        "layer": info.layer,
        "step": info.step,
        "kinds": _faults(info),
    }


def _comparison_document(comparison: TensorComparison) -> dict[str, Any]:
    fields = ("shape_match", "dtype_match", "sampled", "compared_count", *_FIGURES)
    return {
        "a": str(comparison.a),
        "b": str(comparison.b),
        "names": list(comparison.names),
        **{name: getattr(comparison, name) for name in fields},
    }


def _lines(totals: Totals) -> Iterator[str]:
    counts, memory = totals.counts, totals.memory
    yield (
        f"Tracking {len(totals.tensors):,} of {text.counted(counts['recorded_tensors'], 'tensor')} "
        f"({text.byte_size(memory['tensor_bytes'])}), "
        f"{text.counted(counts['series_points'], 'point')} in {counts['series']:,} series, "
        f"{text.counted(counts['dependencies'], 'dependency', 'dependencies')}."
    )
    held = (f"{text.byte_size(memory[key])} of {what}" for key, what in _MEMORY.items())
    yield f"Holding {', '.join(held)}."
    if gone := [
        text.counted(count, _DROPPED[key], key.replace("_", " "))
        for key, count in totals.dropped.items()
        if count
    ]:
        yield f"Dropped at a bound: {', '.join(gone)}."
    yield from _section("Tensors with problems", list(_problem_lines(totals.tensors)))
    yield from _section(
        "Alerts", [f"{f.severity}, step {f.step:,}: {f.message}" for f in totals.alerts]
    )
    yield from _section("Comparisons", list(map(_comparison_line, totals.comparisons)))


def _problem_lines(tensors: Iterable[TensorInfo]) -> Iterator[str]:
    """One for each name, or a fault that lasts would crowd out the others."""
    by_name: dict[str, list[TensorInfo]] = {}
    for info in filter(_faults, tensors):
        by_name.setdefault(info.name, []).append(info)
    for name, infos in by_name.items():
        steps = [info.step for info in infos]
        when = f"step {steps[0]:,}"
        if len(steps) > 1:
            when = f"{len(steps):,} steps from {min(steps):,} to {max(steps):,}"
        kinds = dict.fromkeys(kind for info in infos for kind in _faults(info))
        yield f"{name}, {when}: {', '.join(kinds)}"


def _section(title: str, lines: list[str]) -> Iterator[str]:
    """The first lines and the last: where a fault began, and how things stand."""
    yield f"{title}: {len(lines):,}" if lines else f"{title}: none"
    if len(lines) > _SHOWN + 1:
        half = _SHOWN // 2
        lines = [*lines[:half], f"... {len(lines) - _SHOWN:,} more", *lines[-half:]]
    yield from (f"  {line}" for line in lines)


def _comparison_line(comparison: TensorComparison) -> str:
    parts = [f"{name} {text.number(getattr(comparison, name))}" for name in _FIGURES]
    if not comparison.shape_match:
        parts = ["the shapes differ"]
    if not comparison.dtype_match:
        parts.append("the dtypes differ")
    if comparison.sampled:
        parts.append(f"from a sample of {text.counted(comparison.compared_count, 'value')}")
    return f"{' against '.join(comparison.names)}: {', '.join(parts)}"
