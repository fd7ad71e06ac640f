"""JSON that comes with a checkpoint, and nested values as flat metadata."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tensorloupe.formats import limits
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.snapshot import Plain
from tensorloupe.tensor.storage import Storage


def read_json(storage: Storage) -> dict[str, Any]:
    limits.check(storage.name, storage.size, limits.HEADER_BYTES, "bytes of JSON")
    try:
        document = json.loads(storage.read(0, storage.size))
    except (ValueError, RecursionError) as error:
        raise Error(f"{storage.name} is cut off or damaged: it is not JSON ({error}).") from None
    if not isinstance(document, dict):
        raise Error(f"{storage.name} is damaged: it is not a JSON object.")
    return document


def flattened(document: object, prefix: str = "") -> dict[str, Plain]:
    """The values in parsed JSON, under their keys joined with dots."""
    return dict(islice(_leaves(document, prefix, 0), limits.METADATA_ITEMS))


def _leaves(value: Any, name: str, depth: int) -> Iterator[tuple[str, Plain]]:
    if not isinstance(value, dict | list):
        yield name, value
    elif isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        yield name, shortened(value)
    elif depth < limits.NESTING and len(name) < limits.NAME_LENGTH:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{name}.{key}" if name else str(key), depth + 1)


def shortened(items: list[Plain]) -> list[Plain]:
    extra = len(items) - limits.METADATA_LIST
    return [*items[: limits.METADATA_LIST], f"… {extra:,} more"] if extra > 0 else items
