import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorloupe
from tensorloupe import Error, Tensor, Tolerance
from tests.oracle import wide

values = st.sampled_from([np.nan, np.inf, -np.inf]) | st.integers(-8, 8).map(lambda n: n / 4)
finite = st.floats(-4, 4, width=16)
limits = st.sampled_from([0, 0.25, 0.5, 1]) | st.floats(0, 2)


def status(a, b, tolerance):
    result = tensorloupe.compare({"w": np.array(a)}, {"w": np.array(b)}, tolerance=tolerance)
    return result.to_dict()["pairs"][0]["status"], result.verdict


@pytest.mark.parametrize("name", ["float16", "float32", "float64", "complex128"])
@settings(max_examples=100)
@given(
    pairs=st.lists(st.tuples(values, values)) | st.lists(st.tuples(finite, finite)),
    atol=limits,
    rtol=limits,
)
def test_a_value_passes_exactly_when_numpy_finds_it_close(name, pairs, atol, rtol):
    a, b = np.array(pairs, name).reshape(-1, 2).T
    with np.errstate(all="ignore"):
        failed = ~np.isclose(wide(a), wide(b), rtol, atol, equal_nan=True)
    result = Tensor(a).close_enough(b, Tolerance(atol, rtol))
    assert bool(result) == (not failed.any())
    assert result.index == (None if result else (failed.argmax(),))
    assert f": {failed.sum()} of " in str(result)


@pytest.mark.parametrize(
    ("tolerance", "name", "atol", "rtol"),
    [
        ("exact", "float16", 0, 0),
        ("close", "float32", 1e-7, 1e-7),
        ("approximate", "float64", 1e-4, 5e-4),
        ("close", "float16", 1e-3, 1e-3),
        ("approximate", "bfloat16", 1e-3, 5e-3),
    ],
)
def test_a_named_tolerance_has_its_figures(tolerance, name, atol, rtol):
    for b in 0, 64:
        for factor, passes in (0.99, True), (1.01, False):
            a = np.array([b + factor * (atol + rtol * b) + 1e-12 * (not passes)])
            assert bool(Tensor(a).close_enough(np.array([b], name), tolerance)) == passes


def test_a_mismatch_names_the_first_bad_index_and_both_values():
    a = np.array([[1, 2], [0.1, 4]], np.float32)
    result = Tensor(a).close_enough(np.array([[1, 2], [0.5, 9]], np.float32))
    assert (bool(result), result.index, result.a, result.b) == (False, (1, 0), a[1, 0], 0.5)
    assert "[1, 0]: 0.1 against 0.5" in str(result)
    assert not Tensor(a).close_enough(a[0])


def test_large_integers_are_not_rounded_into_a_tolerance():
    assert not Tensor([2**62]).close_enough([2**62 + 2], Tolerance(atol=1))
    assert Tensor([2**62]).close_enough([2**62 + 1], Tolerance(atol=1))


def test_a_share_of_outliers_is_allowed_but_never_excuses_a_new_nan():
    a, share = np.ones(100), Tolerance(outliers=0.29)
    assert status(a, a + (np.arange(100) < 29), share) == ("close", "equivalent")
    assert status(a, a + (np.arange(100) < 30), share) == ("changed", "different")
    assert status(a, [np.nan, *a[1:]], share) == ("changed", "different")


def test_only_a_tolerance_that_was_given_makes_a_pair_close():
    a, b = [1.0], [1 + 2**-52]
    assert status(a, b, None) == status(a, b, "exact") == ("changed", "different")
    assert status(a, b, "close") == ("close", "equivalent")
    assert status(a, a, "close") == ("identical", "identical")


@pytest.mark.parametrize(
    "figures", [{"atol": -1}, {"rtol": np.nan}, {"atol": np.inf}, {"outliers": 2}, {"atol": "1"}]
)
def test_a_senseless_tolerance_is_an_error(figures):
    with pytest.raises(Error):
        Tolerance(**figures)


@pytest.mark.parametrize("tolerance", ["loose", 0.1])
def test_an_unknown_tolerance_lists_the_named_ones(tolerance):
    with pytest.raises(Error, match="exact, close, approximate"):
        tensorloupe.compare({}, {}, tolerance=tolerance)
