"""The verdict on two traces, in words. What was not compared is never called equivalent."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorloupe.comparison.traces.bands import Judged
from tensorloupe.comparison.traces.pairing import Pairing
from tensorloupe.comparison.traces.result import Divergence, Link, TraceComparison
from tensorloupe.comparison.verdict.reasons import Verdict
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot

_DROWNED = 0.5
"""Beyond this error, rounding leaves nothing to judge by."""
_COARSE = 0.1


class Compared(NamedTuple):
    """One pass."""

    pairing: Pairing
    found: Sequence[Judged]
    links: Sequence[Link]
    divergence: Divergence | None


def concluded(
    a: Snapshot, b: Snapshot, passes: Sequence[Compared], parted_at: int | None
) -> TraceComparison:
    """`parted_at` is the first pass for which each side had chosen another token."""
    links = tuple(link for each in passes for link in each.links)
    only = [
        tuple(
            name
            for pairing in (each.pairing for each in passes)
            for name, value in pairing.flows[side].values.items()
            if not pairing.is_paired(value)
        )
        for side in (0, 1)
    ]
    divergence = next((each.divergence for each in passes if each.divergence), None)
    unchecked = tuple(_unchecked(a, b, passes, parted_at))
    findings = [f for side in (a, b) for f in side.findings]
    verdict: Verdict
    if divergence and (doubt := _too_little(passes, divergence)):
        verdict, words, divergence = "undecided", ["Cannot tell.", doubt], None
    elif divergence:
        verdict, words = "different", list(_told(divergence, len(passes)))
        tensors = (divergence.link.a,) if divergence.link else ()
        findings.insert(0, Finding("divergence", "critical", tensors, " ".join(words)))
    elif doubt := next(_doubts(a, b, passes), ""):
        verdict, words = "undecided", ["Cannot tell.", doubt]
    elif all(link.standing == "identical" for link in links) and not (any(only) or unchecked):
        verdict, words = (
            "identical",
            ["The two runs are identical.", f"All {_values(links)} are equal."],
        )
    else:
        verdict, words = "equivalent", ["The two runs agree.", *_agreement(links)]
    return TraceComparison(
        a, b, links, (only[0], only[1]), divergence, verdict,
        words[0], (*words[1:], *(() if divergence else unchecked)), tuple(findings), unchecked,
    )  # fmt: skip


def _values(links: Sequence[Link]) -> str:
    return text.counted(len(links), "pair of values", "pairs of values")


def _agreement(links: Sequence[Link]) -> Iterator[str]:
    held = [link for link in links if link.standing != "harmless"]
    last = [link for link in held if link.phase == "forward"][-1:] or held[-1:]
    largest = max(link.error for link in held)
    yield (
        f"Rounding explains every difference in {_values(held)}: at most {text.percent(largest)}, "
        f"and {text.percent(last[0].error)} at the end."
        if largest
        else f"The {_values(held)} are equal in most tokens or in all."
    )
    limits = sorted(link.limit for link in held)
    if (usual := limits[len(limits) // 2]) > 1e-3:
        yield (
            f"A fault that moves a module's output by less than about {text.percent(usual)} "
            "would hide in it; float32 on both sides shows more."
        )
    if harmless := [link for link in links if link.standing == "harmless"]:
        some = text.counted(len(harmless), "more pair differs", "more pairs differ")
        yield f"{some} in a way that is undone later, first in {_named(harmless[0].modules[0])}."


def _named(module: str) -> str:
    return module or "the model's own code"


def _told(found: Divergence, passes: int) -> Iterator[str]:
    backward = found.phase == "backward"
    when = " in the backward pass" if backward else ""
    if found.number:
        when = f" in {'backward ' * backward}pass {found.number:,}"
    other = f"That is {_named(found.b)} in B." if found.a != found.b else ""
    if found.cause == "inputs":
        yield f"The two runs were given {'another gradient' if backward else 'other inputs'}{when}."
        yield found.reason or f"The difference is {text.percent(found.error)}."
        if backward:
            yield "Their losses differ, or are scaled otherwise."
        if found.a:
            yield f"It first shows in {found.a}."
        return
    yield f"They agree until {_named(found.a)}{when}."
    if other:
        yield other
    if found.cause == "weights":
        yield f"It gets the same input, but has other weights: {found.reason}"
        yield f"Its output {_how_far(found)}."
        return
    if backward:
        if found.link:
            yield f"It gets the same gradient, but the one that it passes on {_how_far(found)}."
        if found.expected:
            yield "The fault is in its code."
    elif found.weights_known:
        yield f"It gets the same input and has the same weights, but its output {_how_far(found)}."
        unsure = f"{found.reason} Either its code does not expect that, or it has another fault."
        yield unsure if found.reason else "The fault is in its code."
    else:
        yield f"What came before agrees, but this value {_how_far(found)}."
        yield "The traces do not have its weights, so the fault is in those or in its code."
    yield from found.signs


def _how_far(found: Divergence) -> str:
    if math.isinf(found.error):
        return "is not finite on one side"
    times = float(f"{found.error / found.expected:.2g}") if found.expected else 0
    more = f", {times:,.0f} times what rounding explains" if times else ""
    return f"is off by {text.percent(found.error)}{more}"


def _too_little(passes: Sequence[Compared], found: Divergence) -> str:
    """A lone result does not say in which types it was computed."""
    links = passes[0].links
    is_alone = len(links) <= 2 and found.link in links[:1] and not found.weights_known
    if not is_alone or found.error >= _COARSE:
        return ""
    return (
        f"Only the results can be compared, and they differ by {text.percent(found.error)}. "
        "Narrow types or quantized weights would explain that, but the dump does not name them."
    )


def _doubts(a: Snapshot, b: Snapshot, passes: Sequence[Compared]) -> Iterator[str]:
    for side, snapshot in (("A", a), ("B", b)):
        assert snapshot.trace
        if snapshot.damage:
            yield snapshot.damage[0]
        if not snapshot.trace.passes:
            yield f"{side} holds no pass: the model was not called while it was traced."
    if not any(each.links for each in passes):
        yield "No value of A has a counterpart in B: these are runs of other models or inputs."
    for side, snapshot in (("A", a), ("B", b)):
        if why := snapshot.trace and snapshot.trace.cut_short:
            yield f"They agree as far as {side} goes, but it ends early: {why}."
    for each in passes:
        if each.pairing.a.run.phase == "forward":
            yield from _open_end(each)


def _open_end(compared: Compared) -> Iterator[str]:
    pairing = compared.pairing
    held = [each.tie for each in compared.found if each.standing != "harmless"]
    values = {value for tie in held for value in (tie.a, *pairing.partners[tie.a])}
    if not any(value in values for flow in pairing.flows for value in flow.results):
        until = "In one pass,"
        if held:
            until = f"They agree as far as {_named(pairing.a.module(held[-1].a.maker))}, but"
        one, other = (
            text.shape(flow.results[0].array.shape) if flow.results else "nothing"
            for flow in pairing.flows
        )
        yield f"{until} their results have no counterpart: {one} in A, and {other} in B."
    elif held[-1].error > _DROWNED:
        yield (
            f"No module stands out, but the error grows to {text.percent(held[-1].error)}. "
            "The types are too coarse to tell a fault from rounding."
        )


def _unchecked(
    a: Snapshot, b: Snapshot, passes: Sequence[Compared], parted_at: int | None
) -> Iterator[str]:
    if parted_at is not None:
        yield (
            f"From pass {parted_at:,} on they are not compared: two tokens were nearly as likely, "
            "and each side went on with another."
        )
        return
    compared = {(each.pairing.a.run.number, each.pairing.a.run.phase) for each in passes}
    for side, snapshot in (("A", a), ("B", b)):
        assert snapshot.trace
        for phase in ("forward", "backward"):
            runs = (run for run in snapshot.trace.passes if run.phase == phase)
            if count := sum((run.number, phase) not in compared for run in runs):
                yield f"{side} has {count:,} more {phase} pass{'es' * (count > 1)}."
    for each in passes:
        if each.pairing.a.run.phase == "backward" and not each.links and not each.divergence:
            yield "No gradient of A has a counterpart in B."
            return
