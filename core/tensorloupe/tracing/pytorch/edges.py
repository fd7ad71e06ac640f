"""Where gradients enter and leave a call, in autograd's graph. The graph is only read."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from tensorloupe.live.probe.tensors import Tensor, torch
from tensorloupe.tensor.regions import Shape

Node: TypeAlias = Any


class Window(NamedTuple):
    """Where a view lies in its base.

    Changing a view in place takes the view's own node out of the graph. Gradients then flow to the
    base's node, in the base's shape.
    """

    base_strides: Shape
    shape: Shape
    strides: Shape
    offset: int

    def cut(self, gradient: Tensor) -> Tensor:
        laid_out = gradient.new_empty_strided(gradient.shape, self.base_strides).copy_(gradient)
        return laid_out.as_strided(self.shape, self.strides, self.offset)


class End(NamedTuple):
    """What a tensor's gradient flows into, as of one moment."""

    node: Node
    """None for a leaf."""
    key: Hashable
    base: Node = None
    base_key: Hashable = None
    window: Window | None = None
    is_all_of_base: bool = False


def end_of(tensor: Tensor) -> End:
    node, base = tensor.grad_fn, tensor._base
    if node is None:
        return End(None, id(tensor))
    key = node, tensor.output_nr
    if base is None or base.grad_fn is None or base.dtype != tensor.dtype or tensor.is_nested:
        return End(node, key)
    offset = tensor.storage_offset() - base.storage_offset()
    window = Window(base.stride(), tuple(tensor.shape), tensor.stride(), offset)
    is_all = tensor.numel() == base.numel() and 0 not in tensor.stride()
    return End(node, key, base.grad_fn, (base.grad_fn, base.output_nr), window, is_all)


def next_number() -> int:
    """Of the next node that this thread makes."""
    return int(torch().autograd._get_sequence_nr())


class Edge(NamedTuple):
    node: Node
    place: int
    """Among the gradients that the node gives."""
    key: Hashable
    """As an `End` has it."""
    weight: int | None
    """The id of the leaf that it leads to, also by way of a cast."""


def edges_out(outputs: Sequence[Node], since: int) -> Iterator[Edge]:
    """From the nodes that were made since number `since` to older ones, and to leaves."""
    inside = range(since, next_number())
    waiting = [node for node in dict.fromkeys(outputs) if node._sequence_nr() in inside]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        for index, (target, number) in enumerate(node.next_functions):
            if target is None:
                continue
            if (leaf := _leaf_of(target)) is not None:
                yield Edge(node, index, leaf, None if _is_cast(node) else leaf)
                continue
            # Autocast casts a weight once for all calls, so a call's share is what enters the cast.
            weight = _leaf_of(target.next_functions[0][0]) if _is_cast(target) else None
            is_inside = target._sequence_nr() in inside
            if weight is not None or not is_inside:
                yield Edge(node, index, (target, number), weight)
            if is_inside and target not in seen:
                seen.add(target)
                waiting.append(target)


def _leaf_of(node: Node) -> int | None:
    return id(node.variable) if type(node).__name__ == "AccumulateGrad" else None


def _is_cast(node: Node) -> bool:
    return type(node).__name__ == "ToCopyBackward0"
