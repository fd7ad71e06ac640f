"""Writing a snapshot's tensors to the format that a path's extension names."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

from tensorloupe.checks.replicas import drifted
from tensorloupe.engine.job import Job
from tensorloupe.formats.writers.target import PIECE_VALUES, Stream, Target, Unfit, is_plain_text
from tensorloupe.report.export.casts import count_overflows, names_to_cast
from tensorloupe.report.export.outcome import Exported, Written
from tensorloupe.storage.checked import Checked, noting
from tensorloupe.storage.output import ANY_FILE, Replaceable, written_whole
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.arrays.views import select
from tensorloupe.tensor.dtypes import Array, DType, Kind, convert, dtype_name, kind_of
from tensorloupe.tensor.regions import Region, regions_of_run
from tensorloupe.tensor.slicing import Key
from tensorloupe.tensor.snapshot import Entry, Snapshot
from tensorloupe.tensor.text import listed

TARGETS = {
    ".safetensors": "formats.writers.safetensors",
    ".npy": "formats.writers.npy",
    ".npz": "formats.writers.npz",
    ".h5": "formats.writers.hdf5",
    ".csv": "report.export.csv_values",
}

_PIECE_BYTES = 32 * 1024 * 1024
_WIDER = {Kind.FLOAT: "float32", Kind.INTEGER: "int8", Kind.COMPLEX: "complex64"}


@dataclass(frozen=True, eq=False)
class Order:
    snapshot: Snapshot
    """With only the tensors to export."""
    path: Path
    key: Key = ()
    """The part to take of each."""
    cast: DType | None = None
    spared: Sequence[Snapshot] = ()
    """Other open sources, which must not be written over either."""
    over: Replaceable = ANY_FILE


class _Lost(Exception):
    """A tensor's values turned out to be unreadable."""


def export(order: Order, job: Job) -> Exported:
    """Write every tensor that can be read. Raises `Error`, and then writes nothing."""
    target = _target(order.path)
    entries = order.snapshot.entries
    lost = {n: e.array.reason for n, e in entries.items() if isinstance(e.array, Unreadable)}
    chosen = {n: _sliced(n, e, order.key) for n, e in entries.items() if n not in lost}
    try:
        return _write(order, target, chosen, lost, job)
    except _Lost:
        lost |= _failures(chosen, job)  # All at once, so that writing starts over only once.
    try:
        return _write(order, target, {n: e for n, e in chosen.items() if n not in lost}, lost, job)
    except _Lost as error:
        raise Error(str(error)) from None


def _target(path: Path) -> Target:
    module = TARGETS.get(path.suffix.lower().replace(".hdf5", ".h5"))
    if module is None:
        raise Error(f"{path} names no format to export to; end it in one of {', '.join(TARGETS)}.")
    target: Target = import_module(f"tensorloupe.{module}").TARGET
    return target


def _sliced(name: str, entry: Entry, key: Key) -> Entry:
    try:
        return replace(entry, array=select(entry.array, key)) if key else entry
    except Error as error:
        raise Error(f"The slice does not fit {name!r}. {error}") from None


def _write(
    order: Order, target: Target, entries: Mapping[str, Entry], lost: dict[str, str], job: Job
) -> Exported:
    snapshot = order.snapshot
    if not entries:
        causes = snapshot.damage or list(lost.values())[:1]
        raise Error(" ".join([f"{snapshot.name} has no whole tensor to export.", *causes]))
    cast = set() if order.cast is None else names_to_cast(entries, order.cast, target.holds)
    overflows: Counter[str] = Counter()

    def pieces(name: str, dtype: DType) -> Iterator[tuple[Region, Array]]:
        for region, values in _read(entries[name].array, target.piece_values, job):
            converted = convert(values, dtype)
            if dtype != values.dtype:
                overflows[name] += count_overflows(values, converted)
            yield region, converted

    streams = []
    for name, entry in entries.items():
        dtype = order.cast if order.cast is not None and name in cast else entry.array.dtype
        streams.append(Stream(name, dtype, entry.array.shape, partial(pieces, name, dtype)))
    metadata = {
        key: value
        for key, value in snapshot.metadata.items()
        if isinstance(value, str) and is_plain_text(key + value)
    }
    job.done, job.total = 0, sum(entry.array.size for entry in entries.values())
    drift = tuple(drifted(snapshot, job))
    try:
        _check_fit(streams, target, order.path.suffix)
        with written_whole(order.path, (snapshot, *order.spared), order.over) as temporary:
            target.write(temporary, streams, metadata)
            job.check()
            size = temporary.stat().st_size
    except Unfit as cause:
        raise Error(f"{order.path} cannot be written: {cause}.") from None
    written = tuple(Written(s.name, entries[s.name], s.dtype, overflows[s.name]) for s in streams)
    return Exported(snapshot, order.path, size, written, lost, drift)


def _check_fit(streams: Sequence[Stream], target: Target, suffix: str) -> None:
    for stream in streams:
        if not is_plain_text(stream.name):
            raise Unfit(f"the name {stream.name!r} is not valid text; leave that tensor out")
    if unfit := [stream for stream in streams if not target.holds(stream.dtype)]:
        dtype = unfit[0].dtype
        names = listed([stream.name for stream in unfit if stream.dtype == dtype], 3)
        wider = _WIDER.get(kind_of(dtype))
        if kind_of(dtype) is Kind.FLOAT and dtype.itemsize > 8:
            wider = "float64"
        advice = f"cast to {wider}" if wider else "leave them out"
        raise Unfit(
            f"{suffix} cannot hold {dtype_name(dtype)} values ({names}); "
            f"{advice}, or choose another format"
        )


def _read(array: LazyArray, most: int, job: Job) -> Iterator[tuple[Region, Array]]:
    step = max(min(most, _PIECE_BYTES // max(array.dtype.itemsize, 1)), 1)
    checked: set[Checked] = set()
    for start in range(0, array.size, step):
        for region in regions_of_run(array.shape, start, min(start + step, array.size)):
            job.check()
            try:
                with noting(checked):
                    values = array.values(region)
                for storage in checked if start + step >= array.size else ():
                    storage.finish(job.check)
            except SourceChanged:
                raise
            except Error as error:
                raise _Lost(str(error)) from None
            yield region, values
            job.done += values.size


def _failures(entries: Mapping[str, Entry], job: Job) -> dict[str, str]:
    job.done, failures = 0, {}
    for name, entry in entries.items():
        try:
            for _ in _read(entry.array, PIECE_VALUES, job):
                pass
        except _Lost as error:
            failures[name] = str(error)
    return failures
