"""How numbers, shapes and names are written for people."""

import math
from collections.abc import Sequence

import numpy as np

from tensorloupe.tensor.dtypes import DType, Value

UNDEFINED = "–"


def number(value: Value | None) -> str:
    """Four significant digits; integers in full. A value that is not zero never prints as 0."""
    if isinstance(value, complex):
        return f"{number(value.real)}{'' if value.imag < 0 else '+'}{number(value.imag)}j"
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:#.4g}".rstrip(".") if value else "0"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return exact(value)


def exact(value: Value | None, dtype: DType | None = None) -> str:
    """Digits that read back as this very value: of `dtype`, if given, or else of a float64."""
    if value is None:
        return UNDEFINED
    if isinstance(value, float):
        if not math.isfinite(value):
            return "NaN" if math.isnan(value) else ("Inf" if value > 0 else "-Inf")
        return str(np.float32(value)) if dtype == np.float32 else repr(value)
    return printable(value) if isinstance(value, str) else repr(value)


def percent(share: float | None) -> str:
    """A ratio as a percentage: 5.60 %, 0.0213 %, 1.4e-08 %."""
    if share is None:
        return UNDEFINED
    value = 100 * share
    if value == 0 or 100 <= value < 1e6:
        return f"{value:,.0f} %"
    return f"{value:#.3g}".rstrip(".") + " %" if 1e-3 <= value < 100 else f"{value:.1e} %"


def cosine(value: float | None) -> str:
    """Four digits would show 1.000 for nearly every trained pair."""
    return UNDEFINED if value is None else f"{value:.6f}"


def quantity(count: int) -> str:
    """A count in short: 768, 2.3 k, 137.0 M."""
    for limit, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= limit * 0.99995:
            return f"{count / limit:.1f} {suffix}"
    return str(count)


def byte_size(count: int) -> str:
    """A size in binary units: 512 B, 6.75 MiB, 523 MiB."""
    size = float(count)
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 999.5 or unit == "TiB":
            break
        size /= 1024
    decimals = 0 if unit == "B" or size >= 99.95 else 1 if size >= 9.995 else 2
    return f"{size:,.{decimals}f} {unit}"


def shape(lengths: Sequence[int]) -> str:
    return " × ".join(f"{length:,}" for length in lengths) or "scalar"


def index(at: Sequence[int]) -> str:
    return f"[{', '.join(map(str, at))}]"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun: 1 tensor, 2,048 tensors."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listed(names: Sequence[str], most: int = 6) -> str:
    """A few names, for a sentence."""
    shown = ", ".join(map(printable, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
