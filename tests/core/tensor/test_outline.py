import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorloupe.tensor.names import glob_matcher, natural_key, nearest_name
from tensorloupe.tensor.outline import outline, tree_order


def in_order(names):
    return [names[at] for at in tree_order(names)]


def drawn(names, **options):
    return [" " * depth + node.label for depth, node in outline(in_order(names), **options).walk()]


@given(st.lists(st.integers(0, 10**30)))
def test_numbers_in_names_sort_by_value(numbers):
    names = [f"layer{number}x" for number in numbers]
    assert sorted(names, key=natural_key) == [f"layer{number}x" for number in sorted(numbers)]


def test_a_layers_tensors_stay_together_whatever_the_case_and_punctuation():
    names = ["h.2.b", "H.2.a", "h.10.a", "h.02.a", "h-x", "h.2.a", "a", "h.2_.a", "h"]
    expected = ["a", "H.2.a", "h", "h.02.a", "h.2.a", "h.2.b", "h.2_.a", "h.10.a", "h-x"]
    assert in_order(names) == expected


def test_a_layer_with_one_child_is_joined_with_it():
    names = ["model.h.10.w", "model.h.2.w", "model.h.2.b", "head/dense/kernel"]
    assert drawn(names) == ["head/dense/kernel", "model.h", " 2", "  b", "  w", " 10.w"]


def test_a_long_level_is_held_in_groups():
    assert drawn(list("abcde"), most_children=3) == [
        *("a … c", " a", " b", " c"),
        *("d … e", " d", " e"),
    ]


@given(st.lists(st.text("aA01./", max_size=7), unique=True), st.sampled_from([None, 2, 3]))
def test_every_name_is_one_leaf_and_children_tile_their_layer(names, most):
    names = in_order(names)
    root = outline(names, most)
    nodes = [node for _, node in root.walk()]
    leaves = [node for node in nodes if not node.children]
    assert [(leaf.start, leaf.stop) for leaf in leaves] == [(n, n + 1) for n in range(len(names))]
    assert all(names[leaf.start].endswith(leaf.label) for leaf in leaves)
    for node in [root, *nodes]:
        assert len(node.children) <= (most or len(names))
        rows = [row for child in node.children for row in range(child.start, child.stop)]
        assert not node.children or rows == list(range(node.start, node.stop))


def test_names_of_thousands_of_parts_make_a_shallow_tree():
    names = in_order(["a." * depth + "w" for depth in range(0, 3000, 7)])
    depths = [depth for depth, node in outline(names).walk() if not node.children]
    assert len(depths) == len(names)
    assert max(depths) < 40


@pytest.mark.parametrize(
    ("pattern", "expected"), [("*.w", ["a.w", "b[0].w"]), ("b[0].w", ["b[0].w"]), ("a", [])]
)
def test_a_filter_is_a_glob_or_a_whole_name(pattern, expected):
    assert list(filter(glob_matcher([pattern]), ["a.w", "a.W", "b[0].w"])) == expected


def test_a_mistyped_or_shortened_name_has_a_nearest_one():
    names = ["encoder.weight", "decoder.bias"]
    found = [nearest_name(name, names) for name in ("bias", "encoder.wieght", "zzz")]
    assert found == ["decoder.bias", "encoder.weight", None]
