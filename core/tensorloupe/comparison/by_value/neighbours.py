"""What the pairs found so far suggest about a tensor whose values do not settle its counterpart."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from tensorloupe.anatomy.names.patterns import (
    leaf_of,
    module_of,
    numbers_of,
    pattern_of,
    with_numbers,
)
from tensorloupe.anatomy.transforms import Transform
from tensorloupe.comparison.pairs.pairing import Match

Steps = tuple[Transform, ...]

_LAYOUT_KINDS = ("transpose", "reshape", "rotary", "slice", "index")


def layout_of(match: Match) -> Steps:
    return tuple(step for step in match.transforms if step.kind in _LAYOUT_KINDS)


def usual_layouts(matches: Iterable[Match]) -> Callable[[str], Steps | None]:
    """For a name of A, the layout that its pattern has in most layers."""
    counts: dict[str, Counter[Steps]] = defaultdict(Counter)
    for match in matches:
        counts[pattern_of(match.a)][layout_of(match)] += 1
    usual = {pattern: each.most_common(1)[0][0] for pattern, each in counts.items()}
    return lambda name: usual.get(pattern_of(name))


class Neighbours:
    """Seen from one side: 0 for A, 1 for B."""

    def __init__(self, matches: Iterable[Match], side: int) -> None:
        self._renames: dict[str, dict[tuple[str, Steps], tuple[str, int]]] = defaultdict(dict)
        self._modules: dict[str, dict[str, Steps]] = defaultdict(dict)
        self._leaves: dict[str, set[str]] = defaultdict(set)
        for match in matches:
            mine, theirs = (match.b, match.a) if side else (match.a, match.b)
            pattern, steps = pattern_of(mine), layout_of(match)
            numbers = numbers_of(theirs)
            if numbers and numbers_of(mine)[: len(numbers)] == numbers:
                self._renames[pattern].setdefault(
                    (pattern_of(theirs), steps), (theirs, len(numbers))
                )
            if module_of(mine) and module_of(theirs):
                self._modules[module_of(mine)].setdefault(module_of(theirs), steps)
                self._leaves[leaf_of(mine)].add(leaf_of(theirs))

    def by_pattern(self, name: str) -> Iterator[tuple[str, Steps]]:
        """The name and layout that its pattern has on the other side, in the other layers."""
        for (_, steps), (example, count) in self._renames.get(pattern_of(name), {}).items():
            yield with_numbers(example, numbers_of(name)[:count]), steps

    def modules(self, name: str) -> dict[str, Steps]:
        """The other side's modules that hold its siblings, each with a sibling's layout."""
        return self._modules.get(module_of(name), {})

    def leaves(self, name: str) -> set[str]:
        """What the last part of its name has become elsewhere."""
        return self._leaves.get(leaf_of(name), set())
