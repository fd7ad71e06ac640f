"""Modules for llama.cpp's flat graph, from the names of its nodes and of their weights."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tensorloupe.tracing.runtimes.graph import Node, Scope, numbered

PRODUCTS = ("MUL_MAT", "MUL_MAT_ID")

_NORMS = ("NORM", "RMS_NORM", "GROUP_NORM")
_WEIGHT = re.compile(r"(?:blk\.([0-9]+)\.)?(.+?)(\.weight|\.bias)?")
_NODE = re.compile(r"(.*?)(?:-([0-9]+))?( \(.*\))?")
_PARTS = {"attn": "Attention", "ffn": "FeedForward"}
_AFTER_PART = re.compile(r"post|_out(put)?_norm|attn_norm|ffn_norm")


class Computed(NamedTuple):
    label: str
    layer: int | None
    op: str
    inputs: tuple[str, ...]
    weights: tuple[str, ...]
    output: str
    precision: float


def label_of(
    name: str, op: str, weights: Sequence[str], before: Sequence[Computed]
) -> tuple[int | None, str]:
    """Its block, and what it is called in there. A node without a name goes with the one before."""
    named = _NODE.fullmatch(name)
    label, number = (named[1], named[2]) if named else ("", None)
    is_nameless = not label or re.fullmatch("(node|leaf)_[0-9]+", label) is not None
    if weights and (weight := _WEIGHT.fullmatch(weights[0])) and weight[3]:
        is_table = weight[1] is None and op == "ROPE"
        number = number if is_table else weight[1]
    elif number is None and is_nameless and before:
        return before[-1].layer, op.lower()
    return None if number is None else int(number), op.lower() if is_nameless else label


def nodes_of(computed: Sequence[Computed]) -> Iterator[tuple[Node, tuple[str, ...]]]:
    """Each with the weights that it uses."""
    layers = _layers(computed := _enclosed(computed))
    stems = {each.output: stem for stem in layers for each in stem.nodes}
    parts: dict[str, str] = {}
    taken: Counter[str] = Counter()
    for each in computed:
        layer = stems.get(each.output)
        parts[each.output] = part = _part(each, layer.name if layer else "", parts)
        number = (layer.nodes[-1] if layer else each).layer  # A norm's name may be off.
        block = "" if number is None else f"blk.{number}"
        scopes = [Scope(block, "Block")] if block else []
        if block and part:
            scopes.append(Scope(f"{block}.{part}", _PARTS[part]))
        if layer is None:
            module = ".".join([*(scope.module for scope in scopes[-1:]), each.label])
        else:
            module = f"{block}.{layer.name}" if block else layer.name
            if len(layer.nodes) > 1:
                scopes.append(Scope(module, layer.nodes[0].op))
                module += f".{each.op.lower()}"
        taken[module] += 1
        if taken[module] > 1:
            module += f"_{taken[module]}"
        inputs, outputs = numbered(each.inputs), numbered([each.output])
        yield Node(module, each.op, tuple(scopes), inputs, outputs, each.precision), each.weights


def _enclosed(computed: Sequence[Computed]) -> list[Computed]:
    """A node that names no block, between two of one block, is of that block too."""
    nodes = list(computed)
    placed = [at for at, each in enumerate(nodes) if each.layer is not None]
    for start, stop in pairwise(placed):
        if (layer := nodes[start].layer) == nodes[stop].layer:
            nodes[start:stop] = [each._replace(layer=layer) for each in nodes[start:stop]]
    return nodes


class _Layer(NamedTuple):
    """The nodes that use one weight and its bias: a product and a sum, or a norm and its gain."""

    name: str
    nodes: list[Computed]


def _layers(computed: Sequence[Computed]) -> list[_Layer]:
    layers: list[_Layer] = []
    makers = {each.output: each for each in computed}
    ends: dict[str, _Layer] = {}
    for each in computed:
        weight = _WEIGHT.fullmatch(each.weights[0]) if each.weights else None
        if not weight or each.op == "ROPE":
            continue
        name, source = weight[2], makers.get(each.inputs[0])
        if name == "token_embd" and each.op in PRODUCTS:  # The head is tied to it.
            name = "output"
        layer = ends.get(each.inputs[0])
        if layer is None or layer.name != name:
            is_gain = source and source.op in _NORMS and each.op == "MUL"
            layers.append(layer := _Layer(name, [source] if source and is_gain else []))
        layer.nodes.append(each)
        ends[each.output] = layer
    return layers


def _part(node: Computed, layer: str, parts: dict[str, str]) -> str:
    """A part begins with a product of its own, and ends where it meets something from outside."""
    start = layer.partition("_")[0]
    if node.op in PRODUCTS and start in _PARTS:
        return start
    sources = {parts[tensor] for tensor in node.inputs if tensor in parts}
    return sources.pop() if len(sources) == 1 and not _AFTER_PART.search(layer) else ""
