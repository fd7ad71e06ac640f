import json

import numpy as np

import tensorloupe
from tensorloupe.api.in_memory import snapshot_of
from tensorloupe.report.json.listing import listing_document
from tests.oracle import near

FIGURES = ("min", "max", "mean", "std", "l2_norm")


def strict(document):
    return json.loads(json.dumps(document, allow_nan=False))


def stats_of(values):
    return strict(tensorloupe.scan({"w": values}).to_dict())["tensors"][0]


def pair_of(a, b):
    return strict(tensorloupe.compare({"w": np.array(a)}, {"w": np.array(b)}).to_dict())["pairs"][0]


def test_the_stats_document_has_its_promised_fields():
    document = strict(tensorloupe.scan({"w": np.array([[0, 4, np.nan]], "bfloat16")}).to_dict())
    (finding,) = document.pop("findings")
    counts = {"count": 3, "nan_count": 1, "inf_count": 0, "zero_count": 1}
    figures = dict(zip(FIGURES, (0, 4, 2, 2, 4), strict=True))
    tensor = {"name": "w", "dtype": "bfloat16", "shape": [1, 3], "packed": None} | counts | figures
    (unjudged,) = document.pop("unjudged")
    assert unjudged.pop("message") and unjudged == {"reason": "purpose", "tensors": ["w"]}
    assert document == {"schema": 1, "tensors": [tensor]}
    assert set(finding) == {"kind", "severity", "tensors", "message", "step", "index"}


def test_the_listing_has_the_fields_that_headers_give():
    document = strict(listing_document(snapshot_of({"s": np.array("é"), "w": np.zeros(2, ">i2")})))
    assert document["schema"] == 1
    assert document["tensors"] == [
        {"name": "s", "dtype": "str", "shape": [], "packed": None},
        {"name": "w", "dtype": "int16", "shape": [2], "packed": None},
    ]


def test_an_undefined_figure_is_null():
    for values in np.array([np.nan, np.inf]), np.zeros((2, 0)), np.array(["a"]):
        found = stats_of(values)
        assert (found["count"], {found[name] for name in FIGURES}) == (values.size, {None})
    assert stats_of(np.full(4, 1.7e308))["l2_norm"] is None


def test_integers_stay_exact_integers():
    assert stats_of(np.array([2**64 - 1, 3], np.uint64))["max"] == 2**64 - 1
    assert [type(stats_of(np.ones(2, name))["min"]) for name in ("?", "i1", "i4")] == [int] * 3
    assert pair_of([-(2**63)], [2**63 - 1])["max_abs"] == 2**64 - 1


def test_the_diff_document_has_its_promised_fields():
    document = strict(tensorloupe.compare({"w": np.eye(2)}, {"w": np.diag([1.0, 3])}).to_dict())
    pair = {"a": "w", "b": "w", "transforms": [], "status": "changed", "changed_count": 1}
    pair |= {"max_abs": 2, "rel_l2": near(2**0.5), "cosine": near(4 / 20**0.5)}
    pair |= {"first_changed_index": [1, 1], "max_abs_index": [1, 1], "weighted_rel_l2": None}
    pair |= {"paired_by": "name", "reason": None, "could_hide": 0, "beyond_rounding": near(2**0.5)}
    rest = {"only_a": [], "only_b": [], "bookkeeping_a": {}, "bookkeeping_b": {}, "findings": []}
    rest |= {
        "summary": "Different: 1 changed. The largest change is 141 %, in w.",
        "moved_rows": None,
        "weighted_rel_l2": None,
        "behaviour": [],
        "unchecked": [],
    }
    assert document == {"schema": 1, "verdict": "different", "pairs": [pair], **rest}


def test_an_undefined_figure_of_a_pair_is_null():
    def figures(a, b):
        pair = pair_of(a, b)
        return [pair[name] for name in ("max_abs", "rel_l2", "cosine", "changed_count")]

    assert figures([1.0], [1.0, 2.0]) == [None, None, None, None]
    assert figures([1.0], [np.nan]) == [None, None, None, 1]
    assert figures([0.0], [2.0]) == [2, None, None, 1]
    assert figures([-1.7e308], [1.7e308]) == [None, None, -1, 1]
