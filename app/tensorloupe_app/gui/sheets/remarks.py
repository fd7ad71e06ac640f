"""The lines of a conclusion, each with what it speaks of."""

from collections.abc import Container, Sequence
from typing import Literal, NamedTuple, TypeAlias

from tensorloupe.tensor.findings import Finding

Target: TypeAlias = Finding | tuple[str] | Literal["rows", "findings", "metadata", "tokens", ""]
"""A finding, a tensor by its name, or one of the page's lists."""


class Remark(NamedTuple):
    words: str
    target: Target = ""
    anchor: str = ""
    """Those of the words that lead there."""


def remark(
    words: str, findings: Sequence[Finding], names: Container[str], otherwise: Target
) -> Remark:
    """It leads to the finding that it quotes, or else to the first tensor that it names."""
    named = next(
        (w for word in words.split() if (w := word.rstrip(".,:;")) in names and not w.isalnum()), ""
    )
    quoted = next((each for each in findings if words.endswith(each.message)), None)
    if quoted:
        return Remark(words, quoted if quoted.tensors else otherwise or "findings", named)
    return Remark(words, (named,) if named else otherwise, named)
