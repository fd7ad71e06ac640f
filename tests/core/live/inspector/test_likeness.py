import numpy as np
import pytest

from tensorloupe import Inspector, InspectorConfig
from tests.oracle import weights

FIGURES = ("mse", "mae", "max_abs", "cosine", "correlation")


def compared(a, b, **options):
    inspector = Inspector(InspectorConfig(**options))
    ids = inspector.inspect_tensor(a, "a"), inspector.inspect_tensor(b, "b")
    return inspector.compare_tensors(*ids)


def figures(result):
    return [getattr(result, name) for name in FIGURES]


def by_numpy(a, b, rel=1e-10):
    a, b = (np.asarray(x).astype(np.float64).reshape(-1) for x in (a, b))
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite], b[finite]
    gap, cosine = np.abs(a - b), a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    expected = [np.mean(gap**2), gap.mean(), gap.max(), cosine, np.corrcoef(a, b)[0, 1]]
    return pytest.approx(expected, rel=rel, abs=0)


@pytest.mark.parametrize("shape", [(7,), (3, 50, 40), (600, 500)])
@pytest.mark.parametrize(
    "types", [("float32", "float32"), ("float64", "bfloat16"), ("float16", "int8")]
)
def test_figures_are_those_of_float64_numpy(shape, types):
    rng = np.random.default_rng(0)
    base = rng.normal(3, 10, shape)
    a, b = base.astype(types[0]), np.asfortranarray(base + rng.normal(size=shape)).astype(types[1])
    result = compared(a, b)
    assert figures(result) == by_numpy(a, b)
    assert (result.shape_match, result.dtype_match) == (True, types[0] == types[1])
    assert (result.sampled, result.compared_count) == (False, a.size)


def test_a_shuffle_with_the_same_statistics_is_told_apart():
    a = weights(10_000)
    b = np.random.default_rng(1).permutation(a)
    assert figures(compared(a, b)) == by_numpy(a, b)
    assert abs(compared(a, b, max_kept_bytes=0).correlation) < 0.1


def test_positions_that_are_not_finite_on_both_sides_are_left_out():
    a, b = weights(200_000), weights(200_000, seed=1)
    a[:140_000], b[::3] = np.nan, np.inf
    result = compared(a, b)
    assert figures(result) == by_numpy(a, b)
    assert result.compared_count == 40_000


def test_correlation_survives_any_offset_or_scale():
    a, b = np.array([0, 1, 2, 5, -7]), np.array([1, 1, 4, 3, -2])
    expected = pytest.approx(np.corrcoef(a, b)[0, 1], rel=1e-9)
    for x, y in (a + 1e11, b - 1e11), (a + 2**62, b - 2**62), (a * 2.5e307, b * 1e-300):
        assert compared(x, y).correlation == expected
    assert compared(a + 2**62, b + 2**62).max_abs == 5
    assert compared(a * 1e200, b).mse is None


def test_an_undefined_figure_is_none():
    assert figures(compared([0.0, 0.0], [1.0, 3.0])) == [pytest.approx(5), 2, 3, None, None]
    assert compared([0.1] * 7, np.arange(7)).correlation is None
    assert figures(compared([1j, 2], [1j, 2])) == [0, 0, 0, 1, None]
    for a, b in ([np.nan], [1.0]), ([], []), (["a"], ["a"]), (np.ones((2, 3)), np.ones((3, 2))):
        result = compared(a, b)
        assert figures(result) == [None] * 5
        assert result.shape_match == (np.shape(a) == np.shape(b))


@pytest.mark.parametrize("budget", [0, 300_000, 500_000])
def test_past_the_budget_the_same_sample_is_compared_whatever_the_layout(budget):
    a = weights((300, 200))
    b = np.asfortranarray(a + 0.1 * weights((300, 200), seed=1), np.float64)
    result = compared(a, b, max_kept_bytes=budget)
    assert (result.sampled, result.compared_count) == (True, 4096)
    assert figures(result) == figures(compared(a, b.copy("C"), max_kept_bytes=0))
    assert result.mse == pytest.approx(np.mean((a - b) ** 2), rel=0.1)
    assert result.correlation == pytest.approx(np.corrcoef(a.flat, b.flat)[0, 1], abs=1e-3)


def test_a_tensor_within_the_sample_limit_is_exact_with_no_budget():
    a, b = weights(4096), weights(4096, seed=1)
    result = compared(a, b, max_kept_bytes=0)
    assert (figures(result), result.sampled) == (by_numpy(a, b), False)


def test_relationships_are_dependencies_and_close_resemblance():
    inspector, base, noise = Inspector(), weights((100, 100)), weights((100, 100), seed=1)
    spike = np.zeros((100, 100))
    spike[0, 0] = 1
    tensors = {
        "base": base,
        "near": np.asfortranarray(base + 0.05 * noise),
        "far": base + 0.3 * noise,
        "shuffled": base[::-1],
        "shifted": base + 1,
        "shifted noise": noise + 1,
        "flat": base.reshape(-1),
        "broken": np.where(spike, np.nan, base),
        "huge": base.astype(float) * 1e300,
        "zero": 0 * spike,
        "zero too": 0 * spike,
        "one": 0 * spike + 1,
        "spike": spike,
    }
    ids = {name: inspector.inspect_tensor(x, name) for name, x in tensors.items()}
    for source, target in ("base", "flat"), ("base", "near"), ("far", "near"):
        inspector.track_dependency(ids[source], ids[target], "made", 0.5)
    expected = {"base": ["near"], "near": ["base", "far"], "flat": ["base"]}
    expected |= {"zero": ["zero too"], "zero too": ["zero"]}
    assert inspector.analyze_relationships() == {
        id: [ids[other] for other in expected.get(name, [])] for name, id in ids.items()
    }
    first = inspector.dependencies()[0]
    assert (first.source, first.target) == (ids["base"], ids["flat"])
    assert (first.operation, first.weight) == ("made", 0.5)


def test_resemblance_is_the_stated_distance_among_many():
    rng, inspector = np.random.default_rng(0), Inspector()
    rows = rng.normal(size=16) + 100 + 0.06 * rng.normal(size=(300, 16))
    ids = np.array([inspector.inspect_tensor(row, "x") for row in rows])
    spreads = np.linalg.norm(rows - rows.mean(1, keepdims=True), axis=1)
    near = np.linalg.norm(rows[:, None] - rows, axis=2) <= 0.1 * np.minimum.outer(spreads, spreads)
    np.fill_diagonal(near, False)
    assert 0.05 < near.mean() < 0.95
    assert list(inspector.analyze_relationships().values()) == [list(ids[row]) for row in near]
