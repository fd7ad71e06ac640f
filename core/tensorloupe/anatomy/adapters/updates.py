"""What an adapter adds to a weight, as far as that can be told without its base."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from tensorloupe.anatomy.adapters.arrays import Computed
from tensorloupe.anatomy.adapters.factors import Module, modules_of
from tensorloupe.anatomy.adapters.flaws import site_of
from tensorloupe.anatomy.adapters.methods.site import Refused
from tensorloupe.anatomy.adapters.options import AllOptions
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tensor.text import number

_BASE_KEYS = ("adapter.base_model_name_or_path", "general.base_model.0.repo_url")


def base_of(adapter: Snapshot) -> str:
    """A path, or a name on the Hub, as the adapter records it."""
    named = (adapter.metadata.get(key) for key in _BASE_KEYS)
    found = next((each for each in named if each and isinstance(each, str)), "")
    return found.removeprefix("https://huggingface.co/")


class Updates:
    def __init__(self, adapter: Snapshot) -> None:
        self._adapter = adapter
        self._modules: dict[str, Module] = {
            module.parts[role]: module
            for module in modules_of(adapter)
            if {"up", "down"} <= module.parts.keys() and "lora_E" not in module.parts
            for role in ("up", "down")
        }

    @cached_property
    def _options(self) -> AllOptions:
        return AllOptions(self._adapter)

    def product(self, name: str) -> tuple[str, LazyArray] | None:
        """For either factor of a LoRA, B·A with its title. It is scaled if its config tells how."""
        if (module := self._modules.get(name)) is None:
            return None
        site = site_of(self._adapter, module, self._options)
        arrays = site.array("up"), site.array("down")
        if any(kind_of(a.dtype) is not Kind.FLOAT or len(a.shape) not in (2, 4) for a in arrays):
            return None
        (rows, rank), (inner, columns) = site.shape("up"), site.shape("down")
        if rank != inner:
            return None
        up, down, scale, title = site.matrix("up"), site.matrix("down"), 1.0, "B·A, not scaled"
        if not site.has("alpha"):  # That would have to be read.
            with suppress(Refused):
                scale = site.scale(rank)
                title = f"B·A × {number(scale)}"
        return title, Computed(
            (rows, columns), lambda i, j: np.matmul(scale * up()[i], down()[:, j])
        )
