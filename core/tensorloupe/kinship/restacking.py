"""Layers that were copied to another depth, as a passthrough merge does."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from tensorloupe.anatomy.names.parts import part_of
from tensorloupe.anatomy.names.patterns import pattern_of
from tensorloupe.comparison.pairs.stocks import Stock
from tensorloupe.engine.job import Job
from tensorloupe.kinship.slots import weights_of
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array, as_reals

_VALUES = 256
_CAST = 2.0**-8

Origins = dict[int, tuple[int, int]]
"""For each of a model's layers that is a copy: the model and the layer that it is of."""


def copied_layers(stocks: Mapping[int, Stock], suspects: list[int], job: Job) -> dict[int, Origins]:
    """By a run of values from each matrix. Only for models with a layer at another depth."""
    samples = {number: _samples(stock, job) for number, stock in stocks.items()} if suspects else {}
    found = {}
    for number in suspects:
        origins: Origins = {}
        parents = [n for n in samples if n not in suspects]
        for layer, own in samples[number].items():
            gaps = (
                (_gap(own, theirs), n, at) for n in parents for at, theirs in samples[n].items()
            )
            gap, parent, at = min(gaps, default=(np.inf, 0, 0))
            if gap <= _CAST:
                origins[layer] = parent, at
        if any(layer != at for layer, (_, at) in origins.items()):
            found[number] = origins
    return found


def _samples(stock: Stock, job: Job) -> dict[int, dict[str, Array]]:
    layers: dict[int, dict[str, Array]] = defaultdict(dict)
    for weight in job.paced(weights_of(stock)):
        part, array = part_of(weight.name, stock.snapshot.entries[weight.name]), weight.array
        if part.layer is not None and len(array.shape) > 1 and not part.expert:
            with suppress(Error):
                run = array.run(array.size // 2, min(array.size // 2 + _VALUES, array.size))
                layers[part.layer][pattern_of(weight.plain_name)] = as_reals(run)
    return layers


def _gap(own: Mapping[str, Array], theirs: Mapping[str, Array]) -> float:
    if own.keys() != theirs.keys() or any(own[key].size != theirs[key].size for key in own):
        return np.inf
    x, y = (np.concatenate([side[key] for key in own]) for side in (own, theirs))
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.linalg.norm(y - x) / np.linalg.norm(x), nan=np.inf))
