"""The modules that a graph's nodes were exported from."""

import ast
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from tensorloupe.tracing.runtimes.graph import Scope

Scopes: TypeAlias = tuple[Scope, ...]

_REPEAT = re.compile(r"(.+)_([0-9]{1,6})")
_DEEPEST = 64


def scopes_of(nodes: Sequence[Any], initializers: Collection[str]) -> list[Scopes]:
    """A node that an optimizer has made names none, and gets what its neighbours share."""
    paths = [_path(node) for node in nodes]
    called = {path[:end] for path in paths if path for end in range(1, len(path) + 1)}
    owners = {name[: dot.start()] for name in initializers for dot in re.finditer(r"\.", name)}
    told = [
        _noted(node) if path is None else _named(path, called, owners)
        for node, path in zip(nodes, paths, strict=True)
    ]
    pairs = list(zip(nodes, told, strict=True))
    makers = {name: scopes for node, scopes in pairs for name in node.output}
    takers = {name: scopes for node, scopes in reversed(pairs) for name in node.input}
    found = []
    for node, scopes in pairs:
        if scopes is None:
            before = next((s for name in node.input if (s := makers.get(name)) is not None), None)
            after = next((s for name in node.output if (s := takers.get(name)) is not None), None)
            scopes = _shared(before or (), after or ())
            makers.update((name, before) for name in node.output)
        found.append(scopes[:_DEEPEST])
    return found


def _path(node: Any) -> tuple[str, ...] | None:
    """From a name such as `/layers.0/mlp/MatMul`, which the TorchScript exporter gives."""
    name = next((name for name in (node.name, *node.output[:1]) if "/" in name), None)
    return None if name is None else tuple(filter(None, name.split("/")[:-1]))[:_DEEPEST]


def _named(path: tuple[str, ...], called: set[tuple[str, ...]], owners: set[str]) -> Scopes:
    *outer, last = path or ("",)
    turn = 0
    # A module's second call is `act_1`, but a module may also be named so.
    repeat = _REPEAT.fullmatch(last)
    if repeat and (*outer, repeat[1]) in called and _dotted(path)[-1] not in owners:
        path, turn = (*outer, repeat[1]), int(repeat[2])
    return tuple(
        Scope(name, turn=turn if (*path[:at], f"{path[at]}_{turn}") in called else 0)
        for at, name in enumerate(_dotted(path))
    )


def _dotted(path: Sequence[str]) -> list[str]:
    """A member of a `Sequential` repeats the name of that: `/layer1/layer1.0/conv`."""
    names: list[str] = []
    for before, part in zip(("", *path), path, strict=False):
        own = part.removeprefix(f"{before}.") if before else part
        names.append(f"{names[-1]}.{own}" if names else own)
    return names


def _noted(node: Any) -> Scopes | None:
    """The Dynamo exporter notes the model, each module within it, and the operation."""
    notes = {note.key: note.value for note in node.metadata_props}
    with suppress(KeyError, SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        names = ast.literal_eval(notes["pkg.torch.onnx.name_scopes"])
        kinds = ast.literal_eval(notes["pkg.torch.onnx.class_hierarchy"])
        modules = zip(names[:-1], kinds, strict=False)
        return tuple(Scope(str(n), str(kind).rpartition(".")[2]) for n, kind in modules if n)
    return None


def _shared(one: Scopes, other: Scopes) -> Scopes:
    pairs = enumerate(zip(one, other, strict=False))
    return one[: next((at for at, (a, b) in pairs if a != b), len(other))]
