"""A process's alerts as events of its history. One fault may raise hundreds."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensorloupe.history.events.story import Event
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.text import listed

_APART = 3
"""Of one kind and step, how many are told one by one."""
_MOST_STEPS = 4
"""Of one kind, the steps that are told."""
_DETAIL = re.compile(r", (?!\d)")
_OPENERS = re.compile(r"(The|An?|All|Its?|No|In|At|On|Before|After) ")


def alert_events(alerts: Sequence[Finding]) -> Iterator[Event]:
    """The first of each kind has its first sentence in the story."""
    kinds: dict[tuple[str, str], dict[int | None, list[Finding]]] = {}
    for alert in alerts:
        kinds.setdefault((alert.kind, alert.severity), {}).setdefault(alert.step, []).append(alert)
    for steps in kinds.values():
        groups = list(steps.values())
        told = [alert for group in groups[:_MOST_STEPS] for alert in _merged(group)]
        if later := groups[_MOST_STEPS:]:
            again = f"Such alerts came at {text.counted(len(later), 'later step')} too."
            told[-1] = replace(told[-1], message=f"{told[-1].message} {again}")
        yield Event(_dated(told[0]), _clause(told[0]) if told[0].severity != "info" else "")
        yield from (Event(_dated(alert)) for alert in told[1:])


def _merged(group: list[Finding]) -> list[Finding]:
    if len(group) <= _APART:
        return group
    first = group[0]
    names = tuple(dict.fromkeys(name for alert in group for name in alert.tensors))
    others = names[len(first.tensors) :]
    also = f" The same step has such alerts for {listed(others, 3)}." if others else ""
    return [replace(first, tensors=names, message=first.message + also)]


def _clause(alert: Finding) -> str:
    clause = alert.message.partition(". ")[0].removesuffix(".")
    if _OPENERS.match(clause):  # Else it starts with a name, whose case must stay.
        clause = clause[0].lower() + clause[1:]
    if _is_dated(alert.step, clause):
        return clause
    return f"{_DETAIL.split(clause)[0]} at step {alert.step:,}"


def _dated(alert: Finding) -> Finding:
    if _is_dated(alert.step, alert.message):
        return alert
    return replace(alert, message=f"Step {alert.step:,}: {alert.message}")


def _is_dated(step: int | None, words: str) -> bool:
    return step is None or re.search(r"\bsteps? \d", words) is not None
