"""What a checkpoint's name says about its step."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from tensorloupe.formats.discovery.tags import PRECISION

_STEP_WORDS = "steps?|iterations?|iters?|it|updates?|batch|ba|gs"
_EPOCH_WORDS = "epochs?|ep|e"
_SAVE_WORDS = "checkpoints?|ckpt|chkpt|cp|snapshot|save"
_PART_WORDS = "rank|shard|part|fold|seed|layer|block|expert|consolidated|version|run|trial|v|tp|pp"

_SUFFIX = re.compile(r"(?i)(?<=.)\.(pth?\.tar|tar\.gz|weights\.(h5|json)|h(df)?5|[a-z_]+)$")
_REVISION = re.compile(r"(?<=[0-9a-z])-v([0-9]{1,6})$")  # Lightning's, where a name was taken.
_METRIC = r"(?:(?:val|valid|train|eval|test)[-_]?)?(?:loss|acc(?:uracy)?|score|ppl|f1|wer|bleu|lr)"
_SCORE = re.compile(  # Not the 2.500 of gpt2.500.pt.
    rf"(?i)(?:(?<![a-z])(?:{_METRIC}[-_=]{{0,2}}|[a-z]\w*=-?)?|(?=0\.))"
    r"(?:(?<![0-9])[0-9]+\.[0-9]+(?:e[-+]?[0-9]+)?(?![0-9km])|(?:nan|inf)(?![a-z]))"
)
_FIELD = re.compile(
    rf"(?i)(?<![a-z0-9])({PRECISION}|[0-9]+b)(?![a-z0-9])"
    rf"|(?:(?<![a-z])(?:({_STEP_WORDS})|({_EPOCH_WORDS})|({_SAVE_WORDS})|({_PART_WORDS}))[-_=.]?)?"
    r"([0-9]{1,15}(?:(?:\.[0-9]+)?[km](?![a-z]))?)"
)
_LATEST = re.compile(r"(?i)(?<![a-z])(last|latest|final|end)(?![a-z])")
_BEST = re.compile(r"(?i)(?<![a-z])best(?![a-z])")
_UNITS = {"k": 10**3, "m": 10**6}
_STEP, _EPOCH, _SAVE, _BARE = range(4)


class Name(NamedTuple):
    family: str
    """What the checkpoints of one run have in common."""
    fields: tuple[tuple[int, int], ...]
    """Each number that may be the step, after its rank: the lowest is the likeliest."""
    revision: int
    is_latest: bool
    is_best: bool

    @property
    def unit(self) -> int:
        """The rank of its likeliest number."""
        return min((rank for rank, _ in self.fields), default=_BARE)

    @property
    def is_worded(self) -> bool:
        """Whether a word calls one of its numbers a step, an epoch or a checkpoint."""
        return self.unit < _BARE


def without_suffix(file: str) -> str:
    return _SUFFIX.sub("", file)


def read_name(stem: str) -> Name:
    revision = _REVISION.search(stem)
    if revision and not (re.search("[0-9]", stem[: revision.start()]) or _LATEST.search(stem)):
        revision = None
    stem = stem[: revision.start()] if revision else stem
    fields = []

    def take(field: re.Match[str]) -> str:
        tag, *words, part, digits = field.groups()
        if tag or part:
            return field[0]
        unit = _UNITS.get(digits[-1].lower())
        rank = next((n for n, word in enumerate(words) if word), _BARE)
        fields.append((rank, int(Decimal(digits[:-1]) * unit) if unit else int(digits)))
        return f" {words[rank] if rank < _BARE else ''}# "

    rest = _BEST.sub("", _LATEST.sub("", _FIELD.sub(take, _SCORE.sub("", stem))))
    return Name(
        " ".join(re.findall(r"[^-_.= ]+", rest.lower())),
        tuple(fields),
        int(revision[1]) if revision else 0,
        _LATEST.search(stem) is not None,
        _BEST.search(stem) is not None,
    )


def numbers_of(family: Sequence[Name]) -> list[int] | None:
    """The step of each name of one family, or None if their order has no one number."""
    columns = sorted(
        zip(*(name.fields for name in family), strict=True), key=lambda column: column[0][0]
    )
    if not columns:
        return None
    values = [[value for _, value in column] for column in columns]
    if len(family) == 1 and not family[0].is_worded:
        return values[-1]
    worded = [v for v, column in zip(values, columns, strict=True) if column[0][0] < _BARE]
    distinct = len(set(zip(*(worded or values), strict=True)))
    if distinct == 1 and len(set(zip(*values, strict=True))) > 1:
        worded, distinct = [], len(set(zip(*values, strict=True)))
    epochs = next((v for v, c in zip(values, columns, strict=True) if c[0][0] == _EPOCH), None)
    for numbers in worded or values:
        # Steps that start again with each epoch do not give the order.
        in_order = [number for _, number in sorted(zip(epochs or numbers, numbers, strict=True))]
        if len(set(numbers)) == distinct and in_order == sorted(numbers):
            return numbers
    return None


def positions_of(family: Sequence[Name]) -> list[int]:
    """1, 2, 3, … in the order of the names' numbers, an epoch's before any other."""
    keys = [sorted(name.fields, key=lambda field: field[0] != _EPOCH) for name in family]
    places = {key: n for n, key in enumerate(sorted(set(map(tuple, keys))), 1)}
    return [places[tuple(key)] for key in keys]
