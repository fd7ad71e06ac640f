"""The JSON that headers alone give. Kept apart so that `ls` imports nothing that measures."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from tensorloupe.tensor.dtypes import Number
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Entry, Snapshot

Document: TypeAlias = dict[str, Any]
Gather: TypeAlias = Callable[[Iterable[Document]], Iterable[Document]]
"""What holds the row of each tensor: `list`, or `iter` for a document that is written once."""

SCHEMA = 1


def document(fields: Document, findings: Iterable[Finding] | None = None) -> Document:
    """A whole document. Every field is a promise to other programs."""
    last = {} if findings is None else {"findings": list(map(finding_document, findings))}
    return {"schema": SCHEMA, **fields, **last}


def listing_document(snapshot: Snapshot, gather: Gather = list) -> Document:
    tensors = gather(describe(name, entry) for name, entry in snapshot.entries.items())
    return document({"tensors": tensors}, snapshot.findings)


def describe(name: str, entry: Entry) -> Document:
    return {
        "name": name,
        "dtype": entry.array.type_name,
        "shape": list(entry.array.shape),
        "packed": entry.packed or None,
    }


def finding_document(finding: Finding) -> Document:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "tensors": list(finding.tensors),
        "message": finding.message,
        "step": finding.step,
        "index": None if finding.index is None else list(finding.index),
    }


def figure(value: Number | None) -> Number | None:
    """None also for a figure that is beyond the range of a float64."""
    return value if value is None or math.isfinite(value) else None
