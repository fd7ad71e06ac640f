"""What an export did, as sentences and as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tensorloupe.report.json.listing import Document, describe, document
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import DType, dtype_name
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe.tensor.snapshot import Entry, Snapshot
from tensorloupe.tensor.text import listed


class Written(NamedTuple):
    name: str
    entry: Entry
    dtype: DType
    overflows: int


@dataclass(frozen=True, eq=False)
class Exported:
    snapshot: Snapshot
    path: Path
    size: int
    tensors: tuple[Written, ...]
    left_out: Mapping[str, str]
    """The tensors that could not be read, each with the reason."""
    drift: tuple[Finding, ...] = ()
    """About ranks whose copies differ from the one that was written."""

    @property
    def summary(self) -> str:
        count, size = text.counted(len(self.tensors), "tensor"), text.byte_size(self.size)
        span = self.snapshot.span()
        step = f" of step {span[0]:,}" if span and span[0] == span[1] else ""
        sentence = f"Wrote {count} ({size}){step} to {self.path}"
        changed = [t for t in self.tensors if dtype_name(t.dtype) != t.entry.array.type_name]
        if changed:
            types = " and ".join(dict.fromkeys(dtype_name(tensor.dtype) for tensor in changed))
            share = f"{len(changed):,} of them " if len(changed) < len(self.tensors) else ""
            sentence += f", {share}converted to {types}"
        return f"{sentence}."

    @property
    def overflow(self) -> Finding | None:
        hit = [tensor for tensor in self.tensors if tensor.overflows]
        if not hit:
            return None
        names = tuple(tensor.name for tensor in hit)
        count = text.counted(sum(tensor.overflows for tensor in hit), "value")
        message = f"The cast to {hit[0].dtype.name} overflowed for {count} in {listed(names, 3)}."
        return Finding("overflow", "critical", names, message)

    @property
    def findings(self) -> tuple[Finding, ...]:
        own = self.snapshot.findings + self.snapshot.late_findings()
        return gravest_first(filter(None, [self.overflow, *self.drift, *own]))

    @property
    def trouble(self) -> tuple[str, ...]:
        """A sentence for each reason why the file may not hold everything."""
        if not self.left_out:
            return self.snapshot.damage
        causes = self.snapshot.damage or list(dict.fromkeys(self.left_out.values()))[:3]
        count = text.counted(len(self.left_out), "tensor")
        return (*causes, f"Left out {count}: {listed(list(self.left_out), 20)}.")


def export_document(exported: Exported) -> Document:
    tensors = [describe(t.name, t.entry) | {"dtype": dtype_name(t.dtype)} for t in exported.tensors]
    return document({"tensors": tensors, "left_out": list(exported.left_out)}, exported.findings)
