"""A fault's evidence as a file beside the recording, so that it outlives the process."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tensorloupe.formats.writers.safetensors import TARGET
from tensorloupe.formats.writers.target import Stream
from tensorloupe.live.exhibit import Item
from tensorloupe.live.recording.schema import SUFFIX
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.lazy import LazyArray
from tensorloupe.tensor.output import written_whole
from tensorloupe.tensor.regions import whole


def saved(alert: Finding, items: Mapping[str, Item], recording: Path) -> Finding:
    """The alert, which now names the file."""
    entries = {name: i.entry for name, i in items.items() if TARGET.holds(i.entry.array.dtype)}
    if not entries:
        return alert
    streams = [_stream(name, entry.array) for name, entry in entries.items()]
    notes = {name: entry.note for name, entry in entries.items() if entry.note}
    # Any other suffix may be all that tells two recordings apart, such as a rank's.
    stem = recording.name.removesuffix(SUFFIX) or recording.name
    path = recording.with_name(f"{stem}.evidence-{alert.step}.safetensors")
    with written_whole(path) as temporary:
        TARGET.write(temporary, streams, {"fault": alert.message, **notes})
    return replace(alert, message=f"{alert.message} The evidence is in {path.name}.")


def named_by(alert: Finding, recording: Path) -> Path | None:
    """Always beside the recording, whatever its alert says."""
    found = re.search(r"evidence is in ([^/\\]+?\.evidence-\d+\.safetensors)\.", alert.message)
    return recording.parent / found[1] if found else None


def _stream(name: str, array: LazyArray) -> Stream:
    return Stream(
        name, array.dtype, array.shape, lambda: iter([(whole(array.shape), array.values())])
    )
