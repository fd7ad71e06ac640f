"""Weights that hold the same values under different names."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import takewhile

from tensorloupe.anatomy.names.reading import suggests
from tensorloupe.anatomy.names.vocabulary import Hint, Purpose
from tensorloupe.checks.subject import Subject, Subjects
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import natural_key, split_name

_FEWEST_VALUES = 32
_MOST_PARTS = 32
_DIGITS = re.compile(r"[0-9]+")


def suspects(tensors: Iterable[Subject]) -> list[list[Subject]]:
    """The weights with equal summaries, by group. Tied weights are meant, and left out."""
    alike = defaultdict(list)
    for tensor in tensors:
        stats = tensor.stats
        if (
            tensor.purpose in (Purpose.WEIGHT, Purpose.TABLE, Purpose.SCALE, Purpose.CODES)
            and stats.count >= _FEWEST_VALUES
            and tensor.is_finite
            and not tensor.is_constant
            and 2 * stats.zero_count < stats.count  # Not an identity, nor another fixed pattern.
        ):
            alike[tensor.shape, stats.l2_norm, stats.mean, tensor.summary.max_at].append(tensor)
    groups = (
        list({_place(tensor): tensor for tensor in reversed(group)}.values())
        for group in alike.values()
        if len(group) > 1 and all(tensor.purpose is not Purpose.TABLE for tensor in group)
    )
    return [group for group in groups if len(group) > 1]


def _place(tensor: Subject) -> Hashable:
    array = tensor.measured.entry.array
    if array.backing.key is None:
        return tensor.name
    return array.backing.key, array.offset if isinstance(array, Strided) else None


def duplicates(tensors: Subjects) -> Iterator[Finding]:
    """One finding for each set of modules whose weights are the same."""
    equal = defaultdict(list)
    for group in suspects(tensors.where(tensors.have("digest"))):
        for tensor in group:
            equal[tensor.shape, tensor.measured.digest].append(tensor.name)
    by_owners = defaultdict(list)
    for names in equal.values():
        if len(names) > 1:
            names.sort(key=natural_key)
            by_owners[_owners(names)].append(names)
    if by_owners:
        modules = {module for tensor in tensors.measured for module in _modules(tensor.name)}
        siblings = Counter(map(_pattern, modules))
        for owners, groups in by_owners.items():
            is_every_layer = {_pattern(owner) for owner in owners} == {_pattern(owners[0])} and (
                len(owners) == siblings[_pattern(owners[0])]
            )
            yield _finding(owners, groups, is_every_layer)


def _owners(names: Sequence[str]) -> tuple[str, ...]:
    """The names without the parts that they all end in."""
    parts = [split_name(name) for name in names]
    endings = zip(*map(reversed, parts), strict=False)
    shared = sum(1 for _ in takewhile(lambda ending: len(set(ending)) == 1, endings))
    return tuple(".".join(each[: len(each) - shared]) for each in parts)


def _modules(name: str) -> Iterator[str]:
    parts = split_name(name, _MOST_PARTS)
    return (".".join(parts[:n]) for n in range(1, len(parts) + 1))


def _pattern(module: str) -> str:
    """With its own number left out."""
    parent, _, own = module.rpartition(".")
    return f"{parent}.{_DIGITS.sub('#', own)}"


def _finding(owners: tuple[str, ...], groups: list[list[str]], is_every_layer: bool) -> Finding:
    first, second, *others = groups[0]
    more = f" and {len(others):,} more" if others else ""
    seen = f"{second}{more} {'hold' if others else 'holds'} exactly the values of {first}"
    if len(groups) > 1:
        seen += f", and so it is with {text.counted(len(groups) - 1, 'more weight')} beside it"
    names = tuple(name for group in groups for name in (*group[1:], group[0]))
    are_layers = len({_DIGITS.sub("#", owner) for owner in owners}) == 1
    if is_every_layer and len(names) > 2:
        excuse = "That is normal for layers that share their weights, or start as copies."
    elif not are_layers and (
        len(groups) > 1 or any(suggests(o, Hint.SECOND_MODEL) for o in owners)
    ):
        excuse = "That is normal for a part that is shared, or a copy such as a moving average."
    else:
        cause = "That usually comes from a conversion that took one weight twice."
        return Finding("duplicate", "warning", names, f"{seen}. {cause}")
    return Finding("duplicate", "info", names, f"{seen}. {excuse}")
