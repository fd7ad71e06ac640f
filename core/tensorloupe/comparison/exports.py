"""What an export for inference leaves out of a model, or adds to it, by design."""

import re
from collections.abc import Iterator

from tensorloupe.comparison.conventions import consumer_of, is_export
from tensorloupe.comparison.pairing import Pairing

_FOR_TRAINING = re.compile(r"(^|\.)(mask_token|masked_spec_embed|seq_relationship\.(weight|bias))$")
_POOLER = re.compile(r"(^|\.)pooler\.dense\.(weight|bias)$")
_CLASSIFIER = re.compile(r"(^|\.)classifier\.")
_LEARNED = re.compile(r"(?i)weight|bias|kernel|embed|lora")
_TAKES_WEIGHT = re.compile(r"MatMul|Gemm|Conv|LSTM|GRU|RNN|Attention")


def leftovers(pairing: Pairing, side: int) -> Iterator[tuple[str, str]]:
    """The unpaired names of a side that the export explains, each with what it is."""
    stock, other = pairing.stocks[:: -1 if side else 1]
    if is_export(stock.snapshot) == is_export(other.snapshot):
        return
    if is_export(other.snapshot):
        yield from ((name, "not used by the export") for name in _unused(pairing, side))
    elif len(list(_unused(pairing, 1 - side))) == len(pairing.unexcused(1 - side)):
        # With every weight accounted for, such a table is a mask or the like that was folded in.
        for name in pairing.unexcused(side):
            op, is_table = consumer_of(stock, name), len(stock.weights[name].array.shape) > 1
            if op and is_table and not (_TAKES_WEIGHT.search(op) or _LEARNED.search(name)):
                yield name, "a constant of the graph"


def _unused(pairing: Pairing, side: int) -> Iterator[str]:
    """BERT's pooler feeds nothing but a classifier."""
    pools = any(map(_CLASSIFIER.search, (pairing.a, pairing.b)[side].entries))
    for name in pairing.unexcused(side):
        if _FOR_TRAINING.search(name) or (_POOLER.search(name) and not pools):
            yield name
