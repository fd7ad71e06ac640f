"""Single experts of a stack and single tokens of an embedding that are dead, copied or broken."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.vocabulary import Purpose
from tensorloupe.anatomy.tokenizer.tokens import read_tokens
from tensorloupe.checks.subject import Subject
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, Severity
from tensorloupe.tensor.regions import Index

_NAMED = 8
_FEWEST_EQUAL = 3
"""A token that is added as a copy of another is common, and meant."""
_PADDED_SHARE = 1 / 16


def numbered(noun: str, rows: Sequence[int]) -> str:
    """Experts 5, 7 and 11."""
    return f"{noun}{'s' * bool(rows[1:])} {text.listed([str(row) for row in rows], _NAMED)}"


def experts(tensor: Subject, thresholds: Thresholds) -> Iterator[Finding]:
    odd = tensor.measured.odd_rows if tensor.part.is_stack(tensor.shape) else None
    if odd and odd.zero:
        told = f"is all zeros in {numbered('expert', odd.zero)}"
        detail = ". That usually comes from an expert that was never loaded or written."
        yield tensor.finding("dead_rows", "warning", told, _at(tensor, odd.zero), detail=detail)
    if odd and odd.faint:
        told = f"is all but zero in {numbered('expert', odd.faint)}"
        detail = ". That usually comes from weight decay on an expert that gets no tokens."
        yield tensor.finding("vanishing", "warning", told, _at(tensor, odd.faint), detail=detail)
    for group in odd.equal[:_NAMED] if odd else ():
        severity: Severity = "warning"
        cause = "That usually comes from a conversion that took one expert twice."
        if len(group) == tensor.shape[0]:
            severity, cause = "info", "That is normal for experts that start as copies."
        told = f"holds the same values in {numbered('expert', group)}"
        yield tensor.finding(
            "duplicate", severity, told, _at(tensor, group[1:]), detail=f". {cause}"
        )


def untrained_tokens(tensor: Subject, model: Model) -> Iterator[Finding]:
    odd = tensor.measured.odd_rows if tensor.purpose is Purpose.TABLE else None
    if odd is None:
        return
    entry = tensor.measured.entry
    equal = next((group for group in odd.equal if len(group) >= _FEWEST_EQUAL), ())
    for rows, seen in ((odd.faint, "is all but zero in"), (equal, "holds the same values in")):
        if rows:
            severity: Severity = "warning"
            cause = (
                "Those tokens were never trained. Using them gives nonsense, or NaN in a fine-tune."
            )
            if _is_padding(rows, tensor.shape[0], model):
                severity, cause = (
                    "info",
                    "That is normal at the end of a vocabulary that was padded.",
                )
            elif rows is equal and (entry.decoded_from or entry.array.backing.bits < 16):
                severity, cause = "info", "Quantizing also makes rows equal that were only close."
            told = f"{seen} {numbered('row', rows)}"
            yield tensor.finding(
                "untrained", severity, told, _at(tensor, rows), detail=f". {cause}"
            )


def _is_padding(rows: Sequence[int], length: int, model: Model) -> bool:
    """Whether no token has these rows. Without a tokenizer, whether they are the very last."""
    with suppress(Error):
        if tokens := read_tokens(model.snapshot).stored:
            named = (str(tokens[row]) for row in rows if row < len(tokens))
            return all(not token or token.startswith("[PAD") for token in named)
    return rows[-1] == length - 1 and length - rows[0] <= max(_PADDED_SHARE * length, len(rows))


def _at(tensor: Subject, rows: Sequence[int]) -> Index:
    return rows[0], *[0] * (len(tensor.shape) - 1)
