"""Arithmetic on several values at once, which emits LLVM's instructions as it is evaluated.

LLVM cuts these vectors to the registers that the processor has, and reorders no operation.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

SINGLE, DOUBLE = ir.FloatType(), ir.DoubleType()
BYTE, SHORT, WORD = ir.IntType(8), ir.IntType(16), ir.IntType(32)


@dataclass(frozen=True)
class Vector:
    """An LLVM value. What works lane by lane also works on a scalar."""

    builder: Any
    value: Any

    @property
    def width(self) -> int:
        return getattr(self.value.type, "count", 1)

    @property
    def element(self) -> Any:
        return getattr(self.value.type, "element", self.value.type)

    def apply(self, instruction: str, other: "Vector | float") -> "Vector":
        return self._next(getattr(self.builder, instruction)(self.value, self._operand(other)))

    def cast(self, instruction: str, element: Any) -> "Vector":
        is_vector = isinstance(self.value.type, ir.VectorType)
        kind = ir.VectorType(element, self.width) if is_vector else element
        return self._next(getattr(self.builder, instruction)(self.value, kind))

    def regrouped(self, element: Any) -> "Vector":
        """The same bits as integers of another size."""
        width = self.width * self.element.width // element.width
        return self._next(self.builder.bitcast(self.value, ir.VectorType(element, width)))

    def call(self, name: str, *others: "Vector") -> "Vector":
        """One of LLVM's intrinsic functions of floats."""
        kind, arguments = self.value.type, [each.value for each in (self, *others)]
        function = cgutils.get_or_insert_function(
            self.builder.module,
            ir.FunctionType(kind, [kind] * len(arguments)),
            f"llvm.{name}.v{self.width}{self.element.intrinsic_name}",
        )
        return self._next(self.builder.call(function, arguments))

    def holds(self, relation: str, other: "Vector | float") -> "Vector":
        is_integer = isinstance(self.element, ir.IntType)
        compare = self.builder.icmp_signed if is_integer else self.builder.fcmp_ordered
        return self._next(compare(relation, self.value, self._operand(other)))

    def choose(self, yes: "Vector", no: "Vector | float") -> "Vector":
        return self._next(self.builder.select(self.value, yes.value, yes._operand(no)))

    def part(self, start: int, width: int) -> "Vector":
        return self._shuffled(self, list(range(start, start + width)))

    def picked(self, lanes: "Vector") -> "Vector":
        """The lanes that these numbers name."""
        builder, result = self.builder, ir.VectorType(self.element, lanes.width)(None)
        for at in map(WORD, range(lanes.width)):
            value = builder.extract_element(self.value, builder.extract_element(lanes.value, at))
            result = builder.insert_element(result, value, at)
        return self._next(result)

    def followed_by(self, other: "Vector") -> "Vector":
        return self._shuffled(other, list(range(2 * self.width)))

    def stretched(self, width: int) -> "Vector":
        """Each lane as often as it takes to have that many."""
        return self._shuffled(self, [lane * self.width // width for lane in range(width)])

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self.apply("fsub", other)

    def __abs__(self) -> "Vector":
        return self.call("fabs")

    def _shuffled(self, other: "Vector", lanes: list[int]) -> "Vector":
        mask = ir.VectorType(WORD, len(lanes))(lanes)
        return self._next(self.builder.shuffle_vector(self.value, other.value, mask))

    def _operand(self, other: "Vector | float") -> Any:
        if isinstance(other, Vector):
            return other.value
        kind = self.value.type
        return kind([other] * self.width if isinstance(kind, ir.VectorType) else other)

    def _next(self, value: Any) -> "Vector":
        return Vector(self.builder, value)


def repeated(builder: Any, scalar: Any, width: int) -> Vector:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, WORD(0))
    return Vector(builder, single).stretched(width)


def loaded(builder: Any, pointer: Any, element: Any, width: int) -> Vector:
    """From memory of any alignment."""
    kind = ir.VectorType(element, width).as_pointer()
    return Vector(builder, builder.load(builder.bitcast(pointer, kind), align=1))


def joined(vectors: Iterable[Vector]) -> Vector:
    """End to end. They are of one width, and their number is a power of two."""
    parts = list(vectors)
    while len(parts) > 1:
        parts = list(map(Vector.followed_by, parts[::2], parts[1::2]))
    return parts[0]
