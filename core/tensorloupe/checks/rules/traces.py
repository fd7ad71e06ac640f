"""The rules about a trace: where NaN or Inf began, and what would not fit in float16."""

from collections.abc import Iterator, Mapping, Sequence
from math import isfinite
from typing import NamedTuple

from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.rules.single import findings_about, located
from tensorloupe.formats.trace.lone_values import as_trace
from tensorloupe.tensor import text
from tensorloupe.tensor.calls import Call, Pass, Trace
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.findings import Finding, Severity
from tensorloupe.tensor.regions import unravel
from tensorloupe.tensor.snapshot import Snapshot

FLOAT16_MAX = 65504.0
_NEAR = FLOAT16_MAX / 2
_MASKED = -0.99e9
"""Masks are filled with −1e9, with the least value of a type, or with −Inf."""
_GUARDS = ("IsNaN", "IsInf")


class _Sight(NamedTuple):
    """A value where it first appears."""

    tensor: Measured
    within: Pass
    maker: Call | None
    """None if the model was given it."""
    taker: Call | None = None
    """If it is no output, the call that its maker's own code handed it to."""


def findings_in_trace(measured: Sequence[Measured], snapshot: Snapshot) -> list[Finding]:
    trace = as_trace(snapshot).trace
    assert trace is not None
    findings = [f for each in measured if each.summary is None for f in findings_about(each)]
    floats = {
        each.name: each
        for each in measured
        if each.summary and kind_of(each.entry.array.dtype) in (Kind.FLOAT, Kind.COMPLEX)
    }
    sights = list(_sights(trace, floats))
    if trace.cut_short:
        message = f"{snapshot.name} holds only a part of the run, since {trace.cut_short}."
        findings.append(Finding("unfinished", "info", (), message))
    return [*findings, *_first_fault(sights, trace, floats, snapshot), *_large(sights)]


def _sights(trace: Trace, tensors: Mapping[str, Measured]) -> Iterator[_Sight]:
    """In the order of execution, so the innermost call that gave a value is its maker."""
    unseen = dict(tensors)
    for each in trace.passes:
        running: list[int] = []
        for place, call in [*enumerate(each.calls), (-1, None)]:
            while running and (call is None or running[-1] != call.parent):
                ended = each.calls[running.pop()]
                for port in ended.outputs:
                    if tensor := unseen.pop(port.tensor, None):
                        yield _Sight(tensor, each, ended)
            for port in call.inputs if call else ():
                if call and (tensor := unseen.pop(port.tensor, None)):
                    outer = None if call.parent is None else each.calls[call.parent]
                    yield _Sight(tensor, each, outer, call)
            running.append(place)


def is_spoiled(tensor: Measured) -> bool:
    """−Inf alone is how masks are written, and passes into the scores that they are added to."""
    summary = tensor.summary
    return bool(
        summary and summary.stats.nan_count + summary.stats.inf_count > summary.negative_inf_count
    )


def _is_fault(sight: _Sight, trace: Trace) -> bool:
    if is_spoiled(sight.tensor):
        return True
    # A layer with weights masks nothing, so there −Inf is an overflow.
    summary, maker = sight.tensor.summary, sight.maker
    if not (summary and summary.negative_inf_count and maker and sight.taker is None):
        return False
    has_matrix = any(len(each.shape) > 1 for each in trace.weights.get(maker.module, ()))
    return has_matrix and len(maker.inputs) == 1 and maker.kind != "Add" and not _is_outer(sight)


def _is_outer(sight: _Sight) -> bool:
    calls = sight.within.calls
    return any(call.parent is not None and calls[call.parent] is sight.maker for call in calls)


def _first_fault(
    sights: Sequence[_Sight], trace: Trace, tensors: Mapping[str, Measured], snapshot: Snapshot
) -> Iterator[Finding]:
    calls = [call for each in trace.passes for call in each.calls]
    # Exported attention makes NaN of a row that is all masked, and then tests for it.
    guarded = {port.tensor for call in calls if call.kind in _GUARDS for port in call.inputs}
    faults = [s for s in sights if s.tensor.name not in guarded and _is_fault(s, trace)]
    if not faults or (summary := faults[0].tensor.summary) is None:
        return
    first, shape = faults[0], faults[0].tensor.entry.array.shape
    is_nan = summary.nan_at is not None
    at = (summary.nan_at if is_nan else summary.inf_at) or 0
    count = summary.stats.nan_count if is_nan else summary.stats.inf_count
    what = located(count, "NaN value" if is_nan else "infinite value", at, shape)
    sentences = [f"{_origin(first, trace, tensors, 'NaN' if is_nan else 'Inf')}: {what}."]
    if not is_nan and first.tensor.entry.array.dtype.name == "float16" and first.maker:
        sentences.append("float16 ends at 65,504.")
    if len(faults) > 1:
        later = text.counted(len(faults) - 1, "later value holds", "later values hold")
        sentences.append(f"{later} NaN or Inf too.")
    severity: Severity = "critical"
    if not snapshot.is_whole:
        sentences.append("It may have begun in a value that was not read.")
    elif _ends_well(first.within, {each.tensor.name for each in faults}):
        severity = "warning"
        sentences.append("The model's outputs are finite all the same.")
    names, message = (first.tensor.name,), " ".join(sentences)
    yield Finding("nan" if is_nan else "inf", severity, names, message, index=unravel(at, shape))


def _origin(sight: _Sight, trace: Trace, tensors: Mapping[str, Measured], word: str) -> str:
    stage, maker = sight.within, sight.maker
    when = ""
    if len(trace.passes) > 1:
        when = f", in {'backward ' if stage.phase == 'backward' else ''}pass {stage.number:,}"
    if maker is None:
        return f"{_called(sight.taker, stage)} is given {word} from outside{when}"
    if not maker.kind:
        return f"{maker.module} is the first value with {word}{when}"
    for weight in trace.weights.get(maker.module, ()):
        if weight.norm is not None and not isfinite(weight.norm):
            return f"{_called(maker, stage)} makes {word}, as its {weight.name} is not finite{when}"
    given = [tensors.get(port.tensor) for port in maker.inputs]
    has_mask = any(each and each.summary and each.summary.negative_inf_count for each in given)
    source = "inputs that hold only −Inf besides finite values" if has_mask else "finite inputs"
    where = f", in its own code before {sight.taker.module}" if sight.taker else ""
    return f"{_called(maker, stage)} is the first to make {word} from {source}{where}{when}"


def _called(call: Call | None, stage: Pass) -> str:
    """A graph's node may have a name that says nothing of where it is."""
    if call is None or not call.module:
        return "The model"
    outer = "" if call.parent is None else stage.calls[call.parent].module
    is_placed = not outer or any(mark in call.module for mark in "./")
    return call.module if is_placed else f"{call.module} of {outer}"


def _ends_well(stage: Pass, faulty: set[str]) -> bool:
    roots = [call for call in stage.calls if call.parent is None]
    results = [port.tensor for call in roots for port in call.outputs]
    is_told = stage.phase == "forward" and all(call.kind and call.outputs for call in roots)
    return is_told and faulty.isdisjoint(results)


def peak_of(tensor: Measured) -> float:
    """Its largest magnitude, but for what a mask has put there."""
    stats = tensor.summary.stats if tensor.summary else None
    if stats is None or stats.min is None or stats.max is None:
        return 0.0
    least, most = float(stats.min), float(stats.max)
    is_mask = most <= 0 < stats.zero_count or least == most
    is_masked = is_mask or least <= _MASKED or abs(least + FLOAT16_MAX) <= 128
    return max(most, 0.0 if is_masked else -least)


def _large(sights: Sequence[_Sight]) -> Iterator[Finding]:
    large = [s for s in sights if s.within.phase == "forward" and peak_of(s.tensor) > _NEAR]
    if not large:
        return
    halves = [each for each in large if each.tensor.entry.array.dtype.name == "float16"]
    beyond = [each for each in large if peak_of(each.tensor) > FLOAT16_MAX]
    told = halves or beyond or large
    modules = list(dict.fromkeys(_called(each.maker or each.taker, each.within) for each in told))
    peak = text.number(max(peak_of(each.tensor) for each in told))
    where = f"in {text.listed(modules, 3)}, and reach {peak}"
    if told is beyond:
        message = f"Values pass float16's limit of 65,504 {where}. In float16 they would overflow."
    else:
        message = (
            f"Values pass half of float16's limit of 65,504 {where}. "
            f"Another input may overflow{'' if halves else ' in float16'}."
        )
    names = tuple(each.tensor.name for each in told)
    yield Finding("overflow", "warning" if halves else "info", names, message)
