"""A folder of .npy or .pt files with a tensor each, whose numbers give their order."""

import re
from collections.abc import Sequence

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.dumps.values import LONE_NAMES, Values
from tensorloupe.formats.trace.lone_values import place_in_run

_ONE_VALUE = re.compile(rf"{'|'.join(LONE_NAMES)}|[0-9]+")
"""A module's output may be a tuple."""


def read_numbered(folder: Folder, files: Sequence[str]) -> Contents | None:
    """None if they are anything else, such as the checkpoints of several models."""
    is_numbered = 2 * sum(bool(re.search("[0-9]", file)) for file in files) > len(files)
    if not (is_numbered and all(file.endswith((".npy", ".pt")) for file in files)):
        return None
    values = Values(folder.name, "numbered values")
    for file in sorted(files, key=lambda file: place_in_run(file.rpartition(".")[0])):
        entries = values.read(folder, file)
        if len(entries) > 4 or not all(map(_ONE_VALUE.fullmatch, entries)):
            return None
        values.add_all(0, file.rpartition(".")[0], entries)
    return values.finish() if values.contents.entries else None
