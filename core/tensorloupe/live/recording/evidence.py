"""A fault's evidence as a file beside the recording, so that it outlives the process."""

import os
from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path

from tensorloupe.formats.writers.safetensors import TARGET
from tensorloupe.formats.writers.target import Stream
from tensorloupe.live.process.exhibit import Item
from tensorloupe.live.recording.schema import SUFFIX
from tensorloupe.storage.output import written_whole
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.findings import Finding, facts_of, restated
from tensorloupe.tensor.regions import whole

_SUFFIX = ".safetensors"


def saved(alert: Finding, items: Mapping[str, Item], recording: Path, start: int) -> Finding:
    """The alert, which now names the file. `start` counts the starts of the job."""
    entries = {name: i.entry for name, i in items.items() if TARGET.holds(i.entry.array.dtype)}
    if not entries:
        return alert
    streams = [_stream(name, entry.array) for name, entry in entries.items()]
    notes = {name: entry.note for name, entry in entries.items() if entry.note}
    # Any other suffix may be all that tells two recordings apart, such as a rank's.
    stem = recording.name.removesuffix(SUFFIX) or recording.name
    stems = chain([stem], (f"{stem}.start-{number}" for number in count(start)))
    paths = (recording.with_name(f"{each}.evidence-{alert.step}{_SUFFIX}") for each in stems)
    path = next(each for each in paths if not os.path.lexists(each))
    with written_whole(path) as temporary:
        TARGET.write(temporary, streams, {"fault": alert.message, **notes})
    return restated(alert, facts_of(alert).with_evidence(path.name))


def named_by(alert: Finding, recording: Path) -> Path | None:
    """Always beside the recording, whatever its alert says."""
    name = facts_of(alert).evidence
    if name and name.endswith(_SUFFIX) and "\0" not in name and Path(name).name == name:
        return recording.parent / name
    return None


def _stream(name: str, array: LazyArray) -> Stream:
    return Stream(
        name, array.dtype, array.shape, lambda: iter([(whole(array.shape), array.values())])
    )
