"""Trainable tokens: some rows of an embedding are replaced. The “deltas” are those rows."""

import numpy as np

from tensorloupe.anatomy.adapters.arrays import Change, Dot, added
from tensorloupe.anatomy.adapters.methods.site import Refused, Site, fit
from tensorloupe.anatomy.transforms import transform
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals

ROWS = "trainable_tokens_delta"


def tokens(site: Site, base: LazyArray) -> Change:
    indices = token_indices(site)
    fit(site.shape(ROWS) == (len(indices), base.shape[1]) and max(indices) < base.shape[0])
    trained, places = site.matrix(ROWS), np.array(indices)

    def update(_: Dot, i: slice, j: slice) -> Array:
        region = range(base.shape[0])[i], range(base.shape[1])[j]
        result = np.zeros((len(region[0]), len(region[1])))
        here, there = np.intersect1d(region[0], places, return_indices=True)[1:]
        if here.size:
            result[here] = trained()[there, j] - as_reals(base.values(region))[here]
        return result

    return added(transform("adapter", method="trainable_tokens"), base.shape, update)


def token_indices(site: Site) -> list[int]:
    options = site.options
    by_module = options.table("trainable_token_indices").items()
    own = (rows for name, rows in by_module if site.key.endswith(name))
    given = next(own, options["trainable_token_indices"] or options["token_indices"])
    if isinstance(given, list) and given:
        indices = [each for each in given if isinstance(each, int) and each >= 0]
        if len(set(indices)) == len(given):
            return indices
    raise Refused("the rows that the adapter's trainable tokens replace are not known.")
