import numpy as np
import pytest
import torch

import tensorloupe
from tensorloupe.engine.chunks import CHUNK_VALUES
from tests.oracle import FLOAT8, every_pattern, flip_bit, weights, wide

SIZE = 2 * CHUNK_VALUES + 5
TORCH_CASTS = [
    *(("float32", "bfloat16"), ("float32", "float16"), ("float32", "float8_e4m3fn")),
    *(("float32", "float8_e5m2"), ("float32", "float8_e4m3fnuz"), ("float64", "float32")),
    *(("float64", "bfloat16"), ("float64", "float16"), ("bfloat16", "float16")),
    ("complex128", "complex64"),
]


def status(a, b):
    (pair,) = tensorloupe.compare({"w": a}, {"w": b}).to_dict()["pairs"]
    return pair["status"]


def truncated(values, name):
    """For each value, the one of the type that is next towards zero."""
    patterns = wide(every_pattern(name))
    sizes = np.unique(np.abs(patterns[np.isfinite(patterns)]))
    below = sizes[np.searchsorted(sizes, np.abs(values), "right") - 1]
    return np.copysign(below, values).astype(name)


@pytest.mark.parametrize(("source", "target"), TORCH_CASTS)
def test_torchs_casts_are_rounding_until_one_more_bit_changes(source, target):
    values = weights(SIZE, "float64") * np.logspace(-9, 1, SIZE)
    a = torch.from_numpy(values).to(getattr(torch, source))
    b = a.to(getattr(torch, target))
    assert status(a, b) == "rounding"
    for at in 0, SIZE - 1:
        assert status(a, flip_bit(tensorloupe.Tensor(b).numpy(), at)) == "changed"


def test_either_side_may_be_the_cast():
    values = weights(100)
    assert status(values.astype("float16"), values) == "rounding"


def test_a_cast_through_float32_is_rounding_though_it_rounds_twice():
    a = np.array([1 + 2**-11 + 2**-40, 0.7, 0.3])
    b = a.astype(np.float32).astype(np.float16)
    assert b[0] != a.astype(np.float16)[0]
    assert status(a, b) == status(a, a.astype(np.float16)) == "rounding"


@pytest.mark.parametrize(
    "name", ["bfloat16", "float16", "float4_e2m1fn", *(n for n in FLOAT8 if "e8m0" not in n)]
)
def test_nearest_and_truncated_casts_to_every_narrow_float_are_rounding(name):
    a = (weights(5000) * np.logspace(-8, 0, 5000)).astype(np.float32)
    assert status(a, a.astype(name)) == "rounding"
    assert status(a, truncated(a, name)) == "rounding"


def test_a_cast_must_be_nearest_or_truncated_throughout():
    a = weights(SIZE)
    chopped = (a.view(np.uint32) >> 16).astype(np.uint16).view("bfloat16")
    mixed = np.concatenate([chopped[:CHUNK_VALUES], a[CHUNK_VALUES:].astype("bfloat16")])
    assert status(a, chopped) == "rounding"
    assert status(a, mixed) == status(a, flip_bit(chopped, SIZE - 1)) == "changed"


def test_non_finite_values_and_signed_zeros_pass_through_a_cast():
    a = np.array([0.1, np.nan, -np.nan, np.inf, -np.inf, -0.0], np.float32)
    assert status(a, np.array([0.1, -np.nan, np.nan, np.inf, -np.inf, 0.0], "f2")) == "rounding"


def test_equal_values_in_another_type_are_rounding_and_not_identical():
    assert status(np.arange(5, dtype=np.int8), np.arange(5)) == "rounding"
    assert status(np.ones(5, np.float16), np.ones(5, np.float32)) == "rounding"


def test_weights_cast_to_integers_are_changed():
    assert status(weights(50) * 9, (weights(50) * 9).astype(np.int8)) == "changed"


def test_a_cast_that_overflows_is_changed_and_says_so():
    a = torch.tensor([0.1, 1e5])
    document = tensorloupe.compare({"w": a}, {"w": a.half()}).to_dict()
    (finding,) = document["findings"]
    assert (document["pairs"][0]["status"], finding["severity"]) == ("changed", "critical")
    assert "The cast to float16 overflowed" in finding["message"]


def test_an_infinity_that_a_narrower_a_has_alone_is_not_blamed_on_a_cast_of_b():
    a, b = np.array([np.inf, 1], np.float16), np.array([1e5, 1], np.float32)
    assert status(a, b) == "changed"


@pytest.mark.parametrize(
    ("name", "largest", "rounded", "clipped"),
    [
        ("float4_e2m1fn", 6, 6.9, 8),
        ("float8_e4m3fn", 448, 460, 480),
        ("float16", 65504, 65530, 1e9),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_cast_that_clips_is_changed(name, largest, rounded, clipped, sign):
    b = np.array([0.5, sign * largest]).astype(name)
    assert status(np.array([0.5, sign * rounded], np.float32), b) == "rounding"
    a = np.array([0.5, sign * clipped], np.float32)
    assert status(a, b) == status(b, a) == "changed"
