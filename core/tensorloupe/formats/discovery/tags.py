"""The words in a name that tell the versions of one model apart: its precision, and its step."""

import re
from math import inf

PRECISION = (
    r"(?:ud[-_])?(?:[it]?q[1-8](?:_[a-z0-9]{1,3}){0,3}|q4f16|b?fp?(?:8|16|32)|mxfp4(?:_moe)?"
    r"|q?u?int[48](?:_(?:arm64|avx[0-9a-z_]+))?|bnb4|quantized|quant|optimized|o[1-4])"
)
"""How quantizers and exporters tag the versions that they make."""
STEP_WORD = r"(?:(?:checkpoint|ckpt|global|step|iteration|iter|epoch)[-_=]?)"

_PRECISION_TAG = re.compile(rf"(?i)(?:^|[-_.]){PRECISION}(?=$|[-_.])")
# A bare number may be a rank, a fold or a layer, so a word has to call it a step.
_STEP_TAG = re.compile(
    rf"(?i)(?:^|[-_.])(?:{STEP_WORD}{{1,3}}([0-9]{{1,18}})"
    rf"|{STEP_WORD}?(?:(last|latest|final)|best))(?=$|[-_.])"
)
_SCORE = re.compile(r"(?i)[-_][a-z][a-z0-9_]*[-_=]{0,2}[0-9]+\.[0-9]+")
"""As in `epoch=3-val_loss=0.25`."""


def has_precision(stem: str) -> bool:
    return _PRECISION_TAG.search(stem) is not None


def step_of(stem: str) -> tuple[float, ...]:
    """Greater for a later step. `last` follows every number, and `best` says nothing of time."""
    tags = _STEP_TAG.findall(stem)
    return tuple(inf if last else int(number) for number, last in tags if number or last)


def untagged(stem: str) -> str:
    """What the versions of one model have in common."""
    if step := _STEP_TAG.search(stem):
        stem = _STEP_TAG.sub("", stem[: step.end()] + _SCORE.sub("", stem[step.end() :]))
    return _PRECISION_TAG.sub("", stem).strip("-_.").lower()
