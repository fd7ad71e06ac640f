"""One tensor as text: its layout, its figures and its values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

from tensorloupe.measure.statistics.inspection import Status, TensorInspection
from tensorloupe.measure.statistics.summary import Summary
from tensorloupe.report.text.page import Page
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Number, Value, is_numeric, to_python
from tensorloupe.tensor.regions import unravel
from tensorloupe.tensor.snapshot import Entry

_BATCH_VALUES = 16 * 1024
_PIPE_WIDTH = 120
_LABEL_WIDTH = 10
_CAVEATS: dict[Status, str] = {
    "no_finite_values": "None of the values read is finite.",
    "inexact_integers": "The integers are too large for a float64 to give their mean and spread.",
    "overflow": "Some figures lie beyond the range of a float64.",
}


def inspection_lines(entry: Entry, seen: TensorInspection, page: Page) -> Iterator[str]:
    """Figures that rest on a sample are marked ≈."""
    array = entry.array
    if not array.size:
        return
    if is_numeric(array.dtype):
        yield ""
        yield from _fields(_sampled_figures(seen, array), page)
        if caveat := _CAVEATS.get(seen.statistics.status):
            yield from page.paragraph(caveat)
    yield ""
    yield from _preview(seen.preview, array, page)
    if is_numeric(array.dtype) and not seen.extrema_complete:
        yield ""
        basis = f"≈ is from a sample of {seen.sampled_values:,} values; --full reads them all."
        yield from page.paragraph(basis, "faint")


def full_lines(
    entry: Entry, summary: Summary, page: Page, first: Sequence[Value] | None = None
) -> Iterator[str]:
    """Exact figures, then the `first` values, or all, which are read as the lines are taken."""
    array = entry.array
    if not array.size:
        return
    if is_numeric(array.dtype):
        yield ""
        yield from _fields(_exact_figures(summary, array), page)
    yield ""
    if first is None:
        yield from _grid(chain.from_iterable(value_batches(array)), array, page)
    else:
        yield from _preview(first, array, page)


def value_batches(array: LazyArray) -> Iterator[list[Value]]:
    """All values in row-major order, a bounded number at a time."""
    for start in range(0, array.size, _BATCH_VALUES):
        yield to_python(array.run(start, min(start + _BATCH_VALUES, array.size)))


def heading(title: str, entry: Entry, place: Mapping[str, str], page: Page) -> Iterator[str]:
    array = entry.array
    size = f"{text.counted(array.size, 'value')}, {text.byte_size(array.nbytes)}"
    if array.backing.nbytes > array.nbytes:
        size += f" of a storage of {text.byte_size(array.backing.nbytes)}"
    fields = {
        "Type": array.type_name,
        "Shape": text.shape(array.shape),
        "Strides": ", ".join(map(str, array.strides)),
        "Size": size,
        "File": entry.file,
        "Note": entry.note,
        **{label.capitalize(): told for label, told in place.items()},
    }
    yield page.line(title, "strong")
    yield from _fields(fields, page)
    if entry.packed:
        yield from page.paragraph("These are the stored codes, not the weights.", "info")


def _sampled_figures(seen: TensorInspection, array: LazyArray) -> dict[str, str]:
    figures, complete = seen.statistics, seen.extrema_complete

    def figure(value: Number | None) -> str:
        return text.number(value) if complete or value is None else f"≈ {text.number(value)}"

    def count(found: int) -> str:
        return f"{found:,}" if complete else f"{found:,} in the sample"

    return {
        "Min": _extreme(seen.minimum, array) if complete else figure(seen.minimum),
        "Max": _extreme(seen.maximum, array) if complete else figure(seen.maximum),
        "Mean": figure(figures.mean),
        "Std": figure(figures.std),
        "L2 norm": figure(figures.l2_norm) if complete else "",  # A sample's is no estimate of it.
        "Zeros": count(figures.zero_count),
        "NaN": count(figures.nan_count),
        "Inf": count(figures.inf_count),
    }


def _exact_figures(summary: Summary, array: LazyArray) -> dict[str, str]:
    def at(position: int | None, lead: str = "") -> str:
        if position is None or not array.shape:
            return ""
        return f"{lead} at {text.index(unravel(position, array.shape))}"

    stats = summary.stats
    return {
        "Min": _extreme(stats.min, array) + at(summary.min_at),
        "Max": _extreme(stats.max, array) + at(summary.max_at),
        "Mean": text.number(stats.mean),
        "Std": text.number(stats.std),
        "L2 norm": text.number(stats.l2_norm),
        "Zeros": f"{stats.zero_count:,}",
        "NaN": f"{stats.nan_count:,}{at(summary.nan_at, ', the first')}",
        "Inf": f"{stats.inf_count:,}{at(summary.inf_at, ', the first')}",
    }


def _extreme(value: Number | None, array: LazyArray) -> str:
    """It is one of the values, so it is written as they are."""
    return text.exact(value, array.dtype)


def _fields(fields: dict[str, str], page: Page) -> Iterator[str]:
    for label, content in fields.items():
        if content:
            yield from page.labelled(label.ljust(_LABEL_WIDTH), content)


def _preview(first: Sequence[Value], array: LazyArray, page: Page) -> Iterator[str]:
    yield from _grid(first, array, page)
    if rest := array.size - len(first):
        yield page.line(f"and {text.counted(rest, 'more value')}", "faint")


def _grid(values: Iterable[Value], array: LazyArray, page: Page) -> Iterator[str]:
    """Lines that each begin with the index of their first value, and stay within one row."""
    shape = array.shape
    cells: Iterator[str] = (text.exact(value, array.dtype) for value in values)
    ahead = list(islice(cells, 1024))
    cells = chain(ahead, cells)
    label_width = len(text.index([length - 1 for length in shape]))
    cell_width, across = 0, 1
    if is_numeric(array.dtype):
        cell_width = max(map(len, ahead), default=0)
        fitting = ((page.width or _PIPE_WIDTH) - label_width) // (cell_width + 2)
        across = 1 << max(fitting, 1).bit_length() - 1  # A power of two is easy to count in.
    row_length = shape[-1] if shape else 1
    position = 0
    line: Sequence[str]
    while line := list(islice(cells, min(across, row_length - position % row_length))):
        label = text.index(unravel(position, shape)).ljust(label_width)
        yield page.line(label, "faint") + "".join(f"  {cell:>{cell_width}}" for cell in line)
        position += len(line)
