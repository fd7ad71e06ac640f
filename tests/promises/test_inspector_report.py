"""The fields of `Inspector.report().to_dict()`."""

import math

from tensorloupe import Inspector

PROMISED = {
    "totals": "recorded_tensors tracked_tensors series series_points dependencies",
    "memory": "tensor_bytes kept_bytes sample_bytes series_bytes",
    "dropped": "tensors copies series series_points alerts comparisons dependencies events",
    "problems": "id name layer step kinds",
    "alerts": "kind severity tensors message step index",
    "comparisons": "a b names shape_match dtype_match sampled compared_count "
    "mse mae max_abs cosine correlation",
}


def test_the_report_has_the_promised_fields():
    inspector = Inspector()
    id = inspector.inspect_tensor([1.0, math.nan], "x")
    inspector.compare_tensors(id, id)
    report = inspector.report().to_dict()
    assert report.pop("schema") == 1
    fields = {key: {*(part[0] if isinstance(part, list) else part)} for key, part in report.items()}
    assert fields == {key: {*names.split()} for key, names in PROMISED.items()}
