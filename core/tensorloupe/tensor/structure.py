"""The repeated structure of a model, layer by role, found from its tensors' names alone.

A number in a name marks a repeat when the names that follow it recur under other numbers:
`h.0.mlp.weight` and `h.1.mlp.weight` are two layers with one role. A second number lengthens the
layer's label if nearly every role has it (ResNet's stages), is folded into `*` if it counts many
alike things inside a layer (experts), and otherwise stays part of the role (T5's sublayers).
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from tensorloupe.tensor.names import SEPARATORS, natural_key

_K = TypeVar("_K", bound=Hashable)

_NUMBER = re.compile(r"(?<![0-9])([0-9]+)(?=[./]|$)")
_MOST_NUMBERS = 12
_NESTED_SHARE = 0.7
_FEWEST_FOLDED = 4
_FEWEST_FOLDED_LEAVES = 17


class Place(NamedTuple):
    tensor: int
    """Its position among the names."""
    layer: int
    role: int


@dataclass(frozen=True, slots=True)
class Stack:
    """Layers that repeat. Several tensors share a place where a role has a `*`."""

    pattern: str
    """Such as `encoder.block.#`."""
    layers: tuple[str, ...]
    roles: tuple[str, ...]
    places: tuple[Place, ...]


class Structure(NamedTuple):
    stacks: tuple[Stack, ...]
    loose: tuple[int, ...]
    """The tensors outside any repeat."""


class _Name(NamedTuple):
    tensor: int
    pieces: Sequence[str]
    """Text and numbers by turns, with text first and last."""

    def after(self, numbers: int) -> str:
        """What follows so many numbers, with later ones blanked out."""
        return "#".join(self.pieces[2 * numbers :: 2])


def find_structure(names: Sequence[str]) -> Structure:
    stacks: list[Stack] = []
    loose: list[int] = []
    pending = [_Name(at, _NUMBER.split(name, _MOST_NUMBERS)) for at, name in enumerate(names)]
    while pending:
        loose += [name.tensor for name in pending if len(name.pieces) == 1]
        groups = _grouped((n for n in pending if len(n.pieces) > 1), lambda n: n.pieces[0])
        pending = []
        for head, group in groups.items():
            if _repeats(group, 0):
                stacks.append(_stack(head, group))
            else:  # This number is just spelling; a later one may count layers.
                pending += [_Name(at, ["".join(p[:3]), *p[3:]]) for at, p in group]
    stacks.sort(key=lambda stack: min(place.tensor for place in stack.places))
    return Structure(tuple(stacks), tuple(sorted(loose)))


def _grouped(names: Iterable[_Name], key: Callable[[_Name], _K]) -> dict[_K, list[_Name]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups


def _repeats(group: Sequence[_Name], slot: int) -> bool:
    """Whether at least half of the names recur under another value of their number `slot`."""
    tails = [name.after(slot + 1) for name in group]
    numbers = (name.pieces[2 * slot + 1] for name in group)
    occurrences = Counter(tail for tail, _ in set(zip(tails, numbers, strict=True)))
    return 2 * sum(occurrences[tail] > 1 for tail in tails) >= len(group)


def _stack(head: str, group: list[_Name]) -> Stack:
    nested = _nested_repeat(group)
    folded = set(_folded_slots(group))
    labelled = []
    for name in group:
        pieces = name.pieces
        depth = 2 if len(pieces) > 3 and pieces[2] == nested else 1
        role = list(pieces[2 * depth :])
        for slot in range(depth, len(pieces) // 2):
            if tuple(pieces[2 : 2 * slot + 1 : 2]) in folded:
                role[2 * (slot - depth) + 1] = "*"
        layer = ".".join(pieces[1 : 2 * depth : 2])
        labelled.append((name.tensor, layer, "".join(role).lstrip(SEPARATORS)))
    layers = _numbered(layer for _, layer, _ in labelled)
    roles = _numbered(role for _, _, role in labelled)
    places = tuple(Place(tensor, layers[layer], roles[role]) for tensor, layer, role in labelled)
    pattern = f"{head}#{nested}#" if nested else f"{head}#"
    return Stack(pattern, tuple(layers), tuple(roles), places)


def _nested_repeat(group: list[_Name]) -> str | None:
    """The text before a second number that counts layers too, if there is one."""
    roles = len({name.after(1) for name in group})
    inner = _grouped((name for name in group if len(name.pieces) > 3), lambda n: n.pieces[2])
    for text, names in inner.items():
        tails = {name.after(2) for name in names}
        whole_part = text[-1] in SEPARATORS and "" not in tails
        if whole_part and len(tails) >= _NESTED_SHARE * roles and _repeats(names, 1):
            return text
    return None


def _folded_slots(group: list[_Name]) -> Iterator[tuple[str, ...]]:
    """The texts that lead up to each number that counts many alike things inside a layer."""
    for slot in range(1, max(len(name.pieces) for name in group) // 2):
        leads = defaultdict(list)
        for name in group:
            if len(name.pieces) > 2 * slot + 1:
                leads[tuple(name.pieces[2 : 2 * slot + 1 : 2])].append(name)
        for lead, names in leads.items():
            # Numbered leaves, such as Keras's vars/0 to vars/3, are different roles.
            are_leaves = not any(name.after(slot + 1) for name in names)
            fewest = _FEWEST_FOLDED_LEAVES if are_leaves else _FEWEST_FOLDED
            if len({n.pieces[2 * slot + 1] for n in names}) >= fewest and _repeats(names, slot):
                yield lead


def _numbered(labels: Iterable[str]) -> dict[str, int]:
    ordered = sorted(dict.fromkeys(labels), key=natural_key)
    return {label: at for at, label in enumerate(ordered)}
