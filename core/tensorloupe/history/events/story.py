"""Events of a run in words: who took part, and the story that they make together."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import NamedTuple

from tensorloupe.history.figures import History
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import SEPARATORS
from tensorloupe.tensor.text import listed

_MOST_CLAUSES = 5
_WHOLE_MODEL = ("", "model", "module", "state_dict", "state")


class Event(NamedTuple):
    finding: Finding
    clause: str = ""
    """Its part of the story, if it has one."""


def subject(group: Sequence[str], everyone: Sequence[str], leader: str = "") -> str:
    """A group of tensors in a few words: by its module, if it is all of one, or by a leader."""
    if len(group) <= 2:
        return " and ".join([leader or group[0], *group[1:]])
    if len(group) == len(everyone):
        return f"all {len(group):,} tensors"
    shared = commonprefix(group)  # noqa: RUF071  These are no paths.
    start = shared[: max(map(shared.rfind, SEPARATORS)) + 1]
    module = start[:-1]
    if module and sum(name.startswith(start) for name in everyone) == len(group):
        return f"the {len(group):,} tensors of {module}"
    if leader:
        return f"{leader} and {len(group) - 1:,} more"
    return f"{len(group):,} tensors" + f" in {module}" * (module not in _WHOLE_MODEL)


def message(clause: str, group: Sequence[str], *more: str) -> str:
    """The clause as a sentence, with some names if it has none, and further sentences."""
    if len(group) > 2:  # Else it starts with a name, whose case must stay.
        clause = f"{clause[0].upper()}{clause[1:]}: {listed(group, 3)}"
    return " ".join(filter(None, (f"{clause}.", *more)))


def story(history: History, events: Sequence[Event], *, may_have_frozen: bool) -> str:
    done = [step for step in history.steps if not step.pending]
    if not (done and history.names):
        return "No tensor could be read." if done else "No step has been measured yet."
    first, last = done[0].number, done[-1].number
    span = f"From step {first:,} to {last:,}" if len(done) > 1 else f"At step {first:,}"
    told = [event for event in events if event.clause]
    gravest = sorted(told, key=lambda event: event.finding.severity != "critical")[:_MOST_CLAUSES]
    clauses = [event.clause for event in told if event in gravest]
    if len(clauses) > 1:
        clauses[-1] = f"then {clauses[-1]}"
    if told and all(event.finding.severity == "info" for event in told):
        clauses[-1] += ", but nothing exploded or turned NaN"
    if not clauses and may_have_frozen:
        clauses = ["nothing exploded or turned NaN", "whether anything froze cannot be told"]
    if not clauses:
        clauses = ["nothing exploded, froze or turned NaN" if len(done) > 1 else "nothing is NaN"]
    unread = [step for step in done if step.problem and step.source is not None]
    if unread:
        clauses[-1] += f" ({text.counted(len(unread), 'checkpoint')} could not be read in full)"
    return f"{span}, {'; '.join(clauses)}."
