"""The right answers, by exact arithmetic or plain float64 numpy, and values to ask about."""

import math
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOAT8 = [name for name in dir(ml_dtypes) if name.startswith("float8_")]
FLOATS = ["float16", "bfloat16", "float32", "float64", "float4_e2m1fn", *FLOAT8]
REALS = ["bool", "int4", "uint4", *INTEGERS, *FLOATS]
NUMBERS = [*REALS, "complex64", "complex128"]


def from_bits(data, name):
    """Any bytes as values of a type, without the bits that it does not use."""
    raw = np.frombuffer(bytes(data), np.uint8)
    mask = {"bool": 1, "int4": 15, "uint4": 15, "float4_e2m1fn": 15}.get(name, 255)
    return (raw & mask).view(name)


def every_pattern(name):
    width = np.dtype(name).itemsize
    return from_bits(np.arange(256**width, dtype=f"u{width}").tobytes(), name)


def random_bits(name, count, seed=0):
    return from_bits(np.random.default_rng(seed).bytes(count * np.dtype(name).itemsize), name)


def weights(shape, name="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(name)


def flip_bit(values, index, bit=0):
    changed = values.copy()
    changed.view(f"u{values.itemsize}")[index] ^= 1 << bit
    return changed


def vectors(name, count):
    """A strategy for `count` values, among them the extreme ones of the type."""
    dtype = np.dtype(name)
    size = count * dtype.itemsize
    anything = st.binary(min_size=size, max_size=size).map(lambda data: from_bits(data, name))
    if name in INTEGERS:
        items = st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif name in ("float16", "float32", "float64"):
        items = st.floats(width=8 * dtype.itemsize)
    else:
        return anything
    return anything | st.lists(items, min_size=count, max_size=count).map(
        lambda chosen: np.array(chosen, dtype)
    )


def wide(values):
    """Flat float64 or complex128."""
    with np.errstate(all="ignore"):
        return values.astype(complex if "complex" in values.dtype.name else float).reshape(-1)


def python_values(values):
    name = values.dtype.name
    if name == "bool" or "int" in name:
        return [int(value) for value in values.flat]
    return wide(values).tolist()


def _float(number):
    return float(Decimal(number.numerator) / number.denominator)


def _root(number):
    number = Fraction(number)
    return float((Decimal(number.numerator) / number.denominator).sqrt())


def exact_stats(values):
    """Of a few values, in fractions."""
    items = python_values(values)
    if "complex" in values.dtype.name:
        items = [math.nan if z != z else math.hypot(z.real, z.imag) for z in items]
    finite = [x for x in items if math.isfinite(x)]
    figures = {
        "count": len(items),
        "nan_count": sum(map(math.isnan, items)),
        "inf_count": sum(map(math.isinf, items)),
        "zero_count": items.count(0),
        "min": min(finite, default=None),
        "max": max(finite, default=None),
    }
    if not finite:
        return figures | dict.fromkeys(("mean", "std", "l1_norm", "l2_norm"))
    exact = [Fraction(x) for x in finite]
    mean = sum(exact) / len(exact)
    return figures | {
        "mean": _float(mean),
        "std": _root(sum((x - mean) ** 2 for x in exact) / len(exact)),
        "l1_norm": _float(sum(map(abs, exact))),
        "l2_norm": _root(sum(x * x for x in exact)),
    }


def numpy_stats(values):
    """Of many real values, some of them finite, in float64."""
    everything = wide(values)
    finite = everything[np.isfinite(everything)]
    return {
        "count": everything.size,
        "nan_count": np.isnan(everything).sum(),
        "inf_count": np.isinf(everything).sum(),
        "zero_count": (everything == 0).sum(),
        "min": finite.min(),
        "max": finite.max(),
        "mean": finite.mean(),
        "std": finite.std(),
        "l1_norm": np.abs(finite).sum(),
        "l2_norm": math.sqrt(np.square(finite).sum()),
    }


def near(expected, rel=1e-11, scale=0.0):
    """Equal but for rounding. Unlike `pytest.approx`, it does not take tiny figures for zero."""
    if expected is None:
        return None
    return pytest.approx(expected, rel=rel, abs=max(1e-13 * scale, 2e-323))


def assert_stats(stats, expected, *, magnitudes=False):
    """Counts and extrema must be exact, unless they are the `magnitudes` of complex values."""
    largest = max(abs(expected["min"] or 0), abs(expected["max"] or 0))
    for name, value in expected.items():
        if value is None or "count" in name or (name in ("min", "max") and not magnitudes):
            assert getattr(stats, name) == value, name
        else:
            scale = largest if name == "mean" or magnitudes else 0
            assert getattr(stats, name) == near(value, scale=scale), name


def exact_difference(a, b):
    """Of a few real values, in fractions."""
    pairs = list(zip(python_values(a), python_values(b), strict=True))
    changed = [at for at, (x, y) in enumerate(pairs) if x != y and (x == x or y == y)]
    finite = [(Fraction(x), Fraction(y)) for x, y in pairs if math.isfinite(x) and math.isfinite(y)]
    gaps = [abs(y - x) for x, y in finite]
    aa, bb = sum(x * x for x, _ in finite), sum(y * y for _, y in finite)
    ab, dd = sum(x * y for x, y in finite), sum(gap * gap for gap in gaps)
    return {
        "changed": changed,
        "max_abs": max(gaps, default=None),
        "norms": [_root(aa), _root(bb), _root(dd)],
        "rel_l2": _root(dd / aa) if aa else 0.0 if finite and not dd else None,
        "cosine": _root(ab * ab / (aa * bb)) * (1 if ab > 0 else -1) if aa and bb else None,
    }
