"""Vector loops that reduce operands to a few figures, for kernels to call.

Left to itself, LLVM vectorises such a loop at the width of its float64 sums, and adds in an order
that depends on the processor. These loops keep narrow values narrow, and their order is fixed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tensorloupe.measure.kernels.lanes import decoded
from tensorloupe.measure.kernels.vectors import (
    DOUBLE,
    SHORT,
    SINGLE,
    WORD,
    Vector,
    joined,
    loaded,
    repeated,
)

_STEP = 32
_MAGNITUDE = 0x7FFF


@dataclass(frozen=True)
class Items:
    """Consecutive items of an operand."""

    context: Any
    dtype: Any
    raw: Vector
    in_order: bool
    """Whether `wide` must keep their order, to line up with an operand of another type."""

    @property
    def is_short(self) -> bool:
        return bool(self.raw.element == SHORT)

    def wide(self) -> Vector:
        """As float64."""
        if self.dtype == types.uint16 and self.raw.width == _STEP and not self.in_order:
            return joined(_unzipped(self.raw.part(at, _STEP // 2)) for at in (0, _STEP // 2))
        return self.widened(self.raw)

    def narrow(self) -> Vector:
        """As float32, for those that are no wider."""
        return decoded(self.context, self.raw, self.dtype)

    def widened(self, raw: Vector) -> Vector:
        return decoded(self.context, raw, self.dtype).cast("fpext", DOUBLE)

    def are_zero(self) -> Vector:
        return (self.raw.apply("and_", _MAGNITUDE) if self.is_short else self.raw).holds("==", 0)

    def differ_from(self, other: "Items") -> Vector:
        """Of finite values."""
        if self.dtype != other.dtype:
            if types.float64 in (self.dtype, other.dtype):
                return self.wide().holds("!=", other.wide())
            return self.narrow().holds("!=", other.narrow())
        unequal = self.raw.holds("!=", other.raw)
        if not self.is_short:
            return unequal
        either = self.raw.apply("or_", other.raw).apply("and_", _MAGNITUDE)
        return unequal.apply("and_", either.holds("!=", 0))


def _unzipped(bfloats: Vector) -> Vector:
    """As float64, every second one first. That takes one instruction less for each register."""
    pairs = bfloats.regrouped(WORD)
    halves = pairs.apply("shl", 16), pairs.apply("and_", -(1 << 16))
    return joined(half.cast("bitcast", SINGLE).cast("fpext", DOUBLE) for half in halves)


class Term(NamedTuple):
    """What one step of the loop brings to a figure."""

    values: Vector
    start: float
    join: Callable[[Vector, Vector], Vector]
    finish: Callable[[Vector], Vector] = lambda figure: figure
    """To float64."""
    factors: Vector | None = None


def total(values: Vector) -> Term:
    return Term(values, 0.0, lambda x, y: x.apply("fadd", y))


def dot(values: Vector, factors: Vector) -> Term:
    return total(values)._replace(factors=factors)


def in_float64(term: Term) -> Term:
    """For a term whose arithmetic is in float32."""
    return term._replace(finish=lambda figure: figure.cast("fpext", DOUBLE))


def count(condition: Vector) -> Term:
    """For loops over fewer than 2¹⁶ items."""
    ones = condition.cast("zext", SHORT)
    return Term(ones, 0, lambda x, y: x.apply("add", y), lambda x: x.cast("uitofp", DOUBLE))


def greatest(values: Vector) -> Term:
    """Means nothing if there is a NaN."""
    return Term(values, -math.inf, _keeping(">"))


def extremes(items: Items) -> tuple[Term, Term]:
    """The least and the greatest. They mean nothing if there is a NaN."""
    if not items.is_short:
        return (
            Term(items.raw, math.inf, _keeping("<"), items.widened),
            Term(items.raw, -math.inf, _keeping(">"), items.widened),
        )

    def finish(rank: Vector) -> Vector:
        return items.widened(_ranked(rank))

    ranks = _ranked(items.raw)
    return (
        Term(ranks, _MAGNITUDE, _keeping("<"), finish),
        Term(ranks, -_MAGNITUDE - 1, _keeping(">"), finish),
    )


def _ranked(bits: Vector) -> Vector:
    """Integers in the order of the 16-bit floats with these bits; and the way back."""
    return bits.apply("xor", bits.apply("ashr", 15).apply("and_", _MAGNITUDE))


def _keeping(relation: str) -> Callable[[Vector, Vector], Vector]:
    return lambda x, y: x.holds(relation, y).choose(x, y)


def reduction(figures: int) -> Callable[[Callable[..., Sequence[Term]]], Any]:
    """Turns a function that gives so many terms into a loop that a kernel can call.

    The kernel passes a start, a stop and a tuple of arguments, and gets the figures as float64.
    The function sees a flat operand as `Items`, and a number as a `Vector` full of it.
    """

    def decorate(terms_of: Callable[..., Sequence[Term]]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            start, stop, packed = args
            kinds, values = signature.args[2], cgutils.unpack_tuple(builder, packed)
            mixed = len({kind.dtype for kind in kinds if isinstance(kind, types.Array)}) > 1

            def argument(kind: Any, value: Any, at: Any, width: int) -> Items | Vector:
                if not isinstance(kind, types.Array):
                    return repeated(builder, value, width)
                first = builder.gep(context.make_array(kind)(context, builder, value).data, [at])
                raw = loaded(builder, first, context.get_data_type(kind.dtype), width)
                return Items(context, kind.dtype, raw, mixed)

            def terms_at(at: Any, width: int) -> Sequence[Term]:
                pairs = zip(kinds, values, strict=True)
                return terms_of(*(argument(kind, value, at, width) for kind, value in pairs))

            left_over = builder.and_(builder.sub(stop, start), stop.type(_STEP - 1))
            middle = builder.sub(stop, left_over)
            most = _loop(builder, terms_at, start, middle, _STEP)
            rest = _loop(builder, terms_at, middle, stop, 1)
            both = (x.finish(x.join(x.values, y.values)) for x, y in zip(most, rest, strict=True))
            results = [builder.extract_element(figure.value, WORD(0)) for figure in both]
            return context.make_tuple(builder, signature.return_type, results)

        def typer(typing_context: Any, start: Any, stop: Any, arguments: Any) -> Any:
            result = types.UniTuple(types.float64, figures)
            return result(types.intp, types.intp, arguments), generate

        return intrinsic(typer)

    return decorate


def _loop(
    builder: Any, terms_at: Callable[[Any, int], Sequence[Term]], start: Any, stop: Any, step: int
) -> list[Term]:
    """The terms, each with its figure as its one value."""
    before, slots = builder.block, []
    with cgutils.for_range_slice(builder, start, stop, stop.type(step)) as (at, _):
        terms = terms_at(at, step)
        # Two registers for a sum hide the time that an addition takes. So do enough other sums.
        few_sums = sum(term.values.element == DOUBLE for term in terms) <= 3
        for term in terms:
            lanes = min(step, 8 * (1 + few_sums) if term.values.element == DOUBLE else _STEP)
            kind = ir.VectorType(term.values.element, lanes)
            slots.append(cgutils.alloca_once(builder, kind))
            with builder.goto_block(before):
                builder.store(kind([term.start] * lanes), slots[-1])
            figure = Vector(builder, builder.load(slots[-1]))
            for lane in range(0, step, lanes):
                values = term.values.part(lane, lanes)
                if term.factors is None:
                    figure = term.join(figure, values)
                else:
                    figure = values.call("fmuladd", term.factors.part(lane, lanes), figure)
            builder.store(figure.value, slots[-1])
    results = []
    for term, slot in zip(terms, slots, strict=True):
        figure = Vector(builder, builder.load(slot))
        while half := figure.width // 2:
            figure = term.join(figure.part(0, half), figure.part(half, half))
        results.append(term._replace(values=figure))
    return results
