"""PiSSA and OLoRA start from a part of the base, and take it out of the base whenever they load."""

from collections.abc import Callable

import numpy as np

from tensorloupe.anatomy.adapters.arrays import FLOAT64, Change, added, bands
from tensorloupe.anatomy.adapters.kept import Kept
from tensorloupe.anatomy.adapters.methods.site import Refused, Site, fit
from tensorloupe.anatomy.adapters.subspaces import leading_directions
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Array, as_reals

PLAIN_STARTS = ("true", "false", "none", "gaussian", "eva", "orthogonal", "mica", "nora")
"""The values of `init_lora_weights` that leave the base as it is."""


def _pissa(base: LazyArray, rank: int, scale: float) -> Array:
    """The best approximation of that rank, whatever the scale."""
    right = leading_directions(base, rank)
    return np.concatenate([*(band @ right for band in bands(base)), right])


def _olora(base: LazyArray, rank: int, scale: float) -> Array:
    """The projection on the first columns, times the scale."""
    left = np.linalg.qr(as_reals(base.values((range(base.shape[0]), range(rank)))))[0]
    right, at = np.zeros((base.shape[1], rank)), 0
    for band in bands(base):
        right += band.T @ left[at : at + len(band)]
        at += len(band)
    return np.concatenate([scale * left, right])


STARTS: dict[str, Callable[[LazyArray, int, float], Array]] = {"pissa": _pissa, "olora": _olora}
"""Each gives L above R, where L Rᵀ is what it takes out."""


def less_start(site: Site, base: LazyArray, change: Change) -> Change:
    name = str(site.options["init_lora_weights"]).lower()
    if name not in STARTS or site.has_own_base:
        return change
    if site.module.is_embedding or len(site.array("down").shape) != 2:
        raise Refused(f"the adapter starts from “{name}”, which is applied to linear layers only.")
    rank, scale, rows = change.step.get("rank"), change.step.get("scale"), base.shape[0]
    fit(rank <= min(base.shape))
    both = Kept(lambda: STARTS[name](base, rank, scale))
    step = change.step.changed(method=name)
    out = added(step, base.shape, lambda dot, i, j: dot(both()[:rows][i], both()[rows:][j].T))
    assert change.update and change.terms and out.update and out.terms
    update = Derived(np.subtract, FLOAT64, change.update, out.update)
    terms = Derived(np.add, FLOAT64, change.terms, out.terms)
    return Change(step, update, terms, decomposes=True)
