"""A scan as strict JSON. Every field here is a promise to other programs."""

from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.scan import Scan
from tensorloupe.measure.statistics.table import unpacked
from tensorloupe.report.json.listing import Document, Gather, describe, document, figure
from tensorloupe.tensor.dtypes import is_numeric

_FIELDS = ("count", "nan_count", "inf_count", "zero_count", "min", "max", "mean", "std", "l2_norm")


def scan_document(scan: Scan, gather: Gather = list) -> Document:
    return document({"tensors": gather(map(tensor_document, scan.tensors))}) | check_document(scan)


def check_document(scan: Scan) -> Document:
    unjudged = [each._asdict() | {"tensors": list(each.tensors)} for each in scan.unjudged]
    return document({"unjudged": unjudged}, scan.findings)


def tensor_document(tensor: Measured) -> Document:
    name, entry, _, found = tensor[:4]
    fields = describe(name, entry)
    figures: tuple[object, ...]
    if isinstance(found, bytes):
        count, _, zeros, _, _, low, high, mean, std, _, l2_norm, _, _ = unpacked(found)
        figures = count, 0, 0, zeros, low, high, mean, std, l2_norm
    elif found and is_numeric(entry.array.dtype):
        s = found.stats
        sizes = map(figure, (s.min, s.max, s.mean, s.std, s.l2_norm))
        figures = entry.array.size, s.nan_count, s.inf_count, s.zero_count, *sizes
    else:
        figures = entry.array.size, *[None] * (len(_FIELDS) - 1)
    fields.update(zip(_FIELDS, figures, strict=False))
    return fields
