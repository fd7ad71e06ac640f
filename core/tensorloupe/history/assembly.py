"""From the figures of single steps to a history."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tensorloupe.anatomy.names.regimes import LEARNING, Regime
from tensorloupe.history.events.rules import reviewed
from tensorloupe.history.events.story import Event, message, subject
from tensorloupe.history.figures import FIGURES, History, Step
from tensorloupe.history.step_figures import COLUMNS, Figures, Layout
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, FindingKind, Severity
from tensorloupe.tensor.regions import unravel


def assemble(
    name: str, steps: Sequence[Step], measured: Sequence[Figures | None], notes: Sequence[str]
) -> History:
    regimes: dict[str, Regime] = {}
    owners: dict[str, str] = {}
    rows: dict[str, int] = {}
    places: dict[int, list[int]] = {}
    packed, unnamed = frozenset[str](), frozenset[str]()
    for each in measured:
        if each and id(each.layout) not in places:
            names, _, its_regimes, its_notes, *_ = each.layout
            packed, unnamed = packed | each.layout.packed, unnamed | each.layout.unnamed
            for tensor, regime, note in zip(names, its_regimes, its_notes, strict=True):
                regimes.setdefault(tensor, "other" if tensor in each.masks else regime)
                if note and regime == "state":
                    owners[tensor] = note
            places[id(each.layout)] = [rows.setdefault(n, len(rows)) for n in names]
    table = np.full((len(FIGURES), len(rows), len(steps)), np.nan)
    for column, each in enumerate(measured):
        if each:
            table[:, places[id(each.layout)], column] = each.table[:, : len(FIGURES)].T
    table.setflags(write=False)
    whole = [(s, m.layout) for s, m in zip(steps, measured, strict=True) if m and not m.problem]
    known = [
        *(Event(Finding("steps", "info", (), note)) for note in notes),
        *[Event(each.piece) for each in measured if each and each.piece][:1],
        *_problems(steps, measured),
        *(e for (_, a), (step, b) in pairwise(whole) if a is not b for e in _changes(a, b, step)),
    ]
    bare = History(name, tuple(steps), tuple(rows), dict(zip(FIGURES, table, strict=True)))
    bare = replace(
        bare, regimes=tuple(regimes.values()), notes=owners, packed=packed, unnamed=unnamed
    )
    history = reviewed(bare, known)
    by_number = {step.number: each for step, each in zip(steps, measured, strict=True)}
    findings = list(history.findings)
    faults = [at for at, finding in enumerate(findings) if finding.kind in ("nan", "inf")]
    grave = [at for at in faults if findings[at].severity == "critical"]
    for at in faults:
        if figures := by_number[findings[at].step or 0]:
            findings[at] = _located(findings[at], figures, is_first=at == next(iter(grave), None))
    return replace(history, findings=tuple(findings))


def _problems(steps: Sequence[Step], measured: Sequence[Figures | None]) -> Iterator[Event]:
    """One that was deleted after it was measured is none: jobs keep only their last few."""
    for step, figures in zip(steps, measured, strict=True):
        if step.problem and (figures is None or figures.problem):
            yield Event(Finding("unreadable", "warning", (), step.problem, step.number))


def _changes(before: Layout, now: Layout, step: Step) -> Iterator[Event]:
    old, new = (dict(zip(side.names, side.shapes, strict=True)) for side in (before, now))
    regimes = dict(zip(before.names + now.names, before.regimes + now.regimes, strict=True))

    def event(
        kind: FindingKind, did: str, group: list[str], severity: Severity, *more: str
    ) -> Event:
        everyone = before.names if kind == "vanished" else now.names
        clause = f"{subject(group, everyone)} {did} at step {step.number:,}"
        matters = any(regimes[name] in LEARNING for name in group)
        sentences = message(clause, group, *more)
        finding = Finding(kind, severity if matters else "info", (*group,), sentences, step.number)
        return Event(finding, clause if matters else "")

    if group := [name for name in old if name not in new]:
        yield event("vanished", "vanished", group, "warning")
    if group := [name for name in new if name not in old]:
        yield event("appeared", "appeared", group, "info")
    if group := [name for name in new if old.get(name, new[name]) != new[name]]:
        shapes = f"from {text.shape(old[group[0]])} to {text.shape(new[group[0]])}"
        seen = f"{'It' if len(group) == 1 else 'The first'} went {shapes}."
        yield event("reshaped", "changed shape", group, "info", seen)


def _located(finding: Finding, figures: Figures, *, is_first: bool) -> Finding:
    """With its first value and, if a log dates the run's first fault more closely, that step."""
    row, told = figures.layout.names.index(finding.tensors[0]), finding.message
    position = figures.table[row, COLUMNS.index(f"{finding.kind}_at")]
    if is_first and (logged := figures.logged) and logged.step < (finding.step or 0):
        told += f" The Trainer logged no finite {logged.figure} from step {logged.step:,} on."
    return replace(finding, message=told, index=unravel(int(position), figures.layout.shapes[row]))
