"""The repeated structure of a model, layer by role, found from its tensors' names alone.

A number in a name marks a repeat when the names that follow it recur under other numbers:
`h.0.mlp.weight` and `h.1.mlp.weight` are two layers with one role. A second number lengthens the
layer's label if nearly every role has it (ResNet's stages), is folded into `*` if it counts many
alike things inside a layer (experts), and otherwise stays part of the role (T5's sublayers).
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import NamedTuple, TypeVar

import numpy as np

from tensorloupe.anatomy.names.patterns import NUMBER
from tensorloupe.tensor.dtypes import Array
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


@dataclass(frozen=True, slots=True, eq=False)
class Stack:
    """Layers that repeat. Several tensors share a place where a role has a `*`."""

    pattern: str
    """Such as `encoder.block.#`."""
    layers: tuple[str, ...]
    roles: tuple[str, ...]
    tensors: Array
    """Their positions among the names, in rising order."""
    in_layers: Array
    in_roles: Array

    @property
    def places(self) -> Iterator[Place]:
        return map(Place, self.tensors.tolist(), self.in_layers.tolist(), self.in_roles.tolist())


class Structure(NamedTuple):
    stacks: tuple[Stack, ...]
    loose: tuple[int, ...]
    """The tensors outside any repeat."""


class _Kin(NamedTuple):
    """The names that differ only in their numbers. A model has few, however many tensors."""

    texts: tuple[str, ...]
    """What lies around the numbers."""
    tensors: Sequence[int]
    numbers: Sequence[Sequence[str]]
    """A column for each."""

    def after(self, numbers: int) -> str:
        """What follows so many numbers, with later ones blanked out."""
        return "#".join(self.texts[numbers:])

    def stands_alone(self, slot: int) -> bool:
        """Whether a number is a part of its own, as in `h.3.` and `h_3_`, and not in `fc3.`."""
        before, after = self.texts[slot][-1:], self.texts[slot + 1][:1]
        return before in SEPARATORS or before == after == "_"


def find_structure(names: Sequence[str]) -> Structure:
    stacks: list[Stack] = []
    loose: list[int] = []
    pending = _kin_of(enumerate(NUMBER.split(name, _MOST_NUMBERS) for name in names))
    while pending:
        pending = _with_first_siblings(pending)
        loose += (tensor for kin in pending if not kin.numbers for tensor in kin.tensors)
        groups = _grouped((kin for kin in pending if kin.numbers), lambda kin: kin.texts[0])
        pending = []
        for head, group in groups.items():
            for nested, part in _parts(_without_echo(head, group)).items():
                if nested or _counts_layers(part, len(names)):
                    stacks.append(_stack(head, nested, part))
                else:  # This number is just spelling; a later one may count layers.
                    pending += _kin_of((at, ["".join(p[:3]), *p[3:]]) for at, p in _pieces(part))
    stacks.sort(key=lambda stack: stack.tensors[0])
    return Structure(tuple(stacks), tuple(sorted(loose)))


def _kin_of(names: Iterable[tuple[int, list[str]]]) -> list[_Kin]:
    """Each name is its position, and text and numbers by turns, with text first and last."""
    found: dict[tuple[str, ...], tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
    for at, pieces in names:
        tensors, numbers = found[tuple(pieces[::2])]
        tensors.append(at)
        numbers += map(sys.intern, pieces[1::2])
    return [
        _Kin(texts, tensors, [numbers[slot :: len(texts) - 1] for slot in range(len(texts) - 1)])
        for texts, (tensors, numbers) in found.items()
    ]


def _pieces(group: Sequence[_Kin]) -> list[tuple[int, list[str]]]:
    return sorted(
        (at, [*chain.from_iterable(zip(texts, own, strict=False)), texts[-1]])
        for texts, tensors, numbers in group
        for at, *own in zip(tensors, *numbers, strict=True)
    )


def _grouped(group: Iterable[_Kin], key: Callable[[_Kin], _K]) -> dict[_K, list[_Kin]]:
    groups = defaultdict(list)
    for kin in group:
        groups[key(kin)].append(kin)
    return groups


def _with_first_siblings(group: list[_Kin]) -> list[_Kin]:
    """Keras and Haiku count `dense`, `dense_1`, `dense_2`: the first gets its 0."""
    heads = (kin for kin in group if kin.numbers and kin.texts[0].endswith("_"))
    counted = {(kin.texts[0], n) for kin in heads for n in set(kin.numbers[0])}
    bare = {head[:-1] for head, number in counted if number == "1" and (head, "0") not in counted}

    def numbered(kin: _Kin) -> _Kin:
        head, *rest = kin.texts
        for cut in islice(_SEPARATOR.finditer(head), _MOST_PARTS):
            if (stem := head[: cut.start()]) in bare:
                word = split_name(stem)[-1]
                tail = head[cut.start() :]
                before, echo, after = tail.partition(f"/{word}/")
                middle = [f"{before}/{word}_", f"/{after}"] if echo else [tail]
                zeros = [["0"] * len(kin.tensors)] * len(middle)
                return _Kin((f"{stem}_", *middle, *rest), kin.tensors, [*zeros, *kin.numbers])
        return kin

    return list(map(numbered, group)) if bare else group


def _without_echo(head: str, group: list[_Kin]) -> list[_Kin]:
    """Keras's HDF5 files name each layer twice: `dense_1/dense_1/kernel:0`."""
    echo = "/" + split_name(head)[-1]
    if not all(n[1:] and t[1].endswith(echo) and n[0] == n[1] for t, _, n in group):
        return group
    if _values(group, 0) < 2:
        return group
    return [
        _Kin((t[0], t[1].removesuffix(echo) + t[2], *t[3:]), tensors, [n[0], *n[2:]])
        for t, tensors, n in group
    ]


def _size(group: Iterable[_Kin]) -> int:
    return sum(len(kin.tensors) for kin in group)


def _values(group: Sequence[_Kin], slot: int) -> int:
    """How many a number takes, counted no further than any rule asks."""
    seen = set()
    for value in chain.from_iterable(kin.numbers[slot] for kin in group):
        seen.add(value)
        if len(seen) == _MANY_LEAVES:
            break
    return len(seen)


def _repeats(group: Sequence[_Kin], slot: int) -> bool:
    """Whether at least half of the names recur under another value of their number `slot`."""
    tails = _grouped(group, lambda kin: kin.after(slot + 1)).values()
    return 2 * sum(_size(alike) for alike in tails if _values(alike, slot) > 1) >= _size(group)


def _counts_layers(group: list[_Kin], total: int) -> bool:
    """`fc1` and `fc2` are the layers of a small network, but a mere detail of a large one."""
    values, size = _values(group, 0), _size(group)
    if not any(kin.after(1) for kin in group):  # Keras's vars/0 to vars/3 are one layer.
        return values > _SEVERAL or (values > 1 and size == total)
    is_minor = size < _MINOR_SHARE * total and not group[0].stands_alone(0)
    return not (is_minor and values < _SEVERAL) and _repeats(group, 0)


def _parts(group: list[_Kin]) -> dict[str, list[_Kin]]:
    """The names by the text before a second number that counts layers too; the rest under ""."""
    inner = _grouped((kin for kin in group if kin.numbers[1:]), lambda kin: kin.texts[1])
    nested = {text: alike for text, alike in inner.items() if _are_blocks(alike)}
    roles = len({kin.after(1) for alike in nested.values() for kin in alike})
    if roles < _NESTED_SHARE * len({kin.after(1) for kin in group}) or not _repeats(group, 0):
        return {"": group}
    return _grouped(group, lambda k: k.texts[1] if k.texts[1] in nested and k.numbers[1:] else "")


def _are_blocks(group: list[_Kin]) -> bool:
    """Whether the second number counts alike blocks, and not the unlike steps of one."""
    are_leaves = not all(kin.after(2) for kin in group)
    if are_leaves or not (group[0].stands_alone(1) or _values(group, 1) >= _MANY):
        return False

    def blocks(alike: list[_Kin]) -> int:
        return len(set(chain.from_iterable(zip(*kin.numbers[:2], strict=True) for kin in alike)))

    commonest = max(map(blocks, _grouped(group, lambda kin: kin.after(2)).values()))
    return commonest >= _ALIKE_SHARE * blocks(group) and _repeats(group, 1)


def _stack(head: str, nested: str, group: list[_Kin]) -> Stack:
    depth = 2 if nested else 1
    folded = set(_folded_slots(group, depth))
    tensors, in_layers, in_roles = list[int](), list[str](), list[str]()
    for texts, own, numbers in group:
        tensors += own
        in_layers += map(".".join, zip(*numbers[:2], strict=True)) if nested else numbers[0]
        columns: list[Iterable[str]] = [repeat(texts[depth])]
        is_one = True
        for slot in range(depth, len(numbers)):
            is_folded = texts[1 : slot + 1] in folded
            is_one &= is_folded
            columns += repeat("*") if is_folded else numbers[slot], repeat(texts[slot + 1])
        # Without the separator after the number.
        labels = (sys.intern("".join(role)[1:]) for role in zip(*columns, strict=False))
        in_roles += repeat(next(labels), len(own)) if is_one else labels
    order = np.argsort(tensors)
    layers, layer_of = _numbered(in_layers, order)
    roles, role_of = _numbered(in_roles, order)
    pattern = f"{head}#{nested}#" if nested else f"{head}#"
    return Stack(pattern, layers, roles, np.array(tensors)[order], layer_of, role_of)


def _folded_slots(group: list[_Kin], first: int) -> Iterator[tuple[str, ...]]:
    """The texts that lead up to each number that counts many alike things inside a layer."""
    for slot in range(first, max(len(kin.numbers) for kin in group)):
        leads = defaultdict(list)
        for kin in group:
            if len(kin.numbers) > slot:
                leads[kin.texts[1 : slot + 1]].append(kin)
        for lead, alike in leads.items():
            tails = {kin.after(slot + 1) for kin in alike}
            if tails == {""}:  # Numbered leaves are different roles.
                fewest = _MANY_LEAVES
            else:  # An expert has modules inside; a step of an `nn.Sequential`, just its tensors.
                has_modules = any(len(_WORD.findall(tail)) > 1 for tail in tails)
                fewest = _SEVERAL if has_modules and alike[0].stands_alone(slot) else _MANY
            if _values(alike, slot) >= fewest and _repeats(alike, slot):
                yield lead


def _numbered(labels: Sequence[str], order: Array) -> tuple[tuple[str, ...], Array]:
    """The distinct labels, sorted, and the number among them of each one in that order."""
    labels = list(map(labels.__getitem__, order.tolist()))
    ordered = sorted(dict.fromkeys(labels), key=natural_key)
    numbers = {label: at for at, label in enumerate(ordered)}
    return tuple(numbers), np.fromiter(map(numbers.__getitem__, labels), np.intp, len(labels))
