import numpy as np
import pytest

import tensorloupe
from tensorloupe.api.in_memory import snapshot_of
from tensorloupe.comparison.by_name.first_pairing import first_pairing
from tensorloupe.comparison.pipeline import compare
from tensorloupe.comparison.verdict.summary import sentence
from tensorloupe.engine.job import Job
from tensorloupe.tensor.arrays.lazy import Unreadable
from tests.arrays import tensor_of
from tests.oracle import weights

nan, inf = np.nan, np.inf
W = weights((4, 6))


def diff(a, b):
    return tensorloupe.compare(a, b).to_dict()


def comparison(a, b, job=None):
    return compare(first_pairing(snapshot_of(a), snapshot_of(b)), None, job or Job())


@pytest.mark.parametrize(
    ("b", "verdict"),
    [
        ({"w": W.copy()}, "identical"),
        ({"w": np.asfortranarray(W).astype(">f4")}, "identical"),
        ({"w": W.astype("bfloat16")}, "equivalent"),
        ({"w": W * 1.001}, "different"),
        ({"w": W[:3]}, "different"),
        ({"w": W.astype(str)}, "different"),
        ({"w": W, "head": W + 1}, "different"),
        ({}, "different"),
    ],
)
def test_the_verdict_follows_names_shapes_types_and_values(b, verdict):
    assert tensorloupe.compare({"w": W}, b).verdict == verdict


def test_every_sort_of_tensor_is_identical_to_itself():
    tensors = [np.array(v) for v in ([nan, inf], [], 3, ["a"], [b"b"], [True], [1j], [0.0, 0.0])]
    assert diff(tensors, tensors)["verdict"] == "identical"


def test_critical_incomparable_and_undefined_pairs_come_before_the_largest_change():
    a = dict.fromkeys(["same", "small", "large", "undefined", "shape", "nan"], W)
    a["undefined"] = np.zeros_like(W)
    b = {**a, "small": W * 1.01, "large": W * 1.3, "undefined": W, "shape": W[:3, :2]}
    b["nan"] = np.where(W.max() == W, nan, W)
    order = [pair["a"] for pair in diff(a, b)["pairs"]]
    assert order == ["nan", "shape", "undefined", "large", "small", "same"]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([1, 2], [1, nan], [("nan", "critical")]),
        ([1, 2], [1, -inf], [("inf", "critical")]),
        ([1, inf], [1, -inf], [("inf", "critical")]),
        ([1, 2], [0, 0], [("zeroed", "critical")]),
        ([1, nan], [2, nan], [("nan", "warning")]),
        ([1, inf], [2, inf], [("inf", "warning")]),
        ([0, -inf], [0, -inf], []),
        ([1, nan], [1, 2], [("non_finite_in_a", "warning")]),
        ([1, 2], [1, 2, 3], [("incomparable", "warning")]),
        ([1, 2], [1, 2, nan], [("nan", "critical"), ("incomparable", "warning")]),
        ([0, 0], [1, 2], []),
        ([1, 2], [900, -7], []),
        (5, 0, []),
    ],
)
def test_only_a_positive_sign_of_a_mistake_is_critical(a, b, expected):
    findings = diff({"w": np.array(a, float)}, {"w": np.array(b, float)})["findings"]
    assert [(finding["kind"], finding["severity"]) for finding in findings] == expected
    assert all(finding["tensors"] == ["w"] for finding in findings)


def test_values_that_a_cast_flushes_to_zero_are_a_warning():
    a = np.full(4, 1e-12, np.float32)
    document = diff({"w": a}, {"w": a.astype(np.float16)})
    assert document["verdict"] == "equivalent"
    assert [(f["kind"], f["severity"]) for f in document["findings"]] == [("zeroed", "warning")]


def test_a_nan_is_found_in_a_tensor_that_only_b_has():
    document = diff({"old": W}, {"new": np.array([1, nan])})
    assert (document["only_a"], document["only_b"]) == (["old"], ["new"])
    assert [(f["kind"], f["tensors"], f["index"]) for f in document["findings"]] == [
        ("nan", ["new"], [1])
    ]


def test_an_unreadable_pair_is_trouble_and_the_rest_is_compared():
    lost = tensor_of(Unreadable(W.dtype, W.shape, "b.bin is missing."))
    result = comparison({"kept": W, "lost": W}, {"kept": W, "lost": lost})
    assert [pair.status for pair in result.pairs] == ["incomparable", "identical"]
    assert (result.verdict, result.trouble) == ("undecided", ("b.bin is missing.",))


def test_the_sentence_gives_the_tally_and_the_largest_change_and_progress_adds_up():
    job = Job()
    a = {"x": W, "y": W, "z": W, "old": W[1:]}
    b = {"x": W + np.where(W.mean() < W, W, -W) / 2, "y": W, "z": W[:1, :1], "new": W[0] + 1}
    assert sentence(comparison(a, b, job)) == (
        "Different: 1 changed, 1 incomparable, 1 identical, 1 only in A, 1 only in B. "
        "The largest change is 50.0 %, in x."
    )
    assert job.done == job.total >= 3 * W.size
