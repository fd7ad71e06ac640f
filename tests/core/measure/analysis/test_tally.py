import numpy as np
import pytest

from tensorloupe.measure.analysis.census import Tally


@pytest.mark.parametrize("seed", range(20))
def test_the_median_distance_is_numpys(seed):
    random = np.random.default_rng(seed)
    values = np.sort(random.normal(size=random.integers(1, 40)).round(seed % 3))
    for centre in (np.median(values), values[0], values[-1], 0.25):
        distances = np.abs(values - centre)[values != centre]
        expected = np.median(distances) if distances.size else None
        assert Tally.of(values).median_distance(centre) == expected
