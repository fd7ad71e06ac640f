import numpy as np
import pytest

from tests.app.gui.driving import normal


def counted(panel, values):
    """The panel's histogram, once it has been held to numpy's."""
    (histogram,), exact = panel.distribution
    edges, values = histogram.bins.edges, values.astype(float).ravel()
    kept = values[np.isfinite(values)]
    if histogram.bins.logarithmic:
        kept = np.abs(kept[kept != 0])
    assert exact
    np.testing.assert_array_equal(histogram.counts, np.histogram(kept[kept < edges[-1]], edges)[0])
    assert histogram.below == (kept < edges[0]).sum()
    assert histogram.above == (kept >= edges[-1]).sum()
    assert histogram.left_out == values.size - kept.size
    return histogram


@pytest.fixture
def values():
    values = normal(700, 900)
    values[5, :3] = 1e9, np.nan, 0
    return values


def test_counts_are_exact_and_an_outlier_does_not_ruin_them(user, values):
    user.look_at(values)
    view = user.view("Distribution")
    assert counted(view.charts[0], values).bins.edges[-1] < 10
    assert "1 not finite" in view.charts[0].note.text()
    view.show_whole_range()
    user.settle()
    whole = counted(view.charts[0], values)
    assert whole.below == whole.above == 0


def test_zooming_bins_anew(user, values):
    user.look_at(values)
    panel = user.view("Distribution").charts[0]
    before = counted(panel, values).bins.edges
    user.wheel(panel.chart, 4)
    after = counted(panel, values).bins.edges
    assert np.diff(after).max() < np.diff(before).min() / 2
    assert (after[0], after[-1]) == pytest.approx(panel.chart.span(), abs=0.1)
    user.press("Ctrl+0")
    np.testing.assert_array_equal(counted(panel, values).bins.edges, before)


def test_counts_and_magnitudes_can_be_logarithmic(user, values):
    user.look_at(values)
    view = user.view("Distribution")
    panel = view.charts[0]
    user.tick(view.log_magnitude)
    user.tick(view.log_counts)
    histogram = counted(panel, values)
    assert histogram.bins.logarithmic
    x, y = panel.chart.items[0].getData()
    filled = histogram.counts > 0
    np.testing.assert_allclose(10**x, histogram.bins.edges)
    np.testing.assert_allclose(10 ** y[filled], histogram.counts[filled])


def test_the_histogram_follows_the_slice(user, values):
    page = user.look_at(values)
    panel = user.view("Distribution").charts[0]
    user.type(page.tensor.slice, "10:20, ::2")
    counted(panel, values[10:20, ::2])
