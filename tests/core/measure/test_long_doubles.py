import json

import numpy as np
import pytest

import tensorloupe
from tensorloupe.measure.difference.subtraction import subtracted
from tests.arrays import Watched

pytestmark = pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="they are float64")


@pytest.mark.parametrize("size", [3, 300_000])
@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble])
def test_values_beyond_float64_leave_figures_undefined_and_raise_no_warning(dtype, size):
    a = np.resize(np.array([1, -1, 2], dtype) * np.longdouble("1e4000"), size)
    (stats,) = tensorloupe.scan({"w": a}).to_dict()["tensors"]
    assert (stats["inf_count"], stats["max"], stats["l2_norm"]) == (0, None, None)
    assert tensorloupe.Tensor(a).inspect().statistics.status == "overflow"
    document = tensorloupe.compare({"w": a}, {"w": 2 * a}).to_dict()
    (pair,) = json.loads(json.dumps(document, allow_nan=False))["pairs"]
    assert (pair["status"], pair["changed_count"]) == ("changed", size)
    assert np.isinf(subtracted(Watched(a), Watched(2 * a)).values()).all()
