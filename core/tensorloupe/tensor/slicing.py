"""numpy's index syntax, as people type it."""

from types import EllipsisType
from typing import TypeAlias

from tensorloupe.system.errors import BadIndex
from tensorloupe.tensor.regions import Index, Shape

Key: TypeAlias = tuple[int | slice | EllipsisType | None, ...]


def parse_key(text: str) -> Key:
    """The index written as `0:4, ::-1`, with or without its brackets."""
    inner = text.strip().replace("−", "-")
    if inner[:1] + inner[-1:] in ("[]", "()"):
        inner = inner[1:-1]
    items = [item.strip() for item in inner.split(",")]
    if not items[-1]:
        items.pop()
    return tuple(map(_parse_item, items))


def _parse_item(item: str) -> int | slice | EllipsisType | None:
    if item in ("...", "…"):
        return ...
    if item in ("None", "np.newaxis"):
        return None
    try:
        if ":" not in item:
            return int(item)
        bounds = [part.strip() for part in item.split(":")]
        return slice(*(None if bound in ("", "None") else int(bound) for bound in bounds))
    except (TypeError, ValueError):
        raise BadIndex(
            f"{item!r} is not an index: write integers and slices as in numpy, such as 0:4, ::-1."
        ) from None


def parse_index(text: str, shape: Shape) -> Index:
    """The index of one value, written as `3, -1`. Axes that are left out count as 0."""
    key = parse_key(text)
    numbers = [item for item in key if isinstance(item, int)]
    if len(numbers) < len(key) or len(key) > len(shape):
        raise BadIndex(f"Give at most {len(shape)} integers, separated by commas.")
    numbers += [0] * (len(shape) - len(numbers))
    for axis, (at, length) in enumerate(zip(numbers, shape, strict=True)):
        if not -length <= at < length:
            raise BadIndex(f"Index {at} is out of range for axis {axis} of size {length}.")
    return tuple(at % length for at, length in zip(numbers, shape, strict=True))
