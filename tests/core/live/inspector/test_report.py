import json

import numpy as np
import pytest

from tensorloupe import Inspector, InspectorConfig


def test_a_lasting_fault_is_one_line_of_the_report():
    inspector = Inspector()
    for value in 1.0, np.nan, np.nan, np.inf:
        inspector.inspect_tensor([value, 2.0], "w")
    assert "problems: 1\n  w, 3 steps from 1 to 3: nan, inf\n" in str(inspector.report())


def test_the_report_is_text_and_strict_json():
    inspector = Inspector(InspectorConfig(sample_limit=2))
    a = inspector.inspect_tensor([1.0, 2.0, 3.0], "a")
    b = inspector.inspect_tensor([1.0, 4.0, np.nan], "b\x1b[2J", layer=np.int64(3))
    inspector.compare_tensors(a, b), inspector.track_dependency(a, b, "add", 0.5)
    report = inspector.report()
    inspector.clear()
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (data["totals"]["tracked_tensors"], data["totals"]["dependencies"]) == (2, 1)
    assert [data["memory"][f"{x}_bytes"] for x in ("tensor", "kept", "sample")] == [48, 48, 32]
    assert [(p["id"], p["layer"], p["kinds"]) for p in data["problems"]] == [(str(b), 3, ["nan"])]
    assert [(alert["kind"], alert["index"]) for alert in data["alerts"]] == [("nan", [2])]
    assert [(c["a"], c["mse"]) for c in data["comparisons"]] == [(str(a), pytest.approx(2))]
    assert "critical, step 0: b\\x1b[2J holds 1 NaN value" in str(report)
    assert "a against b\\x1b[2J: mse 2.000, mae 1.000" in str(report)
