"""IA3: each output is multiplied by a trained number, or in a feed-forward layer each input."""

from tensorloupe.anatomy.adapters.arrays import Change, Computed
from tensorloupe.anatomy.adapters.methods.site import Refused, Site, fit
from tensorloupe.anatomy.transforms import transform
from tensorloupe.tensor.arrays.lazy import LazyArray


def ia3(site: Site, base: LazyArray) -> Change:
    if len(shape := site.array("ia3_l").shape) != 2:
        raise Refused("the adapter is IA3, which is applied to linear layers only.")
    gains, step = site.matrix("ia3_l"), transform("adapter", method="ia3")
    if shape != (base.shape[0], 1):
        fit(shape == (1, base.shape[1]))
        return Change(step, gain=Computed(base.shape, lambda _, j: gains()[:, j]))
    bias = Change(step, gain=Computed(base.shape[:1], lambda i: gains()[i, 0]))
    return Change(step, gain=Computed(base.shape, lambda i, _: gains()[i]), bias=bias)
