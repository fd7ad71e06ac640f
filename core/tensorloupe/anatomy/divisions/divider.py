"""Dividing a model's weights by head, expert, channel or layer. It goes by names and shapes."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from tensorloupe.anatomy.divisions.division import By, Division
from tensorloupe.anatomy.divisions.heads import ATTENTION, Heads, divided_by_head, heads_in
from tensorloupe.anatomy.families import layouts
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.patterns import split_at_counters
from tensorloupe.anatomy.names.reading import Reading, reading_between, reading_of
from tensorloupe.anatomy.names.vocabulary import Hint, Purpose, Role
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.tensor.regions import Shape

_WRITERS = (Role.OUTPUT, Role.DOWN)
_FEED_FORWARD = (Role.GATE, Role.UP, Role.GATE_UP, Role.DOWN)
_WEIGHTS = (Purpose.WEIGHT, Purpose.TABLE, Purpose.DATA)


class Site(NamedTuple):
    """Where in a model a weight stands."""

    template: str
    """What it shares with its like in the other layers and experts."""
    numbers: tuple[int, ...]
    """Those in its name, the layer's first, without the expert's."""
    expert: int | None


def site_of(name: str) -> Site:
    pieces = split_at_counters(name)
    reading, numbers = reading_between(tuple(pieces[::2])), list(map(int, pieces[1::2]))
    expert = None if reading.expert_at is None else numbers.pop(reading.expert_at)
    if (layer := reading.fixed_layer) is None:
        return Site(reading.template, tuple(numbers), expert)
    template = re.sub(rf"_{layer}(?=[./])", "_#", reading.template, count=1)
    return Site(template, (layer, *numbers), expert)


class Divider:
    def __init__(self, model: Model, shapes: Mapping[str, Shape], heads: int = 0) -> None:
        """`shapes` are those of the decoded weights. `heads` is the user's count of query heads."""
        self._model, self._shapes, self._heads = model, shapes, heads
        self._known: dict[tuple[By, Reading, Shape], tuple[Division, ...]] = {}

    def divisions(self, by: By, name: str, shape: Shape) -> tuple[Division, ...]:
        """Nothing where it does not divide so, or where that is not sure."""
        reading = reading_of(name)
        if (key := (by, reading, shape)) not in self._known:
            self._known[key] = self._divisions(by, reading, shape) if all(shape) and shape else ()
        found = self._known[key]
        if found and reading.expert_at is not None and by in ("expert", "layer"):
            return (found[0]._replace(first=site_of(name).expert),)
        return found

    def has_heads(self, name: str, shape: Shape) -> bool:
        """Whether it is a weight of attention, whether or not its heads can be told apart."""
        reading = reading_of(name)
        return reading.role in ATTENTION and len(shape) > 1 and reading.as_matrix in _WEIGHTS

    def _divisions(self, by: By, reading: Reading, shape: Shape) -> tuple[Division, ...]:
        role, is_apart = reading.role, reading.expert_at is not None
        whole = Division(role or "", 0, (0,), shape[0], None)
        if by == "layer":
            has_layer = reading.fixed_layer is not None or reading.template.count("#") > is_apart
            return (whole,) if has_layer else ()
        if by == "channel":
            return () if is_apart else self._channels(reading, shape)
        if by == "head":
            return self._by_head(reading, shape)
        if is_apart:
            return (whole,) if len(shape) == 2 else ()
        if role is Role.ROUTER and (inward := self._input_axis(reading, shape)) is not None:
            return (Division(role, 1 - inward, range(shape[1 - inward])),)
        is_stack = len(shape) == 3 and Hint.EXPERTS in reading.hints
        return (Division(role or "", 0, range(shape[0])),) if is_stack else ()

    def _channels(self, reading: Reading, shape: Shape) -> tuple[Division, ...]:
        role, channels = reading.role, self._sizes(reading).channels or self._channel_count
        if role is Role.NORM and len(shape) == 1 and reading.as_vector is Purpose.SCALE:
            axis = None if re.search(layouts.NORMS_OF_HEADS, reading.template) else 0
        elif role in (*ATTENTION, *_FEED_FORWARD) and Hint.EXPERTS not in reading.hints:
            axis = self._input_axis(reading, shape)
            axis = 1 - axis if axis is not None and role in _WRITERS else axis
        else:
            return ()
        fits = axis is not None and shape[axis] == channels
        return (Division(role or "", axis or 0, range(channels)),) if fits else ()

    def _by_head(self, reading: Reading, shape: Shape) -> tuple[Division, ...]:
        role = reading.role
        if role is None or role not in ATTENTION:
            return ()
        if len(shape) == 3 and _leaf(reading) in ("kernel", "#"):  # The heads have an axis.
            axis = int(role is not Role.OUTPUT)
            fits = shape[axis] * shape[axis + 1] == shape[2 - 2 * axis]
            return (Division(role, axis, range(shape[axis])),) if fits else ()
        if (inward := self._input_axis(reading, shape)) is None:
            return ()
        axis, heads = inward if role is Role.OUTPUT else 1 - inward, self._sizes(reading)
        if self._heads:
            length = self._query_lengths.get(_module(reading), shape[1 - axis])
            heads = Heads(self._heads, 0 if length % self._heads else length // self._heads)
        elif heads.channels not in (0, shape[1 - axis]):
            return ()
        settings = self._model.settings
        kind = str(settings["text_config.model_type"] or settings.model_type)
        kind = settings.architecture or kind
        return divided_by_head(role, axis, shape[axis], heads, reading.template, kind)

    def _sizes(self, reading: Reading) -> Heads:
        layout = self._model.layout_of(reading.template)
        return heads_in(layout.settings if layout else self._model.settings, reading.template)

    def _input_axis(self, reading: Reading, shape: Shape) -> int | None:
        """Of a dense layer's matrix. A graph lays its weights out as it pleases."""
        leaf = _leaf(reading)
        if len(shape) != 2 or self._model.is_graph or reading.as_matrix is Purpose.MOMENT:
            return None
        if leaf == "kernel" or (re.search(layouts.CONV1D, reading.template) and self._has_conv1d):
            return 0
        return 1 if leaf.endswith("weight") else None

    @cached_property
    def _examples(self) -> Mapping[Reading, Shape]:
        return {reading_of(name): shape for name, shape in self._shapes.items() if len(shape) == 2}

    @cached_property
    def _has_conv1d(self) -> bool:
        """GPT-2's layers hold their matrices turned. Others have their names, and do not, and
        bitsandbytes turns them back."""
        fused = (s for r, s in self._examples.items() if r.template.endswith("c_attn.weight"))
        rows, columns = next(fused, (0, self._model.settings.model_type == "gpt2"))
        return rows < columns

    @cached_property
    def _query_lengths(self) -> Mapping[str, int]:
        return {
            _module(reading): shape[axis if reading.role is Role.OUTPUT else 1 - axis]
            for reading, shape in self._examples.items()
            if reading.role in (Role.QUERY, Role.OUTPUT)
            and (axis := self._input_axis(reading, shape)) is not None
        }

    @cached_property
    def _channel_count(self) -> int:
        """By the weights that write into the residual stream, if they agree."""
        counts = {
            shape[1 - axis]
            for reading, shape in self._examples.items()
            if reading.role in _WRITERS and (axis := self._input_axis(reading, shape)) is not None
        }
        return counts.pop() if len(counts) == 1 else self._model.settings.count(Term.CHANNELS)


def _leaf(reading: Reading) -> str:
    return re.split("[./]", reading.template)[-1].removesuffix(":0")


def _module(reading: Reading) -> str:
    """That which holds the weight's own."""
    return ".".join(re.split("[./]", reading.template)[:-2])
