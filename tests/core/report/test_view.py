"""What the report and the window share."""

import numpy as np
import pytest

from tensorloupe.api.sources import open_source
from tensorloupe.comparison.by_name.first_pairing import first_pairing
from tensorloupe.report.view import marks, ramps
from tensorloupe.report.view.rows import rows_of
from tensorloupe.report.view.scales import RELATIVE_CHANGE, FigureScale, Measure


def test_rows_are_the_pairs_and_then_what_each_side_has_alone():
    a = {"w": np.ones((2, 3), np.float32), "old": np.ones(2)}
    b = {"w": np.ones((2, 3), np.float16), "new": np.ones(5)}
    pair, old, new = rows_of(first_pairing(open_source(a), open_source(b)))
    assert (pair.name, pair.types, pair.shapes) == ("w", "float32 → float16", "2 × 3")
    assert (old.name, old.lone_status) == ("old", "only in A")
    assert (new.name, new.lone_status) == ("new", "only in B")


@pytest.mark.parametrize(
    ("status", "change", "changed", "is_blamed", "mark"),
    [
        ("changed", 0.1, 3, False, None),
        ("changed", 0.1, 3, True, marks.CRITICAL),
        ("changed", np.nan, 3, False, marks.UNDEFINED),
        ("changed", np.inf, 3, False, marks.UNDEFINED),
        ("identical", np.nan, 0, False, marks.IDENTICAL),
        ("incomparable", np.nan, np.nan, False, marks.INCOMPARABLE),
        ("only in B", np.nan, np.nan, False, marks.ONLY_B),
    ],
)
def test_a_row_gets_its_gravest_mark(status, change, changed, is_blamed, mark):
    figures = marks.STATUSES.index(status), change, changed, is_blamed
    (number,) = marks.pair_marks(*(np.array([figure]) for figure in figures))
    assert (None, *marks.PAIR_MARKS)[number] == mark


def test_an_outlier_saturates_the_scale_and_does_not_stretch_it():
    scale = FigureScale.fitting(np.array([*np.linspace(0.1, 0.2, 99), 50]), RELATIVE_CHANGE)
    assert scale.high == pytest.approx(0.2) and scale.ends[1].startswith("≥ ")
    assert scale.shares(np.array([0.1])) == pytest.approx(0.5)


def test_a_wide_range_is_logarithmic_and_says_so():
    scale = FigureScale.fitting(values := np.array([1e-4, 1e-2, 1.0]), RELATIVE_CHANGE)
    assert scale.shares(values) == pytest.approx([0, 0.5, 1])
    assert scale.ends[0].startswith("log scale")


def test_a_signed_scale_has_zero_in_the_middle_of_its_ramp():
    scale = FigureScale.fitting(np.array([-1.0, 4.0]), Measure("mean", "mean", signed=True))
    stops = ramps.ON_LIGHT.stops(signed=True)
    assert (ramps.shade(scale.shares(np.zeros(1)), stops) == ramps.rgba(stops[3])).all()
