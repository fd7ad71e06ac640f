"""A config's values as they are meant, however another tool has written them."""

import math

from tensorloupe.tensor.snapshot import Plain


def number_in(value: Plain) -> float | None:
    """A finite number, also if it is text: YAML takes `1e-5` for that."""
    if isinstance(value, bool | list | None):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def is_set(flag: Plain) -> bool:
    return str(flag).strip().lower() in ("true", "1")
