"""The user's last word: pairs made by hand, and names to ignore.

In a pattern, `#` stands for a number and `*` for any text. What they match in A's name fills
them, in order, in B's.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tensorloupe.comparison.pairing import Match, matched
from tensorloupe.comparison.transforms import Transform
from tensorloupe.comparison.weights import Inventory
from tensorloupe.tensor import text
from tensorloupe.tensor.errors import Error

_WILDCARD = re.compile(r"[#*]")


@dataclass(frozen=True)
class PairRule:
    a: str
    b: str
    transforms: tuple[Transform, ...] = ()
    origin: str = "A rule"
    """Where it stands, for messages: such as `rules.toml, line 7`."""


@dataclass(frozen=True)
class Rules:
    pairs: tuple[PairRule, ...] = ()
    ignore: tuple[str, ...] = ()
    infer: bool = True
    """If not, whatever no rule pairs is paired by equal names alone."""

    def ignores(self, name: str) -> bool:
        return any(name == each or compiled(each).fullmatch(name) for each in self.ignore)


def compiled(pattern: str) -> re.Pattern[str]:
    parts = {"#": "([0-9]+)", "*": "(.*)"}
    return re.compile("".join(parts.get(char) or re.escape(char) for char in pattern), re.DOTALL)


def ruled_matches(rules: Rules, a: Inventory, b: Inventory) -> Iterator[Match]:
    """Raises `Error` for a rule that pairs nothing, or whose transforms do not fit."""
    for rule in rules.pairs:
        names = list(_names(rule, a, b))
        if not names:
            raise Error(f"{rule.origin}: {rule.a!r} and {rule.b!r} name no tensors of A and of B.")
        for name_a, name_b in names:
            try:
                match = matched(a.weights[name_a], b.weights[name_b], "rule", rule.transforms)
            except Error as error:
                raise Error(f"{rule.origin}: for {name_b}: {error}") from None
            if match.left.shape != match.right.shape:
                shapes = text.shape(match.left.shape), text.shape(match.right.shape)
                raise Error(
                    f"{rule.origin}: {name_a} is {shapes[0]}, but after the transforms "
                    f"{name_b} is {shapes[1]}."
                )
            yield match


def _names(rule: PairRule, a: Inventory, b: Inventory) -> Iterator[tuple[str, str]]:
    if rule.a in a.weights and rule.b in b.weights:
        yield rule.a, rule.b
        return
    if len(_WILDCARD.findall(rule.b)) > len(_WILDCARD.findall(rule.a)):
        raise Error(f"{rule.origin}: {rule.b!r} has more wildcards than {rule.a!r}.")
    pattern, texts = compiled(rule.a), _WILDCARD.split(rule.b)
    for name in a.weights:
        if found := pattern.fullmatch(name):
            fillers = ("", *found.groups())
            other = "".join(filler + part for filler, part in zip(fillers, texts, strict=False))
            if other in b.weights:
                yield name, other
