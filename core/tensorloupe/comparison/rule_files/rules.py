"""The user's last word: pairs made by hand, and names to ignore.

In a pattern, `#` stands for a number and `*` for any text. What they match in A's name fills
them, in order, in B's.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

from tensorloupe.anatomy.transforms import Transform
from tensorloupe.comparison.pairs.pairing import Match, Pairing, matched
from tensorloupe.comparison.pairs.stocks import Stock
from tensorloupe.comparison.rule_files.transform_text import reversed_steps
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.names import nearest_name

_WILDCARD = re.compile(r"[#*]")


@dataclass(frozen=True)
class PairRule:
    a: str
    b: str
    transforms: tuple[Transform, ...] = ()
    origin: str = field(default="A rule", compare=False)
    """Where it stands, for messages: such as `rules.toml, line 7`."""

    def counterpart(self, name: str) -> str | None:
        """What a name of A is called in B, if the rule is about it."""
        if name == self.a:
            return self.b
        if not (found := compiled(self.a).fullmatch(name)):
            return None
        fillers = iter(found.groups())
        return _WILDCARD.sub(lambda sign: next(fillers, sign[0]), self.b)


@dataclass(frozen=True)
class Rules:
    pairs: tuple[PairRule, ...] = ()
    """Where two are about the same values of A, the earlier one holds."""
    ignore: tuple[str, ...] = ()
    infer: bool = True
    """If not, whatever no rule pairs is paired by equal names alone."""

    def ignores(self, name: str) -> bool:
        return any(name == each or compiled(each).fullmatch(name) for each in self.ignore)


class FaultyRule(Error):
    def __init__(self, rule: PairRule, cause: str) -> None:
        super().__init__(f"{rule.origin}: {cause}")
        self.rule, self.cause = rule, cause


@lru_cache(maxsize=1 << 12)
def compiled(pattern: str) -> re.Pattern[str]:
    """Each `*` takes as little as it can and is never tried again, so no pattern is slow."""
    first, *rest = (
        "((?>[0-9]+))".join(map(re.escape, part.split("#"))) for part in pattern.split("*")
    )
    if rest:
        rest[-1] += r"\Z"
    return re.compile(first + "".join(f"(?>(.*?){part})" for part in rest), re.DOTALL)


def ruled_matches(rules: Rules, a: Stock, b: Stock) -> Iterator[Match]:
    """Raises `FaultyRule` for a rule that pairs nothing, or whose transforms do not fit."""
    taken: set[tuple[str, tuple[Transform, ...]]] = set()
    for rule in rules.pairs:
        names = list(_names(rule, a, b))
        if not names:
            raise FaultyRule(rule, _why_nothing(rule, rules, a, b))
        parts = tuple(s for s in rule.transforms if s.side == "a" and s.is_cut)
        for name_a, name_b in names:
            if not {(name_a, ()), (name_a, parts)} & taken:
                taken.add((name_a, parts))
                yield _match(rule, a, b, name_a, name_b)


def swapped(rules: Rules, pairing: Pairing | None) -> Rules:
    """The same rules, for B against A."""

    def names(rule: PairRule) -> Iterable[tuple[str, str]]:
        if not pairing or len(_WILDCARD.findall(rule.a)) == len(_WILDCARD.findall(rule.b)):
            return [(rule.a, rule.b)]
        # B's name does not tell A's, so each pair is spelled out.
        return list(_names(rule, pairing.stock_a, pairing.stock_b)) or [(rule.a, rule.b)]

    pairs = (
        PairRule(b, a, reversed_steps(rule.transforms), rule.origin)
        for rule in rules.pairs
        for a, b in names(rule)
    )
    return replace(rules, pairs=tuple(pairs))


def _match(rule: PairRule, a: Stock, b: Stock, name_a: str, name_b: str) -> Match:
    try:
        match = matched(a.weights[name_a], b.weights[name_b], "rule", rule.transforms)
    except Error as error:
        raise FaultyRule(rule, f"for {name_b}: {error}") from None
    if match.left.shape != match.right.shape:
        left, right = text.shape(match.left.shape), text.shape(match.right.shape)
        after = "after the transforms " if rule.transforms else ""
        raise FaultyRule(rule, f"{name_a} is {left}, but {after}{name_b} is {right}.")
    return match


def _names(rule: PairRule, a: Stock, b: Stock) -> Iterator[tuple[str, str]]:
    is_plain = not _WILDCARD.search(rule.a) or (rule.a in a.weights and rule.b in b.weights)
    for name in [rule.a] if is_plain else a.weights:
        other = rule.counterpart(name)
        if name in a.weights and other is not None and other in b.weights:
            yield name, other


def _why_nothing(rule: PairRule, rules: Rules, a: Stock, b: Stock) -> str:
    if rule.b not in b.weights and len(_WILDCARD.findall(rule.b)) > len(_WILDCARD.findall(rule.a)):
        return f"{rule.b!r} has more wildcards than {rule.a!r}."
    wanted = next((name for name in map(rule.counterpart, a.weights) if name is not None), None)
    side, name, stock = ("B", wanted, b) if wanted is not None else ("A", rule.a, a)
    if rules.ignores(name):
        return f"{name!r} is ignored, so it cannot be paired."
    near = nearest_name(name, stock.weights)
    return f"{side} has no tensor {name!r}." + (f" Did you mean {near!r}?" if near else "")
