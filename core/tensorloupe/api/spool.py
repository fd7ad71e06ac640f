"""Keeping one step of a running process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from tensorloupe.api.sources import opened
from tensorloupe.engine.job import Job
from tensorloupe.formats.writers.safetensors import TARGET
from tensorloupe.report.export.writer import Order, export
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.snapshot import Snapshot


@contextmanager
def at_one_step(given: str | Source, job: Job) -> Iterator[Snapshot]:
    """As `opened`, but a live process waits between two steps until the block ends."""
    source = Source.of(given)
    with opened(source) as snapshot:
        if not source.is_live:
            yield snapshot
            return
        from tensorloupe.live.wire.moments import Moment

        with closing(Moment()) as moment:
            (held,) = moment.take([snapshot], job, room=0, insist=True)
            told = {key: str(value) for key, value in held.metadata.items()}  # Files keep text.
            yield replace(held, metadata=told | {"source": held.name})


def keep(source: str | Source, path: Path, job: Job) -> int:
    """Writes one step of a live source as safetensors, whole or not at all, and gives the step.

    Tensors that have no values to give, or whose type the format lacks, are named in the
    metadata as `left_out`.
    """
    with at_one_step(source, job) as snapshot:
        entries = {
            name: entry
            for name, entry in snapshot.entries.items()
            if TARGET.holds(entry.array.dtype) and not isinstance(entry.array, Unreadable)
        }
        metadata = dict(snapshot.metadata)
        if left_out := [name for name in snapshot.entries if name not in entries]:
            metadata["left_out"] = ", ".join(left_out)
        if not entries:
            raise Error(f"No tensor of {snapshot.name} has values that can be kept.")
        export(Order(replace(snapshot, entries=entries, metadata=metadata), path), job)
    return int(str(metadata["step"]))
