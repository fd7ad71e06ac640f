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
from tensorloupe.tensor.dtypes import as_reals, is_numeric

_LONGEST_SERIES = 2**20


def computed_tables(pairing: Pairing, side: int) -> Iterator[str]:
    """Among a side's unpaired names, once every tensor of the other side is accounted for."""
    stock = pairing.stocks[side]
    for name in () if pairing.unexcused(1 - side) else pairing.unexcused(side):
        op, array = consumer_of(stock.snapshot, name), stock.weights[name].array
        if stock.model.is_for_device and is_numeric(array.dtype) and _is_series(array):
            yield name
            continue
        is_table = len(array.shape) > 1 and array.size and is_numeric(array.dtype)
        may_be = op and is_table and not (takes_weight(op) or suggests(name, Hint.LEARNED))
        if may_be and _looks_computed(array):
            yield name


def _is_series(array: LazyArray) -> bool:
    """Positions count up from 0, and rotary frequencies fall from 1 by a fixed ratio."""
    if not 3 < array.size == max(array.shape, default=1) <= _LONGEST_SERIES:
        return False
    try:
        values = as_reals(array.values()).reshape(-1)
    except SourceChanged:
        raise
    except Error:
        return False
    places = np.arange(values.size)
    ratio = values[values.size // 2] ** (1 / (values.size // 2))
    is_falling = 0 < ratio < 1 and np.allclose(values, ratio**places, 5e-3, 1e-7)
    return bool(is_falling or (values == places).all())


def _looks_computed(array: LazyArray) -> bool:
    """A mask has a zero and one other value, and a table of sines or cosines just reaches 1."""
    try:
        sizes = np.unique(np.abs(probe(array)))
    except SourceChanged:
        raise
    except Error:
        return False
    return bool(np.count_nonzero(sizes) <= 1 or 0.99 < sizes[-1] <= 1)
