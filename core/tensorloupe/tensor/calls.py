"""A trace: the calls that a model made as it ran. Their values are tensors of a snapshot."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from tensorloupe.tensor.regions import Shape

Phase: TypeAlias = Literal["forward", "backward"]


class Port(NamedTuple):
    """One tensor that went into a call, or came out of it."""

    slot: str
    """An argument's name, or a place in the result, such as `attention_mask`, `0` or `logits`."""
    tensor: str
    """Its name in the snapshot. A tensor that is handed on unchanged keeps its name."""


class Sketch(NamedTuple):
    """Enough of a weight, or of its gradient, to tell whether another is the same.

    The weight is taken as a matrix of its first axis by all the others. A vector is one column.
    """

    name: str
    """Within its module, such as `bias`."""
    shape: Shape
    dtype: str
    """As it is stored: a numpy or ml_dtypes name, or a block type such as Q8_0."""
    norm: float | None
    """None, like the sums, if its values could not be had."""
    row_sums: str | None
    """The name of a vector in the snapshot."""
    column_sums: str | None
    error: float = 0.0
    """If it is quantized, the relative error that its type makes as a rule."""


@dataclass(frozen=True, slots=True)
class Call:
    """One run of a module, or of a graph's node.

    A backward call takes the gradients of its module's outputs, and gives those of its inputs, each
    in the same slot. The latter are only what flows through this call.
    """

    module: str
    """As `named_modules()` names it, so the model itself has no name."""
    kind: str
    """Its class or its operation. Empty for a lone value."""
    parent: int | None
    """The place, in its pass, of the call that it ran within."""
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    precision: float = 0.0
    """If it computed more coarsely than its tensors' types show, the relative step of that."""
    gradients: tuple[Sketch, ...] = ()
    """In a backward call, those of the module's own weights."""
    ended: bool = True
    """Not if an exception cut it short."""


@dataclass(frozen=True, slots=True)
class Pass:
    number: int
    """From 0. A backward pass has that of its forward pass."""
    phase: Phase
    calls: tuple[Call, ...]
    """In the order in which they began, so a call comes before those within it."""


@dataclass(frozen=True, eq=False)
class Trace:
    passes: tuple[Pass, ...]
    weights: Mapping[str, tuple[Sketch, ...]] = field(default_factory=dict)
    """By module. A call has those that it used itself, and not those of calls within it."""
    tokens: Mapping[int, str] = field(default_factory=dict)
    """The text of the token ids that occur, and of the likeliest next ones, where it is known."""
    model: str = ""
    """The source that was run, if there was one."""
    runtime: str = ""
    """For people, such as `torch 2.13.0`."""
    cut_short: str = ""
    """Why it does not hold all that was to run, as a clause, such as `its budget was used up`."""

    def sketches(self) -> Iterator[Sketch]:
        for own in self.weights.values():
            yield from own
        for each in self.passes:
            for call in each.calls:
                yield from call.gradients
