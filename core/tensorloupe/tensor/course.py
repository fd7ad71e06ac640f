"""The values of a trace in the order in which they came about."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorloupe.tensor.calls import Call, Pass, Trace


class Moment(NamedTuple):
    """Where a value first appears."""

    tensor: str
    run: Pass
    maker: Call | None
    """The call whose own code made it. None for what the model was given."""


def course_of(trace: Trace) -> list[Moment]:
    """Each value once. The sums of a weight's gradient come as its call ends."""
    first: dict[str, Moment] = {}
    for run in trace.passes:
        for tensor, maker in _appearances(run):
            first.setdefault(tensor, Moment(tensor, run, maker))
    return list(first.values())


def _appearances(run: Pass) -> Iterator[tuple[str, Call | None]]:
    within: dict[int | None, list[int]] = {}
    for place, call in enumerate(run.calls):
        within.setdefault(call.parent, []).append(place)

    def visit(parent: int | None) -> Iterator[tuple[str, Call | None]]:
        for place in within.get(parent, ()):
            call = run.calls[place]
            for port in call.inputs:
                yield port.tensor, None if parent is None else run.calls[parent]
            yield from visit(place)
            yield from ((port.tensor, call) for port in call.outputs)
            for sketch in call.gradients:
                yield from ((sums, call) for sums in (sketch.row_sums, sketch.column_sums) if sums)

    return visit(None)


def title_of(run: Pass) -> str:
    return f"{'backward ' * (run.phase == 'backward')}pass {run.number:,}"
