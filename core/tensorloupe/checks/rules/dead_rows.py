"""Rows and columns of a weight that hold nothing but zeros."""

from collections.abc import Iterator

import numpy as np

from tensorloupe.anatomy.names.vocabulary import MATRICES, Hint, Purpose
from tensorloupe.checks.subject import Subject, Subjects
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.measure.statistics.zero_lines import ZeroLines
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, Severity

_SPECIAL_TOKENS = 4
_PADDING_SHARE = 1 / 16
_MOST_PADDING = 128
_SPARSE = 0.25
_FEWEST_PRUNED = 3
_PRUNED_SHARE = 0.1


def dead_rows(tensor: Subject, thresholds: Thresholds) -> Iterator[Finding]:
    for lines in () if tensor.is_zero else tensor.measured.zero_lines:
        length = tensor.shape[lines.axis]
        if lines.axis == 0 and tensor.part.is_stack(tensor.shape):
            continue  # The rule about experts names them.
        if lines.total <= thresholds.dead_rows * length or _is_padding_token(tensor, lines):
            continue
        noun = ("row", "column")[lines.axis] if len(tensor.shape) == 2 else "channel"
        axis = "" if len(tensor.shape) == 2 else f" on axis {lines.axis}"
        listed, more = ", ".join(map(str, lines.first)), ", …" * (lines.total > len(lines.first))
        excuse = _excuse(tensor, lines)
        cause = (
            excuse or "That usually comes from units that died, or from a partial load or write."
        )
        told = f"is all zeros in {lines.total:,} of its {length:,} {noun}s{axis}: {listed}"
        index = tuple(lines.first[0] * (axis == lines.axis) for axis in range(len(tensor.shape)))
        severity: Severity = "info" if excuse else "warning"
        yield tensor.finding("dead_rows", severity, told, index, detail=f"{more}. {cause}")


def _is_padding_token(tensor: Subject, lines: ZeroLines) -> bool:
    is_few = lines.total == 1 or lines.first[-1] < _SPECIAL_TOKENS
    return tensor.purpose is Purpose.TABLE and lines.axis == 0 and is_few


def _excuse(tensor: Subject, lines: ZeroLines) -> str:
    """Why these lines may well be meant."""
    shape, stats = tensor.shape, tensor.stats
    length = shape[lines.axis]
    in_lines = sum(z.total * stats.count // shape[z.axis] for z in tensor.measured.zero_lines)
    if stats.zero_count - in_lines > _SPARSE * max(stats.count - in_lines, 0):
        return "The rest is sparse too, as after pruning or coarse quantization."
    if tensor.purpose is Purpose.TABLE and length == max(shape):
        start = next((at for at in lines.first if at >= _SPECIAL_TOKENS), 0)
        if length - start <= max(_PADDING_SHARE * length, min(_MOST_PADDING, length / 2)):
            return "That is normal at the end of a vocabulary that was padded."
    if lines == (0, 1, (0,)) and len(shape) == 2 and not tensor.part.suggests(Hint.LINEAR):
        return "That is normal if it is an embedding with a padding token."
    if len(shape) > 2 and tensor.measured.entry.array.dtype == np.float16:
        return "Filters that weight decay has emptied usually round to zero in float16."
    return ""


def with_pruning_told(tensors: Subjects, findings: list[Finding]) -> list[Finding]:
    """Dead rows all over a model are one piece of news and no fault."""
    names = dict.fromkeys(f.tensors[0] for f in findings if f.kind == "dead_rows")
    if not names:
        return findings
    matrices = int(tensors.are(*MATRICES).sum())
    if len(names) < max(_FEWEST_PRUNED, _PRUNED_SHARE * matrices):
        return findings
    first = next(finding for finding in findings if finding.kind == "dead_rows")
    message = (
        f"{len(names):,} of {text.counted(matrices, 'weight')} have rows or columns of zeros, "
        f"starting with {first.tensors[0]}. So many usually come from pruning or padding."
    )
    told = Finding("dead_rows", "info", tuple(names), message, index=first.index)
    return [*(finding for finding in findings if finding.kind != "dead_rows"), told]
