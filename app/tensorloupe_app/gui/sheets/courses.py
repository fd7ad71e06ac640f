"""What the sheets of traces share: a figure along each pass, and the text of tokens."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from tensorloupe.report.view.scales import Measure
from tensorloupe.tensor.calls import Phase, Trace
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.text import printable


class Course(NamedTuple):
    """The values of one pass, in their order of execution."""

    number: int
    phase: Phase
    measure: Measure
    rows: Array
    """The sheet's."""
    figures: Array
    """Infinite where a value is not finite, and NaN while it is unknown."""
    tones: Sequence[str]
    modules: Sequence[str]
    band: tuple[Array, Array] | None = None
    ceiling: tuple[float, str] | None = None
    """A level to rule, and what it means."""
    mark: tuple[int, str] | None = None
    """The place where it goes wrong, and a few words on it."""
    keys: Sequence[tuple[str, str]] = ()
    """What the tones mean."""


@runtime_checkable
class Coursed(Protocol):
    """A sheet of traces."""

    def passes(self) -> Sequence[tuple[int, Phase]]:
        """The one to begin with comes first."""

    def course(self, number: int, phase: Phase) -> Course: ...

    def describe(self, row: int) -> str: ...


def token_text(token: int, traces: Iterable[Trace | None]) -> str:
    """▁ stands for a space, as it does in an embedding's rows. Without a text, it is its id."""
    texts = (trace.tokens[token] for trace in traces if trace and token in trace.tokens)
    return printable(next(texts, f"#{token}").replace(" ", "▁"))
