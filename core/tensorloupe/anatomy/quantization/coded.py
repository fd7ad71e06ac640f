"""The form that every scheme's weights have: (level of the code − zero) × scale + bias."""

from collections.abc import Iterable

import numpy as np

from tensorloupe.anatomy.quantization.arrays import FLOAT32, require
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.dtypes import Array, DType, convert, is_numeric
from tensorloupe.tensor.regions import Region, Shape


class Coded(LazyArray):
    """Its parts are open to view, so that a full pass can give them to a kernel. Reading it
    takes numpy, which gives the same bits and waits for no compiler.

    `scales`, `zeros` and `biases` are spread to the shape of `codes`. With `levels`, the codes are
    a byte wide and stand for these; without, they stand for themselves. `rounded_to` is the
    type in which the library hands out the values, where that adds to their error.
    """

    __slots__ = (
        "_bits",
        "_name",
        "biases",
        "codes",
        "levels",
        "rounded_to",
        "scales",
        "zeros",
    )

    def __init__(
        self,
        codes: LazyArray,
        scales: LazyArray,
        zeros: LazyArray | float = 0,
        biases: LazyArray | None = None,
        levels: Array | None = None,
        *,
        type_name: str = "",
        bits: float = 0,
        rounded_to: DType | None = None,
    ) -> None:
        super().__init__(FLOAT32, codes.shape)
        self.codes, self.scales, self.zeros, self.biases = codes, scales, zeros, biases
        self.rounded_to = rounded_to
        self.levels, self._name, self._bits = levels, type_name, bits
        for part in self._parts():
            require(is_numeric(part.dtype) and part.dtype.kind != "c" and part.shape == self.shape)

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        def floats(part: LazyArray) -> Array:
            return convert(part.values(region).reshape(-1), FLOAT32)

        codes, zeros = self.codes.values(region, buffer), self.zeros
        flat = codes.reshape(-1)
        with np.errstate(all="ignore"):
            if self.levels is None:
                values = convert(flat, FLOAT32)
            else:
                values = self.levels.take(flat.view(np.uint8))
            if zeros:
                values = values - (floats(zeros) if isinstance(zeros, LazyArray) else zeros)
            values = values * floats(self.scales)
            if self.biases is not None:
                values += floats(self.biases)
            if self.rounded_to is not None:
                values = convert(convert(values, self.rounded_to), FLOAT32)
        return values.reshape(codes.shape)

    def made_of(self, region: Region) -> Iterable[tuple[LazyArray, Region]]:
        return ((part, region) for part in self._parts())

    @property
    def strides(self) -> Shape:
        return self.codes.strides

    @property
    def backing(self) -> Backing:
        own = self.codes.backing
        name, bits = self._name or own.type_name, self._bits or own.bits
        return own._replace(type_name=name, bits=bits, resident=False)

    @property
    def type_name(self) -> str:
        return self._name or self.codes.type_name

    def _parts(self) -> list[LazyArray]:
        parts = (self.codes, self.scales, self.zeros, self.biases)
        return [part for part in parts if isinstance(part, LazyArray)]
