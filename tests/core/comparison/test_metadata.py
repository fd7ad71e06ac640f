import pytest

from tensorloupe.comparison.metadata import compare_metadata
from tensorloupe.tensor.snapshot import Snapshot


def changes(a, b):
    sides = Snapshot("a", "", {}, a), Snapshot("b", "", {}, b)
    return {each.key: each.change for each in compare_metadata(*sides)}


def test_a_null_on_one_side_only_is_not_the_same_as_nothing():
    assert changes({"x": None}, {"y": None}) == {"x": "only in A", "y": "only in B"}


@pytest.mark.parametrize(
    ("a", "b", "change"),
    [
        (10000, 10000.0, "same"),
        ([float("nan"), 1], [float("nan"), 1.0], "same"),
        (True, 1, "changed"),
        ([True], [1], "changed"),
        ([1], [1, 2], "changed"),
        ("1", 1, "changed"),
        (2**53 + 1, 2.0**53, "changed"),
    ],
)
def test_values_compare_by_meaning(a, b, change):
    assert changes({"key": a}, {"key": b}) == {"key": change}
