import numpy as np
import pytest

import tensorloupe
from tensorloupe.checks.scan import scan_snapshot
from tensorloupe.engine.job import Job
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.snapshot import Entry, Snapshot
from tests.oracle import weights

nan, inf = np.nan, np.inf


def findings(tensors):
    return tensorloupe.scan({k: np.array(v) for k, v in tensors.items()}).to_dict()["findings"]


def test_healthy_tensors_give_no_warning():
    tensors = {"w": weights((8, 8)), "b": np.zeros(8), "none": [], "words": ["nan"], "step": 3}
    assert [f for f in findings(tensors) if f["severity"] != "info"] == []


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("w", [1, nan], [("nan", "critical")]),
        ("w", [1, inf], [("inf", "critical")]),
        ("w", [1, -inf], [("inf", "critical")]),
        ("w", [-inf, -inf], [("inf", "critical")]),
        ("w", [1, complex(0, inf)], [("inf", "critical")]),
        ("w", [1, complex(inf, nan)], [("nan", "critical")]),
        ("bias", [0, -inf], [("inf", "info")]),
        ("attn.Mask", [1, -inf], [("inf", "info")]),
        ("mask", [0, -inf, inf], [("inf", "critical")]),
        ("mask", [0, -inf, nan], [("nan", "critical"), ("inf", "critical")]),
    ],
)
def test_nan_and_inf_are_critical_but_for_a_masks_minus_inf(name, values, expected):
    assert [(f["kind"], f["severity"]) for f in findings({name: values})] == expected


def test_a_finding_counts_and_locates_and_the_gravest_comes_first():
    first, second = findings({"mask": [0, -inf], "w": [[1, 2, nan], [nan, 5, 6]]})
    assert (first["tensors"], first["index"], second["tensors"]) == (["w"], [0, 2], ["mask"])
    assert first["message"].startswith("w holds 2 NaN values, the first at [0, 2].")
    assert findings({"loss": nan})[0]["message"].startswith("loss holds 1 NaN value.")


def test_an_unreadable_tensor_is_trouble_and_the_rest_is_measured():
    lost = Unreadable(np.dtype(np.float32), (4,), "b.bin is missing.")
    entries = {"lost": Entry(lost), "kept": Entry(InMemory(np.array([1.0, 3.0])))}
    job = Job()
    result = scan_snapshot(Snapshot("model", "memory", entries), job)
    assert result.trouble == ("b.bin is missing.",)
    assert [(f.kind, f.tensors) for f in result.findings] == [("unreadable", ("lost",))]
    assert (result.tensors[0].summary, result.tensors[1].summary.stats.mean) == (None, 2)
    assert job.done == job.total == 6
