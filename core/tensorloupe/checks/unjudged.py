"""What the rules had to pass over, since a clean result says nothing about it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.parts import may_be_codes
from tensorloupe.anatomy.names.vocabulary import MATRICES, Purpose
from tensorloupe.checks.measurement import Measured
from tensorloupe.checks.rules.config_shapes import unchecked_configs
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.text import listed

# Programs look for these by name, so each is a promise.
Reason: TypeAlias = Literal["packed", "codes", "purpose", "empty", "config", "filter"]

_SENTENCES: Mapping[Reason, str] = {
    "packed": "Packed codes are not decoded, so nothing is known of the weights in {}.",
    "codes": "No scale is applied to codes, so the size of the weights is not known in {}.",
    "purpose": "Zeros, spread and duplicates are not judged where the name does not tell that "
    "a tensor is a weight: {}.",
    "empty": "There are no values in {}.",
}
_NAMED = 3


class Unjudged(NamedTuple):
    reason: Reason
    tensors: tuple[str, ...]
    message: str


FILTERED = Unjudged(
    "filter",
    (),
    "The tensors outside the filter were not read, nor held against these for scale or duplicates.",
)


def unjudged_among(tensors: Sequence[Measured], model: Model) -> Iterator[Unjudged]:
    groups, weights = defaultdict(list), []
    weighty = (*MATRICES, Purpose.CODES)
    for tensor in tensors:
        groups[_why_not(tensor)].append(tensor.name)
        if tensor.part.purpose in weighty or tensor.entry.packed:
            weights.append(tensor)
    # The scales beside packed codes need no sentence of their own.
    packed = {name.rpartition(".")[0] for name in groups["packed"]} - {""}
    groups["purpose"] = [n for n in groups["purpose"] if n.rpartition(".")[0] not in packed]
    for reason, sentence in _SENTENCES.items():
        if names := groups[reason]:
            yield Unjudged(reason, tuple(names), sentence.format(listed(names, _NAMED)))
    for message in unchecked_configs(weights, model):
        yield Unjudged("config", (), message)


def _why_not(tensor: Measured) -> Reason | None:
    entry, part, purpose = tensor.entry, tensor.part, tensor.part.purpose
    if purpose in MATRICES or tensor.figures is None:  # A finding tells of the second.
        return None
    if entry.packed:
        return "packed"
    if not entry.array.size:
        return "empty"
    if may_be_codes(part, entry):
        return "codes"
    is_odd = kind_of(entry.array.dtype) is Kind.COMPLEX or bool(entry.labels)
    return "purpose" if is_odd or purpose is Purpose.DATA else None
