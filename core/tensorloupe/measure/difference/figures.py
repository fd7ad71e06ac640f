"""The figures of an element-wise comparison, and how two of them merge."""

import math
from typing import NamedTuple

from tensorloupe.measure.difference.casts import Cast
from tensorloupe.tensor.dtypes import Array, Number
from tensorloupe.tensor.regions import earliest


class Tally(NamedTuple):
    """How many positions are of some sort, and the first of them in row-major order."""

    total: int = 0
    first_at: int | None = None

    def merge(self, other: "Tally") -> "Tally":
        if not other.total:
            return self
        return Tally(self.total + other.total, earliest(self.first_at, other.first_at))


NONE = Tally()


class Difference(NamedTuple):
    """Tallies cover every position; the other figures, those that are finite on both sides."""

    size: int = 0
    finite_count: int = 0
    changed: Tally = NONE
    """NaN equals NaN, and +0 equals −0."""
    max_abs: Number | None = None
    max_at: int | None = None
    l1_distance: float = 0.0
    l2_distance: float = 0.0
    norm_a: float = 0.0
    norm_b: float = 0.0
    alignment: float = 0.0
    """The cosine, or 0 where that is undefined."""
    casts: frozenset[Cast] = frozenset()
    """Those that explain every value."""
    outside: Tally = NONE
    """Beyond the tolerance, if one was given."""
    new_nan: Tally = NONE
    """NaN in B, and something else in A."""
    new_inf: Tally = NONE
    mended: Tally = NONE
    """Finite in B, but not in A."""
    shared_nan: Tally = NONE
    shared_inf: Tally = NONE
    """+Inf only: −Inf on both sides is what a mask holds."""
    row_parts: tuple[tuple[int, Array], ...] = ()
    """Only from a `RowwiseDifferenceFold`."""

    @property
    def rel_l2(self) -> float | None:
        """‖b − a‖ / ‖a‖. Equal values give 0 even if all are zero."""
        distance, norm = self.l2_distance, self.norm_a
        if not distance:
            return 0.0 if self.finite_count else None
        if not (self.finite_count and 0 < norm < math.inf):
            return None
        return ratio if (ratio := distance / norm) < math.inf else None

    @property
    def cosine(self) -> float | None:
        if not (self.norm_a and self.norm_b and math.isfinite(cosine := self.alignment)):
            return None
        return 1.0 if cosine > 1 or not self.l2_distance else -1.0 if cosine < -1 else cosine

    @property
    def mean_abs(self) -> float | None:
        return self.l1_distance / self.finite_count if self.finite_count else None

    def merge(self, other: "Difference") -> "Difference":
        if not self.size:
            return other
        norm_a, norm_b = (
            math.hypot(self.norm_a, other.norm_a),
            math.hypot(self.norm_b, other.norm_b),
        )
        alignment = 0.0
        if norm_a and norm_b:
            alignment = self.alignment * (self.norm_a / norm_a) * (self.norm_b / norm_b)
            alignment += other.alignment * (other.norm_a / norm_a) * (other.norm_b / norm_b)
        if self.max_abs == other.max_abs:
            max_abs, max_at = self.max_abs, earliest(self.max_at, other.max_at)
        elif other.max_abs is None or (self.max_abs is not None and self.max_abs > other.max_abs):
            max_abs, max_at = self.max_abs, self.max_at
        else:
            max_abs, max_at = other.max_abs, other.max_at
        return Difference(
            self.size + other.size,
            self.finite_count + other.finite_count,
            self.changed.merge(other.changed),
            max_abs,
            max_at,
            self.l1_distance + other.l1_distance,
            math.hypot(self.l2_distance, other.l2_distance),
            norm_a,
            norm_b,
            alignment,
            self.casts & other.casts,
            self.outside.merge(other.outside),
            self.new_nan.merge(other.new_nan),
            self.new_inf.merge(other.new_inf),
            self.mended.merge(other.mended),
            self.shared_nan.merge(other.shared_nan),
            self.shared_inf.merge(other.shared_inf),
            self.row_parts + other.row_parts,
        )
