"""Giving each checkpoint of a run its step: by its name, by its content, or by its place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorloupe.history.saves.local import Save
from tensorloupe.history.saves.step_names import numbers_of, positions_of
from tensorloupe.tensor.text import listed

Stored: TypeAlias = Callable[[Save], dict[str, int]]
"""The step counters that a checkpoint holds; none if it cannot be read."""

_REFERENCES = 3


@dataclass(slots=True)
class Steps:
    saves: dict[int, Save] = field(default_factory=dict)
    guessed: set[int] = field(default_factory=set)
    """The numbers that only give a place in the order."""
    notes: list[str] = field(default_factory=list)

    def leave_out(self, saves: Sequence[Save], why: str) -> None:
        if saves:
            self.notes.append(f"Left out {listed([save.label for save in saves], 3)}: {why}.")


def numbered(family: Sequence[Save]) -> Steps:
    steps, names = Steps(), [save.name for save in family]
    if (numbers := numbers_of(names)) is None:
        numbers = positions_of(names)
        steps.guessed = set(numbers)
        steps.notes.append("No one number in the names gives the order, so steps count from 1.")
    repeats = []
    ranked = sorted(zip(numbers, family, strict=True), key=lambda pair: -pair[1].name.revision)
    for number, save in ranked:
        if steps.saves.setdefault(number, save) is not save:
            repeats.append(save)
    steps.leave_out(repeats, "another checkpoint has the same step")
    return steps


def by_stored_step(saves: Sequence[Save], stored: Stored) -> Steps | None:
    """If all that can be read store a step under one key, and not all the same one."""
    known = [(save, counters) for save in saves if (counters := stored(save))]
    for key in known[0][1] if 2 * len(known) > len(saves) else ():
        numbers = [counters.get(key) for _, counters in known]
        if None not in numbers and len(set(numbers)) >= min(len(known), 2):
            steps = Steps({counters[key]: save for save, counters in reversed(known)})
            taken = {save.path for save in steps.saves.values()}
            rest = [save for save in saves if save.path not in taken]
            steps.leave_out([s for s in rest if stored(s)], "another checkpoint has the same step")
            steps.leave_out([s for s in rest if not stored(s)], "its step cannot be read")
            return steps
    return None


def place(steps: Steps, saves: Sequence[Save], stored: Stored) -> list[Save]:
    """Add those whose name or content gives a step in the unit of the others. Gives the rest."""
    unit, rest = next(iter(steps.saves.values())).name.unit, []
    for save in saves:
        is_alike = save.name.is_worded and save.name.unit == unit and not is_average(save)
        own = numbers_of([save.name]) if is_alike and not steps.guessed else None
        if not own or steps.saves.setdefault(own[0], save) is not save:
            rest.append(save)
    return _place_by_content(steps, rest, stored)


def is_average(save: Save) -> bool:
    return not {"ema", "swa", "avg"}.isdisjoint(save.name.family.split())


def _place_by_content(steps: Steps, saves: Sequence[Save], stored: Stored) -> list[Save]:
    """A named step's own counters show which of them the names follow, and from 0 or 1."""
    offsets: dict[str, int] = {}
    references = sorted(steps.saves.keys() - steps.guessed)[::-1][:_REFERENCES] if saves else []
    for number in references:
        if counters := stored(steps.saves[number]):
            near = {
                key: number - value for key, value in counters.items() if abs(number - value) < 2
            }
            offsets = dict(sorted(near.items(), key=lambda item: abs(item[1])))
            break
    rest = []
    for save in saves:
        counters = stored(save) if offsets and not is_average(save) else {}
        if key := next((key for key in offsets if key in counters), None):
            steps.saves.setdefault(counters[key] + offsets[key], save)
        else:
            rest.append(save)
    return rest


def place_by_order(steps: Steps, saves: Sequence[Save], early: Sequence[Save]) -> None:
    """Before the numbered steps if given before them, unless its name says that it is the last."""
    best = [save for save in saves if save.name.is_best]
    steps.leave_out(best, "its step is not known")
    placed = [save for save in saves if not save.name.is_best]
    first = [save for save in placed if save in early and not save.name.is_latest]
    lowest, highest = min(steps.saves), max(steps.saves)
    places = [
        *enumerate(first, min(0, lowest - len(first))),
        *enumerate([save for save in placed if save not in first], highest + 1),
    ]
    for number, save in places:
        steps.saves[number] = save
        steps.guessed.add(number)
        steps.notes.append(
            f"{save.label} has no step of its own, and is given the number {number}."
        )
