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
from itertools import islice
from typing import NamedTuple, TypeVar

from tensorloupe.anatomy.names.patterns import NUMBER
from tensorloupe.tensor.names import SEPARATORS, natural_key, split_name

_K = TypeVar("_K", bound=Hashable)

_SEPARATOR = re.compile(r"[./]")
_WORD = re.compile(r"[^./#]+")
_MOST_NUMBERS = 12
_MOST_PARTS = 32
_NESTED_SHARE = 0.7
_ALIKE_SHARE = 0.6
_MINOR_SHARE = 0.1
# How many values a number must take to be a count: `experts.3` is one sooner than `norm3`.
_SEVERAL = 4
_MANY = 8
_MANY_LEAVES = 17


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

    def number(self, slot: int) -> str:
        return self.pieces[2 * slot + 1]

    def stands_alone(self, slot: int) -> bool:
        """Whether a number is a part of its own, as in `h.3.` and `h_3_`, and not in `fc3.`."""
        before, after = self.pieces[2 * slot][-1:], self.pieces[2 * slot + 2][:1]
        return before in SEPARATORS or before == after == "_"


def find_structure(names: Sequence[str]) -> Structure:
    stacks: list[Stack] = []
    loose: list[int] = []
    pending = [_Name(at, NUMBER.split(name, _MOST_NUMBERS)) for at, name in enumerate(names)]
    while pending:
        pending = _with_first_siblings(pending)
        loose += [name.tensor for name in pending if len(name.pieces) == 1]
        groups = _grouped((n for n in pending if len(n.pieces) > 1), lambda n: n.pieces[0])
        pending = []
        for head, group in groups.items():
            for nested, part in _parts(_without_echo(head, group)).items():
                if nested or _counts_layers(part, len(names)):
                    stacks.append(_stack(head, nested, part))
                else:  # This number is just spelling; a later one may count layers.
                    pending += [_Name(at, ["".join(p[:3]), *p[3:]]) for at, p in part]
    stacks.sort(key=lambda stack: min(place.tensor for place in stack.places))
    return Structure(tuple(stacks), tuple(sorted(loose)))


def _grouped(names: Iterable[_Name], key: Callable[[_Name], _K]) -> dict[_K, list[_Name]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups


def _with_first_siblings(names: list[_Name]) -> list[_Name]:
    """Keras and Haiku count `dense`, `dense_1`, `dense_2`: the first gets its 0."""
    counted = {(n.pieces[0], n.number(0)) for n in names if len(n.pieces) > 1}
    bare = {
        head[:-1]
        for head, number in counted
        if head.endswith("_") and number == "1" and (head, "0") not in counted
    }

    def numbered(name: _Name) -> _Name:
        head, *rest = name.pieces
        for cut in islice(_SEPARATOR.finditer(head), _MOST_PARTS):
            if (stem := head[: cut.start()]) in bare:
                word = split_name(stem)[-1]
                tail = head[cut.start() :]
                before, echo, after = tail.partition(f"/{word}/")
                middle = [f"{before}/{word}_", "0", f"/{after}"] if echo else [tail]
                return _Name(name.tensor, [f"{stem}_", "0", *middle, *rest])
        return name

    return list(map(numbered, names)) if bare else names


def _without_echo(head: str, group: list[_Name]) -> list[_Name]:
    """Keras's HDF5 files name each layer twice: `dense_1/dense_1/kernel:0`."""
    echo = "/" + split_name(head)[-1]
    if not all(len(p) > 3 and p[2].endswith(echo) and p[3] == p[1] for _, p in group):
        return group
    if len({name.number(0) for name in group}) < 2:
        return group
    return [_Name(at, [*p[:2], p[2].removesuffix(echo) + p[4], *p[5:]]) for at, p in group]


def _values(group: Sequence[_Name], slot: int) -> int:
    return len({name.number(slot) for name in group})


def _repeats(group: Sequence[_Name], slot: int) -> bool:
    """Whether at least half of the names recur under another value of their number `slot`."""
    tails = [name.after(slot + 1) for name in group]
    numbers = (name.number(slot) for name in group)
    occurrences = Counter(tail for tail, _ in set(zip(tails, numbers, strict=True)))
    return 2 * sum(occurrences[tail] > 1 for tail in tails) >= len(group)


def _counts_layers(group: list[_Name], total: int) -> bool:
    """`fc1` and `fc2` are the layers of a small network, but a mere detail of a large one."""
    values = _values(group, 0)
    if not any(name.after(1) for name in group):  # Keras's vars/0 to vars/3 are one layer.
        return values > _SEVERAL or (values > 1 and len(group) == total)
    is_minor = len(group) < _MINOR_SHARE * total and not group[0].stands_alone(0)
    return not (is_minor and values < _SEVERAL) and _repeats(group, 0)


def _parts(group: list[_Name]) -> dict[str, list[_Name]]:
    """The names by the text before a second number that counts layers too; the rest under ""."""
    inner = _grouped((name for name in group if len(name.pieces) > 3), lambda n: n.pieces[2])
    nested = {text: names for text, names in inner.items() if _are_blocks(names)}
    roles = len({name.after(1) for names in nested.values() for name in names})
    if roles < _NESTED_SHARE * len({name.after(1) for name in group}) or not _repeats(group, 0):
        return {"": group}
    return _grouped(group, lambda n: n.pieces[2] if n.pieces[2] in nested and n.pieces[3:] else "")


def _are_blocks(names: list[_Name]) -> bool:
    """Whether the second number counts alike blocks, and not the unlike steps of one."""
    are_leaves = not all(name.after(2) for name in names)
    if are_leaves or not (names[0].stands_alone(1) or _values(names, 1) >= _MANY):
        return False
    blocks = {(name.number(0), name.number(1), name.after(2)) for name in names}
    commonest = max(Counter(tail for _, _, tail in blocks).values())
    return commonest >= _ALIKE_SHARE * len({block[:2] for block in blocks}) and _repeats(names, 1)


def _stack(head: str, nested: str, group: list[_Name]) -> Stack:
    depth = 2 if nested else 1
    folded = set(_folded_slots(group, depth))
    labelled = []
    for tensor, pieces in group:
        role = list(pieces[2 * depth :])
        for slot in range(depth, len(pieces) // 2):
            if tuple(pieces[2 : 2 * slot + 1 : 2]) in folded:
                role[2 * (slot - depth) + 1] = "*"
        text = "".join(role)
        layer = ".".join(pieces[1 : 2 * depth : 2])
        labelled.append((tensor, layer, text[1:]))  # Without the separator after the number.
    layers = _numbered(layer for _, layer, _ in labelled)
    roles = _numbered(role for _, _, role in labelled)
    places = tuple(Place(tensor, layers[layer], roles[role]) for tensor, layer, role in labelled)
    pattern = f"{head}#{nested}#" if nested else f"{head}#"
    return Stack(pattern, tuple(layers), tuple(roles), places)


def _folded_slots(group: list[_Name], first: int) -> Iterator[tuple[str, ...]]:
    """The texts that lead up to each number that counts many alike things inside a layer."""
    for slot in range(first, max(len(name.pieces) for name in group) // 2):
        leads = defaultdict(list)
        for name in group:
            if len(name.pieces) > 2 * slot + 1:
                leads[tuple(name.pieces[2 : 2 * slot + 1 : 2])].append(name)
        for lead, names in leads.items():
            tails = {name.after(slot + 1) for name in names}
            if tails == {""}:  # Numbered leaves are different roles.
                fewest = _MANY_LEAVES
            else:  # An expert has modules inside; a step of an `nn.Sequential`, just its tensors.
                has_modules = any(len(_WORD.findall(tail)) > 1 for tail in tails)
                fewest = _SEVERAL if has_modules and names[0].stands_alone(slot) else _MANY
            if _values(names, slot) >= fewest and _repeats(names, slot):
                yield lead


def _numbered(labels: Iterable[str]) -> dict[str, int]:
    ordered = sorted(dict.fromkeys(labels), key=natural_key)
    return {label: at for at, label in enumerate(ordered)}
