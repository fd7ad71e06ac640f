"""A LoRA adapter as the weights that it makes of its base model."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from tensorloupe.checks.config_values import is_set, number_in
from tensorloupe.comparison.transforms import transform
from tensorloupe.comparison.weights import Inventory, Weight
from tensorloupe.engine.cache.origins import derived
from tensorloupe.measure.operands import as_reals
from tensorloupe.tensor.derived import Derived
from tensorloupe.tensor.dtypes import Array, is_numeric
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.lazy import LazyArray
from tensorloupe.tensor.regions import Region
from tensorloupe.tensor.snapshot import Plain
from tensorloupe.tensor.views import reshape, transpose

_UP = re.compile(r"(.+)\.(lora_B|lora_embedding_B|lora_up|lora\.up)((?:\.\w+)*)")
_DOWN = {
    "lora_B": "lora_A",
    "lora_embedding_B": "lora_embedding_A",
    "lora_up": "lora_down",
    "lora.up": "lora.down",
}
_PREFIX = re.compile(r"^(base_model\.model\.|lora_(unet|te\d?|transformer)_)")
_DEEPEST_PREFIX = 3


def is_adapter(stock: Inventory) -> bool:
    """A whole model with adapters inside it is none: it has its own base weights."""
    names = [name for name in stock.weights if "lora" in name or "base_layer" in name]
    ups = [found for name in names if (found := _UP.fullmatch(name))]
    return bool(ups) and not all(f"{up[1]}.base_layer.weight" in stock.weights for up in ups)


def applied(adapter: Inventory, base: Inventory) -> Inventory:
    """The adapter with base + update in place of each pair of factors, under the base's name."""
    modules: dict[str, Weight] = {}
    for depth in reversed(range(_DEEPEST_PREFIX)):
        modules |= {_spelling(w.plain_name.split(".", depth)[-1]): w for w in base.weights.values()}
    weights = {n: replace(w, plain_name=_PREFIX.sub("", n)) for n, w in adapter.weights.items()}
    for name in adapter.weights:
        if (
            not (up := _UP.fullmatch(name))
            or (down := f"{up[1]}.{_DOWN[up[2]]}{up[3]}") not in weights
        ):
            continue
        module = _PREFIX.sub("", up[1])
        spellings = (
            _spelling(f"{module.split('.', depth)[-1]}.weight") for depth in range(_DEEPEST_PREFIX)
        )
        target = next((modules[each] for each in spellings if each in modules), None)
        if target and (
            merged := _merged(adapter, target, name, down, module, "embedding" in up[2])
        ):
            weights[name] = merged
            for companion in merged.companions:
                weights.pop(companion)
    findings = (*adapter.snapshot.findings, *_doubts(adapter))
    return Inventory(adapter.which, replace(adapter.snapshot, findings=findings), weights)


def _doubts(adapter: Inventory) -> Iterator[Finding]:
    is_stored = any(name.endswith(".alpha") for name in adapter.weights)
    if not is_stored and "adapter.lora_alpha" not in adapter.snapshot.metadata:
        message = "No lora_alpha is given, so it is taken to be the rank. The scale may be off."
        yield Finding("config", "warning", (), message)


def _spelling(name: str) -> str:
    return name.replace(".", "_")  # As Kohya's files spell a module's path.


def _merged(
    adapter: Inventory, base: Weight, up: str, down: str, module: str, is_embedding: bool
) -> Weight | None:
    factors = adapter.weights[up].array, adapter.weights[down].array
    if not all(
        is_numeric(f.dtype) and len(f.shape) >= 2 and f.size for f in (*factors, base.array)
    ):
        return None
    b, a = (reshape(factor, (factor.shape[0], -1)) for factor in factors)
    rank, config = a.shape[0], adapter.snapshot.metadata
    if b.shape[1] != rank or b.shape[0] * a.shape[1] != base.array.size:
        return None
    stem = up[: up.rindex(".lora")]
    extras = {
        part: f"{stem}.{part}"
        for part in ("alpha", "lora_magnitude_vector", "lora_magnitude_vector.weight")
    }
    if any(name in adapter.weights for part, name in extras.items() if part != "alpha"):
        return None  # DoRA renormalises the sum, which is not done here.
    companions, alpha = [down], _alpha(config, module, rank)
    if (stored := adapter.weights.get(extras["alpha"])) and stored.array.size == 1:
        companions.append(stored.name)
        alpha = float(as_reals(stored.array.run(0, 1))[0])
    scale = alpha / (math.sqrt(rank) if is_set(config.get("adapter.use_rslora")) else rank)
    update: LazyArray = _Product(b, a, scale)
    turned = (
        is_embedding
        or is_set(config.get("adapter.fan_in_fan_out"))
        or base.array.shape[0] != b.shape[0]
    )
    update = reshape(transpose(update, (1, 0)) if turned else update, base.array.shape)
    array = Derived(lambda x, y: as_reals(x) + y, np.dtype(np.float64), base.array, update)
    made_by = transform("lora", side=adapter.which, rank=rank, scale=scale)
    parts = (adapter.weights[name].origin for name in (up, *companions))
    origin = derived((made_by, turned), base.origin, *parts)
    return Weight(up, base.plain_name, array, None, (made_by,), tuple(companions), origin=origin)


def _alpha(config: Mapping[str, Plain], module: str, rank: int) -> float:
    """Without a config, alpha is taken to be the rank."""
    alpha = config.get("adapter.lora_alpha", rank)
    for key, value in config.items():
        pattern = key.removeprefix("adapter.alpha_pattern.")
        if pattern != key and _covers(pattern, module):
            alpha = value
            break
    return rank if (number := number_in(alpha)) is None else number


def _covers(pattern: str, module: str) -> bool:
    """PEFT takes these as regular expressions for the end of a name. One from a file could take
    for ever to match, so only their usual signs are understood."""
    glob = re.sub(r"\.[*+]|\\d[*+]?", "*", pattern.removesuffix("$")).replace("\\.", ".")
    if glob.startswith("^"):
        return fnmatchcase(module, glob[1:])
    return fnmatchcase(module, glob) or fnmatchcase(module, f"*.{glob}")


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
