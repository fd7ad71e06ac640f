"""The tables that an exporter computes and stores in its graph."""

from collections.abc import Iterator

import numpy as np

from tensorloupe.anatomy.graph import consumer_of
from tensorloupe.anatomy.names.operations import takes_weight
from tensorloupe.anatomy.names.reading import suggests
from tensorloupe.anatomy.names.vocabulary import Hint
from tensorloupe.comparison.pairs.fingerprints import probe
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import is_numeric


def computed_tables(pairing: Pairing, side: int) -> Iterator[str]:
    """Among a side's unpaired names, once every tensor of the other side is accounted for."""
    stock = pairing.stocks[side]
    for name in () if pairing.unexcused(1 - side) else pairing.unexcused(side):
        op, array = consumer_of(stock.snapshot, name), stock.weights[name].array
        is_table = len(array.shape) > 1 and array.size and is_numeric(array.dtype)
        may_be = op and is_table and not (takes_weight(op) or suggests(name, Hint.LEARNED))
        if may_be and _looks_computed(array):
            yield name


def _looks_computed(array: LazyArray) -> bool:
    """A mask has a zero and one other value, and a table of sines or cosines just reaches 1."""
    try:
        sizes = np.unique(np.abs(probe(array)))
    except SourceChanged:
        raise
    except Error:
        return False
    return bool(np.count_nonzero(sizes) <= 1 or 0.99 < sizes[-1] <= 1)
