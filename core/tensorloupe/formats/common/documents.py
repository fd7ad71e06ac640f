"""JSON that comes with a checkpoint, and nested values as flat metadata."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.diagnosis import why_unknown
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Plain
from tensorloupe.tensor.text import listed


def read_json(storage: Storage, findings: list[Finding] | None = None) -> dict[str, Any]:
    """As Python reads it, and so the libraries that it is meant for: with NaN and Infinity, and
    with the last value of a key that repeats, which is told in `findings`."""
    limits.check(storage.name, storage.size, limits.HEADER_BYTES, "bytes of JSON")
    repeated: list[str] = []

    def noting(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            repeated.extend(k for k, v in pairs if v is not fields[k] and v != fields[k])
        return fields

    document = parse_json(storage, object_pairs_hook=None if findings is None else noting)
    if not isinstance(document, dict):
        raise Error(f"{storage.name} is damaged: it is not a JSON object.")
    if repeated and findings is not None:
        keys = listed(list(dict.fromkeys(repeated)), 3)
        message = f"{storage.name} gives several values for {keys}; the last one counts."
        findings.append(Finding("config", "info", (), message))
    return document


def parse_json(storage: Storage, **hooks: Any) -> Any:
    try:
        return json.loads(storage.read(0, storage.size), **hooks)
    except json.JSONDecodeError as error:
        raise Error(_why_not_json(storage, error)) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Error(f"{storage.name} is not UTF-8 at line {line:,}, as JSON must be.") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{storage.name} is damaged: it is not JSON ({error}).") from None


def _why_not_json(storage: Storage, error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return f"{storage.name} has a comment at line {error.lineno:,}, which JSON does not allow."
    # Python points at the bracket, or from 3.13 at the comma.
    if re.match(r",\s*[]}]", after) or (before.endswith(",") and after.startswith(("]", "}"))):
        line = before.count("\n") + 1
        return f"{storage.name} has a trailing comma at line {line:,}, which JSON does not allow."
    if not before:
        return why_unknown(storage, "JSON")
    return f"{storage.name} is cut off or damaged: it is not JSON ({error})."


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
