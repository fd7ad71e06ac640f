"""Which tensor of B belongs to which of A, and the two arrays that each such match compares."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import filterfalse, repeat, starmap
from operator import attrgetter, itemgetter
from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from tensorloupe.anatomy.conversion.plan import Planned
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.stored_weights import StoredWeights
from tensorloupe.anatomy.transforms import Transform, Which, undo_all
from tensorloupe.anatomy.weight import Allowance, Weight
from tensorloupe.comparison.pairs.stocks import Stock
from tensorloupe.engine.cache.origins import Origin, derived
from tensorloupe.system.records import many, record
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.strided import Strided
from tensorloupe.tensor.arrays.views import select
from tensorloupe.tensor.dtypes import DType, Kind, as_reals, kind_of
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.snapshot import Snapshot

How: TypeAlias = Literal["name", "prefix", "convention", "value", "neighbours", "order", "rule"]

_SOME: tuple[tuple[tuple[Which, ...], ...], ...] = ((), ("b",)), (("a",), ("a", "b"))
"""The sides of which something holds, by whether it does of A and of B."""
_ARRAY = attrgetter("array")
_NO_SCALES = ("offset", "minus_exp")
_FLOAT64: DType = np.dtype(np.float64)
# A few operations in float32, or one rounding to a narrower type.
_FLOAT32_ERROR = 8 * 2.0**-23


@record("a", "b", "left", "right", "how", "origin", "clamping", eq=False)
class Match:
    """Two tensors that belong together, by name and as the arrays to compare."""

    a: str
    b: str
    left: LazyArray
    right: LazyArray
    """B, in A's layout."""
    how: How = "name"
    transforms: tuple[Transform, ...] = ()
    allowances: tuple[Allowance, ...] = ()
    """One for each quantized side, and for each transform that computes."""
    companions: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    """The other entries of A and of B that went into the arrays."""
    labels: tuple[AxisLabels, ...] = ()
    origin: Origin | None = None
    """Of the two arrays and the allowances."""
    quantized: tuple[Which, ...] = ()
    clamping: tuple[Which, ...] = ()
    """The sides whose tools may clamp values as they cast them."""
    obstacle: str = ""
    """Why the arrays are not the weights, and must not be compared."""
    planned: Planned | None = None
    """If it is just as a known converter must make it."""

    @property
    def key(self) -> tuple[str, str, tuple[Transform, ...]]:
        return self.a, self.b, self.transforms

    @property
    def types(self) -> tuple[str, str]:
        """As they are stored."""
        return self.left.type_name, self.right.type_name

    def step(self, *kinds: str) -> Transform | None:
        for step in self.transforms:
            if step.kind in kinds:
                return step
        return None

    @property
    def label(self) -> str:
        """A's name, and which part of it is meant."""
        parts = (
            f"[{step.get('at')}]"
            if step.kind == "index"
            else f"[{step.get('start')}:{step.get('stop')}]"
            for step in self.transforms
            if step.side == "a" and step.is_cut
        )
        return self.a + "".join(parts)


@dataclass(frozen=True, eq=False)
class Pairing:
    stock_a: Stock
    stock_b: Stock
    matches: tuple[Match, ...]
    only_a: tuple[str, ...]
    only_b: tuple[str, ...]
    excused: tuple[Mapping[str, str], Mapping[str, str]] = field(default=({}, {}))
    """For each side, the unpaired names that are mere bookkeeping, with what they are."""
    tied: tuple[Collection[str], Collection[str]] = ((), ())
    """Those among them that only repeat a paired tensor."""
    ignored: int = 0
    inferring: bool = False
    """Whether the values may yet overrule the names."""
    is_whole: bool = True
    """Not if the user chose some tensors. Then they alone decide, and not the models' settings."""
    base: int | None = None
    """If one side is an adapter and the other is not, the number of the other."""
    unadapted_norm: float | None = 0.0
    """Of the base's weights that the adapter leaves alone. None if it could not be measured."""

    @property
    def stocks(self) -> tuple[Stock, Stock]:
        return self.stock_a, self.stock_b

    @property
    def models(self) -> tuple[Model, Model]:
        return self.stock_a.model, self.stock_b.model

    @property
    def a(self) -> Snapshot:
        return self.stock_a.snapshot

    @property
    def b(self) -> Snapshot:
        return self.stock_b.snapshot

    def unexcused(self, side: int) -> list[str]:
        return [n for n in (self.only_a, self.only_b)[side] if n not in self.excused[side]]

    def undecoded(self, side: int) -> list[Weight]:
        """Unpaired, since their values cannot be had."""
        weights = map(self.stocks[side].weights.__getitem__, self.unexcused(side))
        return [weight for weight in weights if weight.obstacle]

    def may_hold_more(self, side: int) -> bool:
        """Whether what the other side has alone may be in a part of this one that was not read."""
        model = self.models[side]
        is_partly_read = model.is_for_device and any(
            f.kind == "left_out" for f in model.snapshot.findings
        )
        return bool(self.stocks[side].snapshot.damage or is_partly_read or self.undecoded(side))


def unpaired(stock: Stock, matches: Iterable[Match]) -> tuple[str, ...]:
    paired = set(map(attrgetter(stock.which), matches))
    return tuple(filterfalse(paired.__contains__, stock.snapshot.entries))


def matched_as_stored(
    a: Stock, b: Stock, names: Sequence[tuple[str, str]], otherwise: Callable[[str, str], Match]
) -> list[Match]:
    """As `matched` by name, but no `Weight` is made of a tensor that only lies in a file."""
    x, y = a.weights, b.weights
    if not (isinstance(x, StoredWeights) and isinstance(y, StoredWeights)):
        return list(starmap(otherwise, names))
    mine, theirs = (list(map(itemgetter(side), names)) for side in (0, 1))
    entries = list(map(a.snapshot.entries.__getitem__, mine))
    origins = map(partial(derived, ()), map(x.origins.of, mine), map(y.origins.of, theirs))
    matches = many(
        Match,
        len(names),
        a=mine,
        b=theirs,
        left=map(_ARRAY, entries),
        right=map(_ARRAY, map(b.snapshot.entries.__getitem__, theirs)),
        how=repeat("name"),
        origin=origins if x.origins else repeat(None),
        clamping=repeat(_SOME[x.may_be_clamped][y.may_be_clamped]),
    )
    return [
        m if type(m.left) is type(m.right) is Strided and not entry.labels else otherwise(m.a, m.b)
        for m, entry in zip(matches, entries, strict=True)
    ]


def matched(a: Weight, b: Weight, how: How, steps: Sequence[Transform] = ()) -> Match:
    """Raises `Error` if the transforms do not fit."""
    origin = derived(tuple(steps), a.origin, b.origin)
    clamping = _SOME[a.may_be_clamped][b.may_be_clamped]
    is_stored = not (a.allowance or b.allowance or a.made_by or b.made_by)
    if is_stored and not (steps or a.obstacle or b.obstacle):
        return Match(a.name, b.name, a.array, b.array, how, origin=origin, clamping=clamping)
    sides: dict[Which, Weight] = {"a": a, "b": b}
    if a.obstacle or b.obstacle:
        obstacle = " ".join(f"In {s.upper()}, {w.obstacle}" for s, w in sides.items() if w.obstacle)
        companions = a.companions, b.companions
        return Match(a.name, b.name, a.array, b.array, how, (), (), companions, obstacle=obstacle)

    def laid_out(array: LazyArray, side: str, *, sizes: bool = False) -> LazyArray:
        own = (s for s in steps if s.side == side and not (sizes and s.kind in _NO_SCALES))
        return undo_all(own, array)

    left, right = laid_out(a.array, "a"), laid_out(b.array, "b")
    allowances = []
    for weight, side, array in ((a, "a", left), (b, "b", right)):
        if own := weight.allowance:
            allowances.append(
                own._replace(steps=laid_out(own.steps, side, sizes=True)) if steps else own
            )
        if weight.magnitudes:
            other = (b if weight is a else a).array.dtype
            error = _float_error(laid_out(weight.magnitudes, side), 0.0, other)
            # A model may be cast to 16 bits first, and then every term is rounded too.
            allowances.append(error._replace(worst=1.5) if other.itemsize == 2 else error)
        if weight.leeway:
            result = b if weight is a else a
            # What was quantized may have been merged in a narrow type first.
            merged_in = np.dtype(ml_dtypes.bfloat16) if result.allowance else result.array.dtype
            allowances.append(Allowance(laid_out(weight.leeway(merged_in), side, sizes=True)))
        for step in steps:
            if step.is_arithmetic and step.is_undone and step.side == side:
                allowances.append(
                    _float_error(array, abs(step.get("value", 0.0)), a.array.dtype, b.array.dtype)
                )
    if any(step.kind == "overlap" for step in steps) and len(left.shape) == len(right.shape):
        common = tuple(slice(min(pair)) for pair in zip(left.shape, right.shape, strict=True))
        left, right = select(left, common), select(right, common)
        allowances = [each._replace(steps=select(each.steps, common)) for each in allowances]
    fitting = tuple(allowances) if left.shape == right.shape else ()
    transforms = _on_their_sides(a.made_by, b.made_by) + tuple(steps)
    quantized, companions = (
        _SOME[bool(a.allowance)][bool(b.allowance)],
        (a.companions, b.companions),
    )
    arrays = a.name, b.name, left, right
    return Match(*arrays, how, transforms, fitting, companions, (), origin, quantized, clamping)


@lru_cache(maxsize=64)
def _on_their_sides(a: tuple[Transform, ...], b: tuple[Transform, ...]) -> tuple[Transform, ...]:
    return *(step.on("a") for step in a), *(step.on("b") for step in b)


def float_precision(*dtypes: DType) -> float:
    """The relative error of a little arithmetic whose result is stored in the narrowest type."""
    floats = (dtype for dtype in dtypes if kind_of(dtype) is Kind.FLOAT)
    return max([_FLOAT32_ERROR, *(float(ml_dtypes.finfo(dtype).eps) for dtype in floats)])


def _float_error(magnitudes: LazyArray, offset: float, *dtypes: DType) -> Allowance:
    share = 2 * float_precision(*dtypes)
    floor = 2.0**-24 if np.float16 in dtypes else 0.0  # Its subnormals have a fixed step.
    return Allowance(
        Derived(lambda x: share * (np.abs(as_reals(x)) + offset) + floor, _FLOAT64, magnitudes)
    )
