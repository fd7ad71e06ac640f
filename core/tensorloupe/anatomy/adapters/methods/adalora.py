"""AdaLoRA: LoRA with a weight for each rank. Pruning leaves the scale as it was at the start."""

from tensorloupe.anatomy.adapters.arrays import Change, added
from tensorloupe.anatomy.adapters.methods.site import NO_SCALE, Refused, Site, fit
from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.anatomy.transforms import transform
from tensorloupe.tensor.arrays.lazy import LazyArray


def adalora(site: Site, base: LazyArray) -> Change:
    (rows, rank), inner = site.shape("up"), site.shape("down")
    fit(rank == inner[0] == site.array("lora_E").size and base.shape == (rows, inner[1]))
    scale = adalora_scale(site)
    up, weights, down = map(site.matrix, ("up", "lora_E", "down"))
    return added(
        transform("lora", rank=rank, scale=scale, method="adalora"),
        base.shape,
        lambda dot, i, j: dot(scale * up()[i] * weights().reshape(-1), down()[:, j]),
    )


def adalora_scale(site: Site) -> float:
    alpha, first = (number_in(site.options[key]) for key in ("lora_alpha", "init_r"))
    if alpha is None or first is None or min(alpha, first) <= 0:
        raise Refused(NO_SCALE)
    return alpha / (first + 1e-5)
