"""LoRA: the product of two thin matrices is added."""

from dataclasses import replace

from tensorloupe.anatomy.adapters.arrays import Change, added
from tensorloupe.anatomy.adapters.kept import Kept
from tensorloupe.anatomy.adapters.methods.dora import with_lengths
from tensorloupe.anatomy.adapters.methods.site import Site, fit
from tensorloupe.anatomy.adapters.methods.starts import less_start
from tensorloupe.anatomy.transforms import transform
from tensorloupe.tensor.arrays.lazy import LazyArray


def lora(site: Site, base: LazyArray) -> Change:
    (rows, rank), inner = site.shape("up"), site.shape("down")
    up, stored = site.matrix("up"), site.matrix("down")
    down = stored
    if site.module.is_embedding and site.module.name.endswith("lora_b"):
        down, inner = Kept(lambda: stored().T), inner[::-1]  # llama.cpp looks its rows up.
    fit(rank == inner[0] and base.shape == (rows, inner[1]))
    scale = site.scale(rank)
    step = transform("lora", rank=rank, scale=scale)
    change = added(step, base.shape, lambda dot, i, j: dot(scale * up()[i], down()[:, j]))
    change = with_lengths(site, base, less_start(site, base, change))
    if not site.has("up.bias"):
        return change
    fit(site.shape("up.bias") == (rows, 1))
    bias = site.matrix("up.bias")
    return replace(change, bias=added(step, (rows,), lambda _, i: scale * bias()[i, 0]))


def lora_scale(site: Site) -> float:
    """Of a single matrix, or of llama.cpp's stack of them."""
    up = site.array("up").shape
    fit(len(up) > 1)
    return site.scale(up[-1] if site.module.name.endswith("lora_b") else up[1])
