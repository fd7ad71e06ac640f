"""The rules about a run. A new rule is one function, named in `_RULES`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensorloupe.history.events import files, series
from tensorloupe.history.events.course import Course
from tensorloupe.history.events.series import Shift
from tensorloupe.history.events.story import Event, story
from tensorloupe.history.events.thresholds import (
    DRIFT_FACTOR,
    DRIFT_SHARE,
    EXPLOSION_FACTOR,
    FLOORS,
    FROM_NOTHING,
    JUMP_SHARE,
    LEAST_PEERS,
    LEAST_POINTS,
    LONGER_GAP,
    MOST_OF_MODEL,
    RUNAWAY_FACTOR,
    STALL_STEPS,
    STEPS_PER_PAUSE,
    STILL_STEPS,
)
from tensorloupe.history.figures import History
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, FindingKind, Severity

_WAVES = 4
"""Of one kind of event, the steps that get a finding each. The last takes in the rest."""


@np.errstate(all="ignore")
def reviewed(history: History, known: Sequence[Event] = ()) -> History:
    """The same figures, with their findings and story. `known` is what figures cannot show."""
    run = Course(history)
    told = {_identity(event.finding) for event in known}
    found = (event for rule in _RULES if history.names for event in rule(run))
    events = [*known, *(event for event in found if _identity(event.finding) not in told)]
    events.sort(key=lambda event: (event.finding.step is None, event.finding.step or 0))
    findings = tuple(event.finding for event in events)
    if history.stepwise:  # After a grave fault, a process has much to warn of.
        grave = next((n for n, f in enumerate(findings) if f.severity == "critical"), len(events))
        events[grave:] = [event for event in events[grave:] if _is_weighty(event.finding)]
    is_unsure = bool(history.names and (run.never_moved & ~_shows_stillness(run)).any())
    sentences = [story(history, events, may_have_frozen=is_unsure)]
    if any(finding.kind == "piece" for finding in findings):
        sentences.append("That is of one piece of the model: the others were not read.")
    if history.names:
        history = replace(history, ruined=run.ruined)
        sentences.append(_way_back(run, findings))
    return replace(history, findings=findings, story=" ".join(filter(None, sentences)))


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.kind, finding.step, frozenset(finding.tensors)


def _way_back(run: Course, findings: Sequence[Finding]) -> str:
    """What someone whose run has gone wrong asks next."""
    faults = [f.step for f in findings if f.severity == "critical" and f.step is not None]
    if not faults:
        return ""
    good = run.last_whole(sum(step.number < min(faults) for step in run.history.steps[: run.calm]))
    return f"The last checkpoint before the trouble is {good.label}." if good else ""


def _is_weighty(finding: Finding) -> bool:
    return finding.severity == "critical" or finding.kind == "restart"


def _waves(starts: Mapping[int, int]) -> Iterator[tuple[int, list[int], bool]]:
    """Rows by the position at which they start, and whether later ones are among them."""
    rows = defaultdict(list)
    for row, at in starts.items():
        rows[at].append(row)
    order = sorted(rows)
    for n, at in enumerate(order[:_WAVES]):
        taken = order[n:] if n == _WAVES - 1 else [at]
        yield at, [row for each in taken for row in rows[each]], len(taken) > 1


def _non_finite(run: Course) -> Iterator[Event]:
    causes: dict[FindingKind, tuple[str, str]] = {
        "nan": ("NaN", "NaN usually comes from a step that diverged."),
        "inf": ("Inf", "Inf usually comes from an overflow, often in float16."),
    }
    is_advised = False
    begun = series.first_positive(np.isfinite(run.figures["count"]).sum(0))
    for kind, (word, cause) in causes.items():
        bad = (run.figures[f"{kind}_count"] > 0) & run.judged[:, None]
        if kind == "inf" and run.history.stepwise:
            bad[~run.learns] = False  # Only the process could tell a mask, and it raises alerts.
        starts = {row: int(bad[row].argmax()) for row in np.flatnonzero(bad.any(1)).tolist()}
        for n, (at, rows, spread) in enumerate(_waves(starts)):
            rows.sort(key=lambda row: (row not in run.explosions, not run.learns[row]))
            did = f"already held {word} at {{}}" if at == begun else f"turned {word} at {{}}"
            advice = () if n else (cause, "" if is_advised else _how_to_catch(run, at))
            is_advised |= any(advice[1:])
            event = run.event(kind, "critical", rows, at, did + " or later" * spread, *advice)
            yield event._replace(clause="") if n else event


def _nan_beside_weights(run: Course) -> Iterator[Event]:
    """Inf is normal in a mask or a best score, but NaN is not. A process raises its own alerts."""
    history = run.history
    is_plain = np.array([name not in history.packed for name in history.names])
    bad = (run.figures["nan_count"] > 0) & (is_plain & ~run.judged)[:, None]
    if not history.stepwise and (rows := np.flatnonzero(bad.any(1)).tolist()):
        rows.sort(key=lambda row: int(bad[row].argmax()))
        at, last = (int(bad[rows[end]].argmax()) for end in (0, -1))
        did = "held NaN at {}" + " or later" * (last > at)
        cause = "That is in a mask or a trainer's bookkeeping, and not in a weight."
        yield run.event("nan", "warning", rows, at, did, cause)


def _how_to_catch(run: Course, at: int) -> str:
    """One step spreads a NaN through a whole model, so checkpoints seldom show its source."""
    if run.broken[:, :at].any() or (finite := run.last_whole(at)) is None:
        return ""
    return (
        f"It came after step {finite.number:,}. To learn which module made it, resume from "
        f"{finite.label} with tensorloupe.watch(model, optimizer)."
    )


def _explosions(run: Course) -> Iterator[Event]:
    shifts, norms = run.explosions, run.figures["l2_norm"]
    was_grave = False
    for n, (at, rows, spread) in enumerate(_waves({r: s.start for r, s in shifts.items()})):
        growth = {row: shifts[row].after / max(shifts[row].before, FROM_NOTHING) for row in rows}
        rows.sort(key=lambda row: (not run.learns[row], -growth[row]))
        worst = shifts[rows[0]]
        earlier = norms[rows[0], : worst.start]
        seen = (
            f"{'Its norm' if len(rows) == 1 else f'The norm of {run.name(rows[0])}'} went "
            f"from {text.number(float(earlier[np.isfinite(earlier)][-1]))} to "
            f"{text.number(float(norms[rows[0], worst.end]))} by step "
            f"{run.history.steps[worst.end].number:,}."
        )
        cause = "Look for a learning rate that is too high, or gradients that are not clipped."
        is_grave = max(growth.values()) >= RUNAWAY_FACTOR
        did = "began to explode at {}" + " or later" * spread
        event = run.event(
            "explosion", "critical" if is_grave else "warning", rows, at, did, seen, cause * (not n)
        )
        yield event if not n or (is_grave and not was_grave) else event._replace(clause="")
        was_grave |= is_grave


def _surges(run: Course) -> Iterator[Event]:
    """Gradients and activations far above their usual size. Those that follow the first are told
    with it."""
    for regime, (sizes, figure) in {
        "gradient": (run.figures["l2_norm"], "norm"),
        "activation": (run.rms, "root mean square"),
    }.items():
        rows = [row for row, each in enumerate(run.regimes) if each == regime]
        shifts = {row: shift for row in rows if (shift := series.surge(sizes[row]))}
        if not (rows := sorted(shifts, key=lambda row: shifts[row].start)):
            continue
        first = shifts[rows[0]]
        owner = f"The {figure} of {run.history.names[rows[0]]}" if rows[1:] else f"Its {figure}"
        seen = (
            f"{owner} went from about {text.number(first.before)} to {text.number(first.after)} "
            f"by step {run.history.steps[first.end].number:,}."
        )
        did = "surged at {}" + " or later" * (shifts[rows[-1]].start > first.start)
        is_cause = first.start <= run.calm
        cause = "Look for a bad batch, or a learning rate that is too high." * is_cause
        event = run.event("surge", "warning", rows, first.start, did, seen, cause)
        yield event if is_cause else event._replace(clause="")


def _shows_stillness(run: Course) -> Array:
    """Where enough changes were measured to call a weight frozen."""
    least = STILL_STEPS if run.history.stepwise else 1
    shown: Array = ((run.changed == 0).sum(1) >= least) & run.is_seen_well
    return shown


def _frozen(run: Course) -> Iterator[Event]:
    present = np.isfinite(run.figures["count"])
    if not (rows := np.flatnonzero(run.never_moved & _shows_stillness(run)).tolist()):
        return
    sizes = np.fmax.reduce(run.figures["count"], 1)
    cause = "Unless that is meant, look at requires_grad, and at what the optimizer was given."
    severity: Severity = "warning"
    if len(rows) == run.learns.sum():
        cause = "Either nothing is training, or the same weights are saved each time."
    elif sizes[rows].sum() > MOST_OF_MODEL * np.nansum(sizes[run.learns]):
        severity, cause = (
            "info",
            "That is most of the model, as when only a head or adapter trains.",
        )
    elif run.history.unnamed.issuperset(run.history.names[row] for row in rows):
        cause = f"The name does not tell a weight from a buffer, for which that is normal. {cause}"
    elif all(run.regimes[row] == "offset" for row in rows):
        cause += " In 16 bits, small updates to a value near 1 also round away."
    at = int(present[rows].any(0).argmax())
    yield run.event("frozen", severity, rows, at, "never changed", cause)


def _stalled(run: Course) -> Iterator[Event]:
    """Tensors that learned and then stopped, while others went on."""
    changed = run.changed[:, : run.calm]
    moves = (changed > 0) & run.learns[:, None]
    if not moves.any():
        return
    last = moves.shape[1] - 1 - moves[:, ::-1].argmax(1)
    after = np.arange(moves.shape[1]) > last[:, None]
    missed = (after & (changed == 0) & moves.any(0)).sum(1)
    # One that only ever changed now and then, as in 16 bits, has not stopped.
    skipped = (~after & (changed == 0) & moves.any(0)).sum(1)
    resumes = (run.changed[:, run.calm :] > 0) & ~run.broken[:, run.calm :]
    least = STILL_STEPS if run.history.stepwise else STALL_STEPS
    is_overdue = missed >= least + STEPS_PER_PAUSE * skipped
    stopped = moves.any(1) & is_overdue & ~resumes.any(1) & run.is_seen_well
    cause = "Unless that is meant, look for dead units, or a gradient that no longer arrives."
    starts = {row: int(last[row]) for row in np.flatnonzero(stopped).tolist()}
    for n, (at, rows, spread) in enumerate(_waves(starts)):
        did = "stopped changing after {}" + " or later" * spread
        event = run.event("stalled", "warning", rows, at, did, cause * (not n))
        yield event._replace(clause="") if n else event


def _jumps(run: Course) -> Iterator[Event]:
    """Weights that changed far more in one step than in those around it."""
    changes = run.figures["rel_change"][:, : run.calm]
    if run.calm < LEAST_POINTS:
        return
    gaps = np.diff([step.number for step in run.history.steps[: run.calm]], prepend=np.nan)
    # The first change, and one across a longer gap than the last, may well be large.
    is_fair = gaps <= LONGER_GAP * np.roll(gaps, 1)
    is_fair[2:] |= run.history.stepwise
    is_fair[1:] &= np.isfinite(run.figures["count"][:, : run.calm - 1]).any(0)
    starts = {}
    for row in np.flatnonzero(((changes > JUMP_SHARE) & is_fair).any(1)).tolist():
        path = np.nancumsum(changes[row])
        found = [jump.start for jump in series.jumps(path, JUMP_SHARE) if is_fair[jump.start]]
        if found and run.regime(row) == "weight":
            starts[row] = found[0]
    cause = "Look for a spike in the loss, a restart from other weights, or a new initialization."
    for n, (at, rows, spread) in enumerate(_waves(starts)):
        change = text.percent(float(changes[rows[0], at]))
        seen = f"{'It' if len(rows) == 1 else 'The first'} changed by {change}."
        did = "jumped at {}" + " or later" * spread
        event = run.event("jump", "warning", rows, at, did, seen, cause * (not n))
        yield event._replace(clause="") if n else event


def _drift(run: Course) -> Iterator[Event]:
    if run.calm < LEAST_POINTS:
        return
    rms, mean, std = (x[:, : run.calm] for x in (run.rms, run.figures["mean"], run.figures["std"]))
    high, low = np.fmax.reduce(rms, 1), np.fmin.reduce(rms, 1)
    moved = np.fmax.reduce(mean, 1) - np.fmin.reduce(mean, 1)
    suspects = (high > DRIFT_FACTOR * low) | (moved > DRIFT_SHARE * low)
    spans = (high / low)[run.learns & (high > low) & (low > 0)]
    usual = float(np.median(spans)) if spans.size >= LEAST_PEERS else 1.0
    found: dict[str, dict[int, Shift]] = defaultdict(dict)
    for row in np.flatnonzero(suspects & run.learns).tolist():
        is_weight = run.regime(row) == "weight"
        if row in run.explosions or not (is_weight or rms[row, 0] >= FLOORS["offset"]):
            continue
        if is_weight and (shift := series.mean_drift(mean[row], std[row])):
            found["mean"][row] = shift
        elif (shift := series.size_drift(rms[row])) and _fold(shift) > DRIFT_FACTOR * usual:
            found["grew" if shift.after > shift.before else "shrank"][row] = shift
    for how, shifts in found.items():
        rows = sorted(shifts, key=lambda row: shifts[row].start)
        first = shifts[rows[0]]
        figure = "mean" if how == "mean" else "root mean square"
        owner = f"Its {figure}" if len(rows) == 1 else f"The {figure} of the first"
        seen = f"{owner} went from {text.number(first.before)} to {text.number(first.after)}."
        is_far = how == "mean" or max(map(_fold, shifts.values())) >= EXPLOSION_FACTOR
        did, cause = _DRIFTS[how]
        yield run.event(
            "drift", "warning" if is_far else "info", rows, first.start, did, seen, cause
        )


def _fold(shift: Shift) -> float:
    return max(shift.after / shift.before, shift.before / shift.after)


_DRIFTS = {
    "mean": ("drifted to one side from {} on", "Its updates keep one sign."),
    "grew": ("grew steadily from {} on", "That is more than the rest of the model did."),
    "shrank": (
        "shrank steadily from {} on",
        "Weight decay does that where no gradient opposes it.",
    ),
}
_RULES: tuple[Callable[[Course], Iterator[Event]], ...] = (
    *(files.copies, files.restarts, _frozen, _stalled, _jumps, _drift),
    *(_explosions, _surges, _non_finite, _nan_beside_weights),
)
