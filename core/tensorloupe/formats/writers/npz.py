"""Writing .npz, uncompressed."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorloupe.formats.writers.npy import holds, write_array
from tensorloupe.formats.writers.target import Stream, Target


def _write(path: Path, streams: Sequence[Stream], metadata: Mapping[str, str]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for stream in streams:
            with archive.open(f"{stream.name}.npy", "w", force_zip64=True) as member:
                write_array(member, stream)


TARGET = Target(_write, holds)
