"""A scan as strict JSON. Every field here is a promise to other programs."""

from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.scan import Scan
from tensorloupe.report.json.listing import Document, Gather, describe, document, figure
from tensorloupe.tensor.dtypes import is_numeric

_NO_FIGURES = dict.fromkeys(
    ("nan_count", "inf_count", "zero_count", "min", "max", "mean", "std", "l2_norm")
)


def scan_document(scan: Scan, gather: Gather = list) -> Document:
    return document({"tensors": gather(map(tensor_document, scan.tensors))}) | check_document(scan)


def check_document(scan: Scan) -> Document:
    unjudged = [each._asdict() | {"tensors": list(each.tensors)} for each in scan.unjudged]
    return document({"unjudged": unjudged}, scan.findings)


def tensor_document(tensor: Measured) -> Document:
    array, fields = tensor.entry.array, describe(tensor.name, tensor.entry)
    fields["count"] = array.size
    if not (tensor.summary and is_numeric(array.dtype)):
        return fields | _NO_FIGURES
    stats = tensor.summary.stats
    fields["nan_count"], fields["inf_count"] = stats.nan_count, stats.inf_count
    fields["zero_count"] = stats.zero_count
    fields["min"], fields["max"] = figure(stats.min), figure(stats.max)
    fields["mean"], fields["std"] = figure(stats.mean), figure(stats.std)
    fields["l2_norm"] = figure(stats.l2_norm)
    return fields
