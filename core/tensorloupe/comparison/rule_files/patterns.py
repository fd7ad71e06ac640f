"""Hundreds of renamed or transformed pairs, told as a few patterns."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tensorloupe.anatomy.names.patterns import numbers_of, pattern_of, with_numbers
from tensorloupe.anatomy.transforms import Transform
from tensorloupe.comparison.pairs.pairing import How, Match
from tensorloupe.comparison.rule_files.rules import PairRule
from tensorloupe.tensor import text


@dataclass(frozen=True, eq=False)
class Pattern:
    a: str
    b: str
    transforms: tuple[Transform, ...]
    how: How
    matches: tuple[Match, ...]
    is_regular: bool
    """Whether what the wildcards match in A's names gives B's."""

    @property
    def names(self) -> list[tuple[str, str]]:
        """For rules that make these pairs: the pattern, or each pair if it does not tell B's."""
        if self.is_regular:
            return [(self.a, self.b)]
        return [(match.a, match.b) for match in self.matches]

    def __str__(self) -> str:
        count = text.counted(len(self.matches), "tensor")
        told = f"{self.a} → {self.b}", *map(str, self.transforms), count, f"by {self.how}"
        return ", ".join(told)


def patterns_of(matches: Iterable[Match]) -> list[Pattern]:
    """The largest first. Pairs of equal names with nothing between them need no telling."""
    rest = [match for match in matches if match.a != match.b or match.transforms]
    groups: list[list[Match]] = []
    # Where one side's names are anonymous, the other's patterns still fold them.
    keys: tuple[Callable[[Match], Hashable], ...] = (
        lambda m: _prefixes(m) if m.how == "prefix" else (pattern_of(m.a), pattern_of(m.b)),
        lambda m: pattern_of(m.a),
        lambda m: pattern_of(m.b),
    )
    for key in keys:
        found: dict[Hashable, list[Match]] = {}
        for match in rest:
            found.setdefault((key(match), _steps(match), match.how), []).append(match)
        groups += (group for group in found.values() if len(group) > 1)
        rest = [group[0] for group in found.values() if len(group) == 1]
    patterns = map(_pattern, [*groups, *([match] for match in rest)])
    return sorted(patterns, key=lambda pattern: (-len(pattern.matches), pattern.a))


def _prefixes(match: Match) -> tuple[str, str]:
    shared = _shared_start([match.a[::-1], match.b[::-1]])[::-1]
    return match.a.removesuffix(shared), match.b.removesuffix(shared)


def _steps(match: Match) -> tuple[Transform, ...]:
    """The members of a stack are alike."""
    return tuple(
        step.changed(at="#") if step.kind == "index" else step for step in match.transforms
    )


def _pattern(group: Sequence[Match]) -> Pattern:
    first = group[0]
    if len(group) > 1 and first.how == "prefix" and len(set(map(_prefixes, group))) == 1:
        a, b = (f"{prefix}*" for prefix in _prefixes(first))
    else:
        a, b = _covering([m.a for m in group]), _covering([m.b for m in group])
    is_alike = all(match.transforms == first.transforms for match in group)
    steps, rule = first.transforms if is_alike else _steps(first), PairRule(a, b)
    is_regular = all(rule.counterpart(match.a) == match.b for match in group)
    return Pattern(a, b, steps, first.how, tuple(group), is_regular)


def _covering(names: Sequence[str]) -> str:
    if len(set(map(pattern_of, names))) == 1:
        places = zip(*map(numbers_of, names), strict=False)
        numbers = [each[0] if len(set(each)) == 1 else "#" for each in places]
        is_even = len(numbers) == len(numbers_of(names[0]))
        return with_numbers(names[0], numbers) if is_even else pattern_of(names[0])
    start = _shared_start(names)
    return f"{start}*{_shared_start([name[len(start) :][::-1] for name in names])[::-1]}"


def _shared_start(names: Sequence[str]) -> str:
    extremes = zip(min(names), max(names), strict=False)
    return "".join(char for char, _ in takewhile(lambda chars: chars[0] == chars[1], extremes))
