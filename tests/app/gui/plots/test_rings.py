"""Which pixels of a heat map get a ring."""

import numpy as np
import pytest

from tensorloupe_app.gui.plots.colours import rings_for


@pytest.mark.parametrize(("spoiled", "rings"), [(1, 1), (100, 3), (1_500, 0), (1_600, 0)])
def test_nan_is_ringed_unless_it_fills_the_picture(spoiled, rings):
    pixels = np.ones((40, 40))
    pixels.flat[:spoiled] = np.nan
    found = rings_for(pixels, 1.0)
    assert len(found) == rings
    assert all(np.isnan(pixels[ring.row, ring.column]) for ring in found)
