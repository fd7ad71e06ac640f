"""Any tensors as a trace: values in a row, with nothing known of the calls that made them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby, pairwise

from tensorloupe.tensor.calls import Call, Pass, Port, Trace
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.names import natural_key
from tensorloupe.tensor.snapshot import Entry, Snapshot

_FIRST = re.compile(r"(?i)input|tokens|ids|mask|emb")


def as_trace(snapshot: Snapshot) -> Snapshot:
    """The same tensors, under the same names. A trace stays as it is."""
    if snapshot.trace is not None:
        return snapshot
    entries = as_activations(snapshot.entries)
    numbers = {name: entry for name, entry in entries.items() if is_numeric(entry.array.dtype)}
    names = sorted(numbers, key=place_in_run) if _is_sorted(numbers) else numbers
    calls = tuple(lone_call(name, name) for name in names)
    return replace(snapshot, entries=entries, trace=Trace((Pass(0, "forward", calls),)))


def as_activations(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    return {name: replace(entry, is_traced=True) for name, entry in entries.items()}


def lone_call(module: str, tensor: str) -> Call:
    return Call(module, "", None, outputs=(Port("0", tensor),))


def place_in_run(name: str) -> tuple[int, str]:
    """Numbers give the order. Of names without one, inputs come before them and the rest after."""
    return 1 if re.search("[0-9]", name) else 0 if _FIRST.search(name) else 2, natural_key(name)


def _is_sorted(entries: Mapping[str, Entry]) -> bool:
    """As safetensors and HDF5 do it. Any other order is that in which the values were made."""
    runs = [list(own) for _, own in groupby(entries, lambda name: entries[name].array.dtype)]
    types = {entry.array.dtype for entry in entries.values()}
    return len(runs) == len(types) and all(a < b for run in runs for a, b in pairwise(run))
