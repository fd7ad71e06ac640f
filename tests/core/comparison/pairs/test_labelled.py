import numpy as np
import pytest

from tensorloupe import Block, Error
from tensorloupe.api.in_memory import snapshot_of
from tensorloupe.comparison.pairs.labelled import align_by_label
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.snapshot import Entry
from tests.arrays import Watched, tensor_of


def coded(atoms, ms, ns):
    """A block in which each value spells its own labels."""
    values = np.add.outer(np.add.outer(np.multiply(atoms, 100.0), np.multiply(ms, 10)), ns)
    return Block(values, {"atom": atoms}, [{"m": ms}], {"n": ns})


def aligned(a, b, name="block/values"):
    return align_by_label(snapshot_of(a).entries[name], snapshot_of(b).entries[name])


def test_there_is_nothing_to_align_without_a_difference_in_like_labels():
    a = coded([0, 1], [0], [0, 1])
    assert aligned(a, a.copy()) is None
    assert aligned(a, Block(a.values, {"system": [1, 0]}, a.components, a.properties)) is None
    assert aligned(a, {"block/values": a.values}) is None


def test_every_axis_is_cut_to_the_common_labels_in_the_order_of_a():
    found = aligned(coded([5, -1, 3, 7], [0, 1], [2, 1, 0]), coded([3, 9, 5, -1], [1, 0], [0, 2]))
    expected = coded([5, -1, 3], [0, 1], [2, 0]).values.numpy()
    for side in (found.left, found.right):
        np.testing.assert_array_equal(side.values(), expected)
        part = side.values((range(0, 3, 2), range(1, 2), range(2)))
        np.testing.assert_array_equal(part, expected[::2, 1:])
    assert (found.only_a, found.only_b) == (2, 1)
    assert [x.values.values()[:, 0].tolist() for x in found.labels] == [[5, -1, 3], [0, 1], [2, 0]]


def test_blocks_with_no_label_in_common_leave_nothing():
    found = aligned(coded([0], [0], [0]), coded([1, 2], [0], [0]))
    assert (found.right.values().shape, found.only_a, found.only_b) == ((0, 1, 1), 1, 2)


def test_the_order_of_the_names_does_not_matter():
    a = Block([[1.0], [2.0]], {"i": [0, 1], "j": [1, 0]}, [], {"n": [0]})
    b = Block([[2.0], [1.0]], {"j": [0, 1], "i": [1, 0]}, [], {"n": [0]})
    assert aligned(a, b).right.values().tolist() == [[1.0], [2.0]]


def test_gradients_are_matched_through_their_parents():
    def block(atoms):
        values, n, rows = np.array(atoms, float)[:, None], {"n": [0]}, {"sample": range(3)}
        first = Block(values, rows, [], n, {"cell": Block(values, rows, [], n)})
        return Block(values, {"atom": atoms}, [], n, {"positions": first})

    for path in ("gradients/positions", "gradients/positions/gradients/cell"):
        found = aligned(block([4, 5, 6]), block([6, 7, 4]), f"block/{path}/values")
        assert found.left.values().tolist() == found.right.values().tolist() == [[4.0], [6.0]]
        assert (found.only_a, found.only_b) == (1, 1)


def test_shuffled_rows_are_read_without_what_lies_between_them():
    order = np.random.default_rng(0).permutation(3000)
    values = np.arange(3000 * 1000, dtype=np.float32).reshape(3000, 1000)
    read = []

    class Counted(Watched):
        def read(self, region, buffer=None):
            read.append(len(region[0]))
            return super().read(region, buffer)

    n = {"n": range(1000)}
    a = Block(values, {"atom": range(3000)}, [], n)
    right = aligned(a, Block(tensor_of(Counted(values[order])), {"atom": order}, [], n)).right
    np.testing.assert_array_equal(right.values((range(5), range(1000))), values[:5])
    assert sum(read) < 100
    np.testing.assert_array_equal(right.values(), values)


def test_a_label_that_occurs_twice_is_reported_when_the_pair_is_read():
    def entry(file, atoms):
        labels = AxisLabels(("atom",), InMemory(np.array(atoms, np.int32)[:, None]))
        return Entry(InMemory(np.zeros(2)), file, labels=(labels,))

    good, bad = entry("good.mts", [0, 1]), entry("bad.mts", [1, 1])
    for pair in ((good, bad), (bad, good)):
        with pytest.raises(Error, match=r"bad\.mts .* occurs twice"):
            align_by_label(*pair).right.values()
