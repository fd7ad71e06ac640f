"""One setting on both sides: whether its values agree, and how to say that they do not."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tensorloupe.anatomy.settings.keys import SYNONYMS
from tensorloupe.anatomy.settings.settings import Given
from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.comparison.behaviour.changes import Change, Unchecked
from tensorloupe.tensor import text
from tensorloupe.tensor.snapshot import Plain

ANSWERS = "That changes the model's answers."
_FLOAT32_ERROR = 1e-6


class Setting(NamedTuple):
    what: str
    a: Given
    b: Given

    @property
    def agrees(self) -> bool:
        return agree(self.a.value, self.b.value)

    @property
    def change(self) -> Change:
        other = self.a.written if self.a.key == self.b.key else str(self.a)
        message = f"{self.b} in B, but {other} in A. {ANSWERS}"
        return Change("setting", f"setting {self.a.key}", self.a.written, self.b.written, message)


def differing(first: Mapping[str, Given], second: Mapping[str, Given]) -> Iterator[Setting]:
    """Of those that both have."""
    shared = (Setting(what, given, second[what]) for what, given in first.items() if what in second)
    return (each for each in shared if not each.agrees)


def left_out(lacking: str, given: Given, consequence: str) -> Change:
    """`lacking` is A or B. `consequence` follows "B has no"."""
    values = ("", given.written)[:: 1 if lacking == "A" else -1]
    other = "B" if lacking == "A" else "A"
    message = f"{lacking} has no {consequence}, but {given} in {other}. {ANSWERS}"
    return Change("setting", f"setting {given.key}", values[0], values[1], message)


def set_on_one_side(keys: list[str]) -> Unchecked:
    return Unchecked(f"Only one side sets {text.listed(sorted(keys), 3)}. That may matter.")


def agree(a: Plain, b: Plain) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(agree, a, b))
    if isinstance(a, list) != isinstance(b, list):  # One value for each layer, or one for all.
        many, one = (a, b) if isinstance(a, list) else (b, a)
        return isinstance(many, list) and bool(many) and all(agree(each, one) for each in many)
    if (x := number_in(a)) is not None and (y := number_in(b)) is not None:
        return math.isclose(x, y, rel_tol=_FLOAT32_ERROR)
    first, second = (SYNONYMS.get(word, word) for word in (str(a).lower(), str(b).lower()))
    return first == second
