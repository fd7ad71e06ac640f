import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorloupe.tensor import text

CASES = {
    text.number: [
        *((0.0, "0"), (0.5, "0.5000"), (1234.4, "1234"), (-123456.0, "-1.235e+05")),
        *((2**64 - 1, "18,446,744,073,709,551,615"), (True, "True"), (None, "–")),
        *((math.nan, "NaN"), (-math.inf, "-Inf"), (1 - 2j, "1.000-2.000j")),
    ],
    text.percent: [
        *((0.056038, "5.60 %"), (0.000213, "0.0213 %"), (1.4e-10, "1.4e-08 %"), (0, "0 %")),
        *((0.99999, "100 %"), (12.5, "1,250 %"), (1e9, "1.0e+11 %"), (None, "–")),
    ],
    text.quantity: [(999, "999"), (2304, "2.3 k"), (999_999, "1.0 M"), (137_022_720, "137.0 M")],
    text.byte_size: [(512, "512 B"), (7_077_888, "6.75 MiB"), (548_105_171, "523 MiB")],
    text.shape: [((), "scalar"), ((50257, 768), "50,257 × 768")],
    text.printable: [("权重 é", "权重 é"), ("\x1b[2J\n\u202e", r"\x1b[2J\n\u202e")],
}


@pytest.mark.parametrize(
    ("write", "value", "expected"), [(f, *case) for f, cases in CASES.items() for case in cases]
)
def test_figures_are_written_for_people(write, value, expected):
    assert write(value) == expected


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_short_number_keeps_four_digits_and_is_zero_only_for_zero(value):
    if abs(value) < 1e308:
        assert float(text.number(value)) == pytest.approx(value, rel=5.001e-4, abs=0)


@given(st.floats(allow_nan=False, width=32), st.floats(allow_nan=False))
def test_exact_digits_read_back_as_the_same_value(single, double):
    assert np.float32(text.exact(single, np.dtype(np.float32))) == single
    assert float(text.exact(double)) == double
