"""LoHa: the product, value by value, of two matrices of low rank is added."""

from tensorloupe.anatomy.adapters.arrays import Change, added
from tensorloupe.anatomy.adapters.methods.low_rank import low_rank
from tensorloupe.anatomy.adapters.methods.site import Site, fit
from tensorloupe.anatomy.transforms import transform
from tensorloupe.tensor.arrays.lazy import LazyArray


def loha(site: Site, base: LazyArray) -> Change:
    first, second = low_rank(site, "hada", 1), low_rank(site, "hada", 2)
    fit(base.shape == (first.rows, first.columns) == (second.rows, second.columns))
    scale = loha_scale(site)
    return added(
        transform("adapter", method="loha", scale=scale),
        base.shape,
        lambda dot, i, j: scale * first.part(dot, i, j) * second.part(dot, i, j),
    )


def loha_scale(site: Site) -> float:
    return site.scale(site.shape("hada_w1_b")[0], "alpha")
