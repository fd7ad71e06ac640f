"""The lines of the pane beside the plots."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.measure.difference.figures import Difference
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.measure.statistics.summary import Summary
from tensorloupe.report.view.ranks import held_parts
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.regions import Index, Shape, unravel
from tensorloupe.tensor.snapshot import Entry
from tensorloupe_app.gui.kit.theme import Tone
from tensorloupe_app.gui.sheets.cells import Cell, figure
from tensorloupe_app.gui.sheets.glance import Glance

_FIRST_VALUES = 8
_MOST_SHARERS = 8
_MOST_PIECES = 16
_LONGEST_LINE = 32

STATUS_TONES: dict[str, Tone] = {
    "identical": "muted",
    "bookkeeping": "muted",
    "incomparable": "warning",
    "only in A": "removed",
    "only in B": "added",
}


class Fact(NamedTuple):
    label: str
    value: Cell | None = None
    """None makes the label a heading. A label or a value alone gets the other's room."""
    target: Index | str | None = None
    """The value or the tensor that "go to" leads to."""
    aside: str = ""
    """After the label."""


def statistics_facts(
    array: LazyArray, summary: Summary | None, glance: Glance | None, codes: str = ""
) -> Iterator[Fact]:
    """Exact if there is a summary, and otherwise from the sample."""
    stats = summary.stats if summary else glance.stats if glance else None
    if stats is None or not is_numeric(array.dtype):
        return
    sampled = stats.count < array.size
    places = summary or Summary()

    def at(position: int | None) -> Index | None:
        return None if position is None else unravel(position, array.shape)

    yield Fact(f"Sample of {stats.count:,} values" if sampled else "Exact statistics")
    if codes:
        told = f"These figures describe {codes}, not the weights."
        yield Fact("of", Cell(codes.rpartition("'s ")[2], told, "warning"))
    counts = (("NaN", stats.nan_count, places.nan_at), ("Inf", stats.inf_count, places.inf_at))
    for name, count, position in counts:
        if count:
            yield Fact(name, count_cell(count, sampled, "critical"), at(position))
    for name, value, position in (
        ("min", stats.min, places.min_at),
        ("max", stats.max, places.max_at),
    ):
        yield Fact(name, figure(value, sampled=sampled), at(position))
    yield Fact("mean", figure(stats.mean, sampled=sampled))
    yield Fact("std", figure(stats.std, sampled=sampled))
    yield Fact("L2 norm", figure(estimated_norm(stats, array.size), sampled=sampled))
    yield Fact("zeros", share_cell(stats.sparsity, sampled=sampled))
    if not sampled and not (stats.nan_count or stats.inf_count):
        yield Fact("NaN, Inf", Cell("none"))


def place_facts(place: Mapping[str, str]) -> Iterator[Fact]:
    if place:
        yield Fact("In the model")
        yield from (Fact(label, Cell(told, told)) for label, told in place.items())


def storage_facts(entry: Entry, sharers: Sequence[str], title: str = "Storage") -> Iterator[Fact]:
    array = entry.array
    yield Fact(title)
    if entry.note:
        yield Fact("note", Cell(entry.note))
    yield Fact("dtype", Cell(array.type_name))
    yield from (Fact("made of", Cell(part)) for part in entry.decoded_from[:_MOST_SHARERS])
    yield Fact("shape", Cell(text.shape(array.shape)))
    yield Fact("strides", Cell(", ".join(map(str, array.strides)) or text.UNDEFINED))
    yield Fact("logical", size_cell(array.nbytes))
    yield Fact("retained", size_cell(array.backing.nbytes))
    for name in sharers[:_MOST_SHARERS]:
        yield Fact("tied to", Cell(name), name)
    if len(sharers) > _MOST_SHARERS:
        yield Fact("tied to", Cell(f"{len(sharers) - _MOST_SHARERS:,} more"))
    if entry.pieces:
        yield from _rank_facts(entry)
    elif entry.file:
        yield Fact("file", Cell(entry.file.replace("\\", "/").rpartition("/")[2], entry.file))
    elif array.backing.device != "cpu":
        yield Fact("device", Cell(array.backing.device))


def _rank_facts(entry: Entry) -> Iterator[Fact]:
    shape, parts = entry.array.shape, held_parts(entry)
    yield Fact("Held by")
    for part in parts[:_MOST_PIECES]:
        start = unravel(part.start[0], shape) if len(part.start) < len(shape) else part.start
        yield Fact(part.place, Cell(), start if len(parts) > 1 else None)
        for rank in part.ranks.split("; "):
            lines = [rank] if len(rank) <= _LONGEST_LINE else rank.replace(", ", ",\n").splitlines()
            yield from (Fact("", Cell(line, part.ranks)) for line in lines)
    if more := len(parts[_MOST_PIECES:]):
        yield Fact("…", Cell(f"{more:,} more"))


def preview_facts(array: LazyArray, glance: Glance | None) -> Iterator[Fact]:
    if glance and glance.preview:
        yield Fact("First values")
        for position, value in enumerate(glance.preview[:_FIRST_VALUES]):
            yield Fact(text.index(unravel(position, array.shape)), figure(value, dtype=array.dtype))


def difference_facts(
    difference: Difference, shape: Shape, pair: Pair | None = None
) -> Iterator[Fact]:
    def at(position: int | None) -> Index | None:
        return None if position is None else unravel(position, shape)

    for name, tally in (
        ("new NaN", difference.new_nan),
        ("new Inf", difference.new_inf),
        ("NaN, both", difference.shared_nan),
        ("bad in A", difference.mended),
    ):
        if tally.total:
            yield Fact(name, count_cell(tally.total, False, "critical"), at(tally.first_at))
    changed = difference.changed
    yield Fact("rel. L2", share_cell(difference.rel_l2))
    if pair and pair.could_hide:
        yield Fact("could hide", share_cell(pair.could_hide))
    elif pair and pair.rounding.usual and pair.movement:
        yield Fact("not rounding", share_cell(pair.beyond_rounding, sampled=True))
    yield Fact("cosine", cosine_cell(difference.cosine))
    yield Fact(
        "max |Δ|", figure(difference.max_abs), at(difference.max_at if difference.max_abs else None)
    )
    yield Fact("mean |Δ|", figure(difference.mean_abs))
    yield Fact("changed", figure(changed.total), at(changed.first_at))
    yield Fact(
        "of values", share_cell(changed.total / difference.size if difference.size else None)
    )
    if difference.finite_count:
        yield Fact("‖A‖", figure(difference.norm_a))
        yield Fact("‖B‖", figure(difference.norm_b))


def estimated_norm(stats: TensorStats, size: int) -> float | None:
    """The L2 norm of `size` values like those measured."""
    if stats.l2_norm is None or stats.count == size:
        return stats.l2_norm
    return float(stats.l2_norm * (size / stats.count) ** 0.5)


def count_cell(count: int, sampled: bool, tone: Tone) -> Cell:
    """A count of bad values. Those in a sample are a lower bound."""
    if sampled:
        return Cell(f"≥ {count:,}", f"≥ {count}", tone) if count else figure(0, sampled=True)
    return figure(count)._replace(tone=tone if count else "muted")


def share_cell(share: float | None, *, sampled: bool = False) -> Cell:
    cell = figure(share, sampled=sampled)
    return cell if share is None else cell._replace(text="≈ " * sampled + text.percent(share))


def cosine_cell(cosine: float | None) -> Cell:
    cell = figure(cosine)
    return cell._replace(text=text.cosine(cosine)) if cosine and abs(cosine) > 0.01 else cell


def size_cell(nbytes: int) -> Cell:
    return Cell(text.byte_size(nbytes), str(nbytes))
