"""What a method has to go by: one module's tensors, the options, and the weight to change."""

import math
from dataclasses import dataclass

from tensorloupe.anatomy.adapters.factors import PEFT_PREFIX, Module
from tensorloupe.anatomy.adapters.kept import Kept
from tensorloupe.anatomy.adapters.options import Options
from tensorloupe.anatomy.settings.values import is_set, number_in
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import as_reals
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Snapshot

NO_SCALE = (
    "the adapter's scale is not known, because no alpha could be had from an adapter_config.json."
)


class Refused(Exception):
    """The change cannot be worked out. The message is a clause, to follow "In B,"."""


class Misfit(Refused):
    def __init__(self) -> None:
        super().__init__(
            "the adapter's factors do not fit the shapes of this base model. It is for another."
        )


@dataclass(frozen=True, slots=True)
class Site:
    adapter: Snapshot
    module: Module
    options: Options
    key: str
    """The name by which the options know the module or the parameter."""
    has_own_base: bool = False
    """Whether the adapter brings the weight along, as it was during training."""

    def has(self, role: str) -> bool:
        return role in self.module.parts

    def array(self, role: str) -> LazyArray:
        return self.adapter.entries[self.module.parts[role]].array

    def shape(self, role: str) -> Shape:
        """As a matrix: a kernel's axes count as columns."""
        shape = self.array(role).shape
        if not shape:
            raise Misfit
        return shape[0], math.prod(shape[1:])

    def matrix(self, role: str) -> Kept:
        array, shape = self.array(role), self.shape(role)
        return Kept(lambda: as_reals(array.values()).reshape(shape))

    def scale(self, rank: float, option: str = "lora_alpha") -> float:
        """What the update is multiplied by."""
        alpha, stated = (
            self._alpha(rank, option),
            self.options.number("r", "rank_pattern", self.key),
        )
        if alpha is None or rank <= 0:
            raise Refused(NO_SCALE)
        if stated not in (None, rank):
            raise Refused(
                f"the adapter's config gives the rank {stated:g}, but its factors have {rank:g}, "
                "so PEFT would refuse it."
            )
        return alpha / (math.sqrt(rank) if is_set(self.options["use_rslora"]) else rank)

    def _alpha(self, rank: float, option: str) -> float | None:
        options, module = self.options, self.module
        if self.has("alpha") and (stored := self.array("alpha")).size == 1:
            try:
                return number_in(float(as_reals(stored.run(0, 1))[0]))
            except Error as error:
                raise Refused(f"the adapter's alpha cannot be read. {error}") from None
        if "lora.alpha" in options.given:  # llama.cpp takes 0 to mean no scaling.
            return number_in(options["lora.alpha"] or rank)
        if options.given or PEFT_PREFIX in module.stem or module.name.endswith("lora_b"):
            return options.number(option, "alpha_pattern", self.key)
        return rank  # Kohya's and diffusers' files need no config: their loaders then scale by 1.


def fit(is_fitting: bool) -> None:
    if not is_fitting:
        raise Misfit
