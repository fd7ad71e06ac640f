"""A LoRA adapter as the weights that it makes of its base model."""

import re
from dataclasses import replace

import numpy as np

from tensorloupe.anatomy.adapters.factors import PREFIX, Factors, factors_of, own_tensors
from tensorloupe.anatomy.adapters.options import is_turned, method_of, scale_of
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.transforms import transform
from tensorloupe.anatomy.weight import Weight
from tensorloupe.engine.cache.origins import derived
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape, transpose
from tensorloupe.tensor.dtypes import Array, as_reals, is_numeric
from tensorloupe.tensor.regions import Region

_DEEPEST_PREFIX = 3
_NEVER_LOADED = re.compile(r"^_orig_mod\.base_model\.|^(base_model\.model\.){2}")
_NO_SCALE = (
    "the adapter's scale is not known, because no alpha could be had from an adapter_config.json."
)


def applied(adapter: Model, base: Model) -> dict[str, Weight]:
    """The adapter with base + update in place of each pair of factors, under the base's name.

    What cannot be merged with certainty gets an obstacle.
    """
    snapshot, modules = adapter.snapshot, dict[str, Weight]()
    for depth in reversed(range(_DEEPEST_PREFIX)):
        modules |= {_spelling(w.plain_name, depth): w for w in base.tensors.values()}
    weights = {n: replace(w, plain_name=PREFIX.sub("", n)) for n, w in adapter.tensors.items()}
    factors = [f for f in factors_of(snapshot) if f.up in weights and f.down in weights]
    others = {*own_tensors(snapshot)} - {name for f in factors for name in (f.up, f.down)}
    obstacle = ""
    if method := method_of(snapshot):
        obstacle = f"the adapter is {method}, which is not applied."
    elif any(_NEVER_LOADED.search(each.stem) for each in factors):
        obstacle = "the adapter's keys have a wrapper's prefix, so PEFT would load none of them."
    elif others:
        obstacle = f"the adapter has tensors that plain LoRA lacks, such as {min(others)}."
    elif factors and bool(adapter.settings.architecture) != bool(base.settings.architecture):
        obstacle = (
            "the adapter is not in the base model's format, which orders some rows otherwise."
        )
    for each in factors:
        spellings = (_spelling(f"{each.module}.weight", depth) for depth in range(_DEEPEST_PREFIX))
        target = next((modules[name] for name in spellings if name in modules), None)
        parts = tuple(name for name in (each.down, f"{each.stem}.alpha") if name in weights)
        merged = _merged(adapter, each, parts, target, obstacle)
        weights[each.up] = merged
        for part in parts:
            del weights[part]
    for name, weight in weights.items() if obstacle else ():
        if not weight.obstacle and (name in others or _spelling(weight.plain_name) not in modules):
            weights[name] = replace(weight, obstacle=obstacle)
    return weights


def _spelling(name: str, depth: int = 0) -> str:
    """As Kohya's files spell a module's path, less so many parts unless one is a layer's number."""
    *dropped, rest = name.split(".", depth)
    return (name if any(map(str.isdecimal, dropped)) else rest).replace(".", "_")


def _merged(
    adapter: Model, factors: Factors, parts: tuple[str, ...], base: Weight | None, obstacle: str
) -> Weight:
    up = adapter.tensors[factors.up]
    name = base.plain_name if base else up.plain_name

    def unmerged(why: str) -> Weight:
        return replace(up, plain_name=name, companions=parts, obstacle=why)

    if obstacle:
        return unmerged(obstacle)
    if base is None:
        return unmerged("the adapter has factors for modules that the base model lacks.")
    if base.obstacle:
        return unmerged("the adapter is not applied to a weight that is not decoded.")
    arrays = up.array, adapter.tensors[factors.down].array
    if not all(is_numeric(f.dtype) and len(f.shape) >= 2 and f.size for f in (*arrays, base.array)):
        return unmerged("the adapter's factors are not matrices.")
    b, a = (reshape(factor, (factor.shape[0], -1)) for factor in arrays)
    if factors.is_embedding and factors.up.endswith("lora_b"):
        a = transpose(a, (1, 0))  # llama.cpp looks its rows up.
    made, shape = (
        (b.shape[0], a.shape[1]),
        (base.array.shape[0], base.array.size // base.array.shape[0]),
    )
    if b.shape[1] != a.shape[0] or shape not in (made, made[::-1]):
        return unmerged(
            "the adapter's factors do not fit the shapes of this base model. It is for another."
        )
    try:
        scale = scale_of(adapter.snapshot, factors)
    except Error as error:
        return unmerged(f"the adapter's alpha cannot be read. {error}")
    if scale is None:
        return unmerged(_NO_SCALE)
    # PEFT turns the update for each layer that needs it, whatever the config says of all.
    turned = made != shape or (
        made[0] == made[1] and (factors.is_embedding or is_turned(adapter.snapshot))
    )
    update: LazyArray = _Product(b, a, scale)
    update = reshape(transpose(update, (1, 0)) if turned else update, base.array.shape)
    array = Derived(lambda x, y: as_reals(x) + y, np.dtype(np.float64), base.array, update)
    made_by = transform("lora", rank=factors.rank, scale=scale)
    origins = (adapter.tensors[part].origin for part in (factors.up, *parts))
    origin = derived((made_by, turned), base.origin, *origins)
    return Weight(factors.up, name, array, None, (made_by,), parts, origin=origin)


class _Product(LazyArray):
    __slots__ = ("_down", "_scale", "_up")

    def __init__(self, up: LazyArray, down: LazyArray, scale: float) -> None:
        super().__init__(np.dtype(np.float64), (up.shape[0], down.shape[1]))
        self._up, self._down, self._scale = up, down, scale

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        ranks = range(self._up.shape[1])
        up, down = self._up.values((region[0], ranks)), self._down.values((ranks, region[1]))
        with np.errstate(all="ignore"):
            return np.asarray(self._scale * (as_reals(up) @ as_reals(down)))
