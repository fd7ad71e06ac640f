"""Polygraphy's saved outputs: JSON, with each value as a whole .npy or torch file in base64."""

import base64
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.documents import parse_json
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.dumps.values import Values
from tensorloupe.formats.readers import read_file, reader_for
from tensorloupe.storage.base import BytesStorage, Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Entry
from tensorloupe.tensor.text import listed

_FORMAT = "Polygraphy outputs"
_MOST_BYTES = 2**31
"""The file is in memory whole."""


def read(storage: Storage, folder: Folder) -> Contents:
    return _read(storage.name, [storage], folder)


def read_folder(folder: Folder, files: list[str]) -> Contents | None:
    """One file for each iteration. None if they are another program's."""
    with folder.peek(files[0]) as first:
        reader = reader_for(first)
    if reader is None or not __name__.endswith(reader.module):
        return None
    return _read(folder.name, [folder.open(file) for file in sorted(files)], folder)


def _read(source: str, storages: list[Storage], folder: Folder) -> Contents:
    """The first runner's values are the trace. Those of any other lie under its name."""
    limits.check(source, sum(each.size for each in storages), _MOST_BYTES, "bytes of JSON")
    values, seen = Values(source, _FORMAT, "Polygraphy"), Counter[str]()
    for storage in storages:
        for runner, outputs in _iterations(storage):
            number = seen[runner]
            seen[runner] += 1
            for name, saved in outputs.items():
                for entry in _entries(storage, name, saved, folder, values.contents):
                    if runner == next(iter(seen)):
                        values.add(number, name, entry)
                    else:
                        values.contents.add_entry(f"{runner}/pass{number}/{name}", entry)
    if len(seen) > 1:
        first, *others = seen
        message = (
            f"The trace in {source} is that of the runner {first}. It also holds "
            f"{listed(others)}; choose one as {source}::{others[0]}."
        )
        values.contents.inform("choice", message)
    return values.finish()


def _iterations(storage: Storage) -> Iterator[tuple[str, Mapping[str, Any]]]:
    document = parse_json(storage)
    try:
        runs = document.get("lst") or [(document["runner_name"], [document])]
        yield from [(str(name), dict(each["outputs"])) for name, own in runs for each in own]
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Error(f"{storage.name} does not hold the outputs of a Polygraphy run.") from None


def _entries(
    storage: Storage, name: str, saved: Any, folder: Folder, whole: Contents
) -> list[Entry]:
    with surviving(whole.damage):
        try:
            held = saved.get("values", saved)
            raw = base64.b64decode(held["array"] if "array" in held else held["tensor"])
        except (LookupError, TypeError, ValueError, AttributeError):
            raise Error(f"{storage.name} holds no values for {name!r}.") from None
        inner = BytesStorage(f"{name} in {storage.name}", raw)
        if not raw.startswith((b"\x93NUMPY", b"PK")):
            raise Error(f"{inner.name} is neither numpy's nor torch's.")
        part = read_file(inner, folder)
        whole.damage += part.damage
        return [replace(entry, file=storage.name) for entry in part.entries.values()]
    return []
