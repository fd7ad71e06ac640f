import numpy as np
import pytest

from tensorloupe.history.events import series

NAN = np.nan


def noise(seed, size=1000):
    return np.random.default_rng(seed).normal(size=size)


@pytest.mark.parametrize(
    ("sizes", "start"),
    [
        ([1, 1.1, 1.2, 50, 60], 3),
        ([1, 1.2, 3, 9, 27], 2),
        ([1, NAN, 1, NAN, 1e30, NAN], 4),
        ([1, 1e300], 1),
        ([1, 1, 3, 3, 3, 3], None),
        ([1, 1, 0.01, 1, 1], None),
        ([0, 1e-9, 1e-5, 0.01, 0.2], None),
        ([NAN, NAN], None),
        ([], None),
    ],
)
def test_an_explosion_is_dated_from_its_first_doubling(sizes, start):
    shift = series.explosion(sizes, floor=0.1)
    assert (shift and shift.start) == start


def test_a_slow_explosion_is_dated_from_where_the_curve_turns():
    sizes = np.concatenate([np.linspace(1, 3, 500), 3 * 1.1 ** np.arange(1, 100)])
    assert series.explosion(sizes)[:2] == (500, 598)


@pytest.mark.parametrize("seed", range(5))
def test_noise_raises_nothing(seed):
    sizes, means = np.exp(0.4 * noise(seed)), 1e-3 * noise(seed).cumsum()
    assert series.explosion(sizes) is None and series.size_drift(sizes) is None
    assert series.mean_drift(means, np.ones(1000)) is None
    assert series.jumps(means, 1.0) == series.jumps(sizes, sizes) == []


def test_drift_is_a_steady_move_that_does_not_slow_down():
    ramp = np.concatenate([np.zeros(600), np.linspace(0, 2, 400)]) + 0.01 * noise(0)
    assert 600 <= series.mean_drift(ramp, np.ones(1000)).start < 660
    assert series.size_drift(0.8 ** np.arange(10)).start == 1
    assert series.size_drift(1.2 ** np.arange(10)).end == 9
    assert series.size_drift(np.sqrt(np.arange(1, 30))) is None
    assert series.size_drift([1, 1, 1, 5, 5, 5]) is None


def test_a_jump_is_one_move_beyond_the_usual_and_the_scale():
    means = 0.01 * noise(0, 50)
    means[30:] += 5
    means[10] = NAN
    assert [jump.start for jump in series.jumps(means, np.ones(50))] == [30]
    assert series.jumps(means, 100.0) == []
    assert series.first_positive([0, NAN, 2, 0]) == 2 and series.first_positive([0]) is None
