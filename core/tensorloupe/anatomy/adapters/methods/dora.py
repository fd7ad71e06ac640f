"""DoRA: after LoRA's update, each output's row is given a trained length."""

from dataclasses import replace

import numpy as np

from tensorloupe.anatomy.adapters.arrays import FLOAT64, Change, Computed, Merged, bands
from tensorloupe.anatomy.adapters.kept import Kept
from tensorloupe.anatomy.adapters.methods.site import Refused, Site, fit
from tensorloupe.anatomy.settings.values import is_set
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array

LENGTHS = "lora_magnitude_vector"


def with_lengths(site: Site, base: LazyArray, change: Change) -> Change:
    if site.options.given and is_set(site.options["use_dora"]) != site.has(LENGTHS):
        raise Refused(f"the adapter's use_dora does not agree with its having a {LENGTHS}.")
    if not site.has(LENGTHS):
        return change
    fit(site.array(LENGTHS).size == base.shape[0])
    lengths, updated = site.matrix(LENGTHS), Merged(Weight("", "", base), change, FLOAT64)

    def factors() -> Array:
        norms = np.concatenate([np.linalg.norm(band, axis=1) for band in bands(updated)])
        return np.asarray(lengths().reshape(-1) / norms)

    gains = Kept(factors)
    method = "+".join(filter(None, [change.step.get("method"), "dora"]))
    gain = Computed(base.shape, lambda i, _: gains()[i, None])
    return replace(change, step=change.step.changed(method=method), gain=gain)
