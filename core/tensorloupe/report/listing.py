"""The JSON that headers alone give. Kept apart so that `ls` imports nothing that measures."""

from typing import Any

from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Entry, Snapshot

SCHEMA = 1


def listing_document(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "tensors": [describe(name, entry) for name, entry in snapshot.entries.items()],
        "findings": [finding_document(finding) for finding in snapshot.findings],
    }


def describe(name: str, entry: Entry) -> dict[str, Any]:
    return {
        "name": name,
        "dtype": entry.array.backing.type_name,
        "shape": list(entry.array.shape),
        "packed": entry.packed or None,
    }


def finding_document(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "tensors": list(finding.tensors),
        "message": finding.message,
        "step": finding.step,
        "index": None if finding.index is None else list(finding.index),
    }
