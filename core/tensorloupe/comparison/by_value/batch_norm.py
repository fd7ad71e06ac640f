"""A BatchNorm that an export has folded into the convolution before it, or into itself."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from math import prod
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.patterns import NORM_PARTS, leaf_of, module_of
from tensorloupe.anatomy.names.reading import suggests
from tensorloupe.anatomy.names.vocabulary import Hint
from tensorloupe.anatomy.transforms import Which, transform
from tensorloupe.anatomy.weight import Weight
from tensorloupe.engine.cache.origins import derived
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import Factors, InMemory
from tensorloupe.tensor.dtypes import Array, as_reals, is_numeric
from tensorloupe.tensor.names import natural_key

EPSILONS = (1e-5, 1e-3, 1e-4, 2e-5, 1.001e-5, 1e-6)
"""It is not stored with the weights. These are the frameworks' and the model zoos' usual ones."""

_NEAR_MODULES = 12
_CANDIDATES = 3
_CANDIDATES_FOR_DEVICE = 24
"""Keras numbers each class of layers by itself, so its names do not tell what follows what."""
_COARSER, _LEAST = 3 * 2**10, 2**-3
"""Three roundings of float16, and one of its subnormals, in units of float32's allowance."""
# Keras 3 numbers a layer's variables.
_KERAS_NORM = re.compile(r"(?i)(?:batch_?norm|bn)[^/]*/vars/[0-3]$")
_KERAS_LAYER = {"0": "kernel", "1": "bias"}


class Folding(NamedTuple):
    """A BatchNorm, and a convolution or linear layer that it may follow."""

    side: Which
    kernel: Weight
    bias: Weight | None
    norm: tuple[Weight, ...]
    """Its scale, offset, mean and variance."""
    in_16_bits: bool = False
    """Whether the result was rounded to float16, though it is stored in a wider type."""

    @property
    def is_even(self) -> bool:
        """Whether it scales all channels alike."""
        return len(np.unique(self._factors(EPSILONS[0]))) == 1

    def folded_kernel(self, epsilon: float) -> Weight:
        kernel = self.kernel.array
        axes = _output_axes(self.kernel)
        along = [length if at in axes else 1 for at, length in enumerate(kernel.shape)]
        factors = Factors(self._factors(epsilon).reshape(along), kernel.shape)
        array = Derived(lambda w, s: as_reals(w) * s, np.dtype(np.float64), kernel, factors)
        return self._weight(self.kernel, array, array, epsilon)

    def folded_bias(self, epsilon: float) -> Weight:
        _, offset, mean, _ = (_values(part) for part in self.norm)
        own, factors = _values(self.bias) if self.bias else 0.0, self._factors(epsilon)
        with np.errstate(all="ignore"):
            values = (own - mean) * factors + offset
            terms = (np.abs(own) + np.abs(mean)) * np.abs(factors) + np.abs(offset)
        return self._weight(self.bias or self.norm[1], InMemory(values), InMemory(terms), epsilon)

    def _factors(self, epsilon: float) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(_values(self.norm[0]) / np.sqrt(_values(self.norm[3]) + epsilon))

    def _weight(self, named: Weight, array: LazyArray, terms: LazyArray, epsilon: float) -> Weight:
        made_by = (transform("batch_norm", epsilon=epsilon),)
        companions = tuple(part.name for part in self.norm if part is not named)
        parts = filter(None, (named, self.kernel, self.bias, *self.norm))
        origin = derived((made_by, named.name, self.in_16_bits), *(part.origin for part in parts))
        if self.in_16_bits:
            terms = Derived(lambda x: np.abs(x) * _COARSER + _LEAST, np.dtype(np.float64), terms)
        return Weight(named.name, named.plain_name, array, None, made_by, companions, terms, origin)


def _output_axes(kernel: Weight) -> range:
    """Keras's depthwise kernel ends in its inputs and the outputs of each."""
    shape = kernel.array.shape
    if leaf_of(kernel.name) == "weight":
        return range(1)
    is_depthwise = len(shape) > 2 and ("depthwise" in kernel.name or shape[-1] == 1)
    return range(len(shape) - (2 if is_depthwise else 1), len(shape))


def is_variance(name: str) -> bool:
    return suggests(name, Hint.VARIANCE) or (name.endswith("3") and bool(_KERAS_NORM.search(name)))


def as_affine(norm: Sequence[Weight], epsilon: float) -> tuple[Weight, Weight]:
    """The factor that its scale and variance come to, and the addend of its offset and mean."""
    scale, offset, mean, variance = map(_values, norm)
    made_by = (transform("batch_norm", epsilon=epsilon),)

    def weight(named: Weight, other: Weight, values: Array, terms: Array) -> Weight:
        origin = derived((made_by, "affine", named.name), *(part.origin for part in norm))
        array, parts = InMemory(values), (other.name,)
        return Weight(
            named.name, named.plain_name, array, None, made_by, parts, InMemory(terms), origin
        )

    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + epsilon)
        addend, terms = offset - mean * factor, np.abs(offset) + np.abs(mean * factor)
    return weight(norm[0], norm[3], factor, factor), weight(norm[1], norm[2], addend, terms)


def free_norms(
    free: Sequence[Weight], every: Mapping[str, Weight]
) -> Iterator[tuple[str, tuple[Weight, ...]]]:
    """Each BatchNorm whose variance is `free`: its module, and its four parts."""
    unpaired = {weight.name for weight in free}
    for module, members in _modules(every).items() if any(map(is_variance, unpaired)) else ():
        norm = tuple(members[leaf] for names in NORM_PARTS for leaf in names if leaf in members)
        shapes = {part.array.shape for part in norm}
        if len(norm) == 4 and len(shapes) == 1 == len(shapes.pop()) and norm[3].name in unpaired:
            yield module, norm


def _modules(every: Mapping[str, Weight]) -> dict[str, dict[str, Weight]]:
    modules: dict[str, dict[str, Weight]] = defaultdict(dict)
    for name, weight in ((weight.name, weight) for weight in every.values()):
        module, leaf = module_of(name), leaf_of(name)
        if _KERAS_NORM.search(name):
            leaf = next(iter(NORM_PARTS[int(leaf)]))
        elif module.endswith("/vars"):
            leaf = _KERAS_LAYER.get(leaf, leaf)
        if is_numeric(weight.array.dtype):
            modules[module][leaf] = weight
    return modules


def foldings(
    free: Sequence[Weight], every: Mapping[str, Weight], side: Which, *, widely: bool
) -> Iterator[Folding]:
    """For each BatchNorm among the `free` weights, the few layers that it most likely follows."""
    if not any(is_variance(weight.name) for weight in free):
        return
    modules, unpaired = _modules(every), {weight.name for weight in free}
    layers: dict[int, list[tuple[str, Weight]]] = defaultdict(list)
    for module in sorted(modules, key=natural_key):
        for leaf in ("weight", "kernel", "_kernel", "depthwise_kernel"):
            kernel = modules[module].get(leaf)
            if kernel and len(kernel.array.shape) >= 2 and kernel.name in unpaired:
                layers[prod(kernel.array.shape[at] for at in _output_axes(kernel))].append(
                    (module, kernel)
                )
    for module, norm in free_norms(free, every):
        shape = norm[0].array.shape
        for name, kernel in _nearest(
            module, layers[shape[0]], _CANDIDATES_FOR_DEVICE if widely else _CANDIDATES
        ):
            bias = modules[name].get("bias")
            yield Folding(side, kernel, bias if bias and bias.array.shape == shape else None, norm)


def _nearest(module: str, layers: list[tuple[str, Weight]], count: int) -> list[tuple[str, Weight]]:
    at = bisect_left(layers, natural_key(module), key=lambda layer: natural_key(layer[0]))
    reach = max(_NEAR_MODULES, count)
    near = layers[max(at - reach, 0) : at + reach]
    return sorted(near, key=lambda layer: -SequenceMatcher(None, module, layer[0]).ratio())[:count]


def _values(weight: Weight) -> Array:
    return as_reals(weight.array.values())
