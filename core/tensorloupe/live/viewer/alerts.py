"""A process's alerts as events of its history. One fault may raise hundreds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensorloupe.history.events.story import Event
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, facts_of, has_step, restated, spelled
from tensorloupe.tensor.text import listed

_APART = 3
"""Of one kind and step, how many are told one by one."""
_MOST_STEPS = 4
"""Of one kind, the steps that are told."""


def alert_events(alerts: Sequence[Finding]) -> Iterator[Event]:
    """The first of each kind has its headline in the story."""
    kinds: dict[tuple[str, str], dict[int | None, list[Finding]]] = {}
    for alert in alerts:
        kinds.setdefault((alert.kind, alert.severity), {}).setdefault(alert.step, []).append(alert)
    for steps in kinds.values():
        groups = list(steps.values())
        told = [alert for group in groups[:_MOST_STEPS] for alert in _merged(group)]
        if later := groups[_MOST_STEPS:]:
            again = f"Such alerts came at {text.counted(len(later), 'later step')} too."
            told[-1] = restated(told[-1], facts_of(told[-1]).followed_by(again))
        yield Event(_dated(told[0]), _clause(told[0]) if told[0].severity != "info" else "")
        yield from (Event(_dated(alert)) for alert in told[1:])


def _merged(group: list[Finding]) -> list[Finding]:
    if len(group) <= _APART:
        return group
    first = group[0]
    names = tuple(dict.fromkeys(name for alert in group for name in alert.tensors))
    facts = facts_of(first)
    if others := names[len(first.tensors) :]:
        facts = facts.followed_by(f"The same step has such alerts for {listed(others, 3)}.")
    return [replace(restated(first, facts), tensors=names)]


def _clause(alert: Finding) -> str:
    facts = facts_of(alert)
    clause = spelled(facts.headline) or f"an alert of kind {alert.kind} was raised"
    if not facts.starts_with_name:
        clause = clause[0].lower() + clause[1:]
    is_dated = alert.step is None or has_step(facts.headline)
    return clause if is_dated else f"{clause} at step {alert.step:,}"


def _dated(alert: Finding) -> Finding:
    facts = facts_of(alert)
    if alert.step is None or has_step(facts.words):
        return alert
    headline = "Step ", alert.step, ": ", *facts.headline
    return restated(alert, replace(facts, headline=headline, starts_with_name=False))
