"""A tensor's values in strict JSON, which has no NaN, infinity, complex number or bytes."""

import math
from typing import Any

from tensorloupe.tensor.dtypes import Value


def encode_value(value: Value) -> Any:
    """The value itself, or an object whose one key says what it holds."""
    if isinstance(value, complex):
        return {"complex": [encode_value(value.real), encode_value(value.imag)]}
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return value


def decode_value(encoded: Any) -> Value:
    if isinstance(encoded, bool | int | float | str):
        return encoded
    if "complex" in encoded:
        real, imag = (float(p["float"] if isinstance(p, dict) else p) for p in encoded["complex"])
        return complex(real, imag)
    return bytes.fromhex(encoded["hex"]) if "hex" in encoded else float(encoded["float"])
