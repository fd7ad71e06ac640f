"""A record that keeps only its usual fields behaves as the standard library's dataclass does."""

import copy
import pickle
import sys
from dataclasses import astuple, dataclass, replace
from itertools import repeat

import pytest

from tensorloupe.system.records import many, record


@record("name", "size", "last")
class Sparse:
    name: str
    size: int = 0
    note: str = "none"
    marks: tuple = ()
    more: bool = False
    last: float = 1.5


@dataclass
class Plain:
    name: str
    size: int = 0
    note: str = "none"
    marks: tuple = ()
    more: bool = False
    last: float = 1.5


CALLS = [
    (("a",), {}),
    (("a", 3), {"last": 2.0}),
    (("a", 3, "odd"), {}),
    ((), {"name": "a", "marks": (1,)}),
]


@pytest.mark.parametrize(("given", "named"), CALLS)
def test_it_has_the_values_of_a_dataclass_and_keeps_them_in_every_copy(given, named):
    ours, theirs = Sparse(*given, **named), Plain(*given, **named)
    assert astuple(ours) == astuple(theirs)
    assert astuple(replace(ours, more=True)) == astuple(replace(theirs, more=True))
    assert replace(ours, more=True) != ours
    for other in (replace(ours), copy.copy(ours), pickle.loads(pickle.dumps(ours))):
        assert isinstance(other, Sparse) and other == ours and hash(other) == hash(ours)


def test_a_usual_one_is_smaller():
    assert sys.getsizeof(Sparse("a", last=2.0)) < sys.getsizeof(Sparse("a", note="odd"))


def test_many_are_made_from_columns():
    made = many(Sparse, 2, name="ab", size=[1, 2], last=repeat(0.5))
    assert list(map(astuple, made)) == [
        astuple(Plain(*each, last=0.5)) for each in zip("ab", [1, 2], strict=True)
    ]
