"""Tokens of an embedding or a head that were never trained."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.vocabulary import Purpose
from tensorloupe.anatomy.tokenizer.tokens import read_tokens
from tensorloupe.checks.rules.odd_rows import first_of, numbered
from tensorloupe.checks.subject import Subject
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding, Severity

_FEWEST_EQUAL = 3
"""A token that is added as a copy of another is common, and meant."""
_PADDED_SHARE = 1 / 16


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
                "untrained", severity, told, first_of(tensor, rows), detail=f". {cause}"
            )


def _is_padding(rows: Sequence[int], length: int, model: Model) -> bool:
    """Whether no token has these rows. Without a tokenizer, whether they are the very last."""
    with suppress(Error):
        if tokens := read_tokens(model.snapshot).stored:
            named = (str(tokens[row]) for row in rows if row < len(tokens))
            return all(not token or token.startswith("[PAD") for token in named)
    return rows[-1] == length - 1 and length - rows[0] <= max(_PADDED_SHARE * length, len(rows))
