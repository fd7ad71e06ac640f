"""An analysis in words, for the terminal and for the window. Estimates are marked ≈."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from tensorloupe.measure.analysis.figures import (
    Analysis,
    Distribution,
    Information,
    Spectrum,
)
from tensorloupe.measure.analysis.low_rank import ChangeRank
from tensorloupe.report.text.page import Page
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.views import View
from tensorloupe.tensor.dtypes import Number
from tensorloupe.tensor.regions import Index, Shape, unravel

_LABEL_WIDTH = 20
_PRINTED_OUTLIERS = 5
_PRINTED_SINGULAR_VALUES = 5


class Figure(NamedTuple):
    label: str
    text: str
    value: Number | None = None
    """In full, where the text rounds it."""
    estimated: bool = False
    place: Index | None = None
    """Of a value that it is about, or of the first value of a row or a column."""
    along: tuple[int, ...] = ()
    """The axes that such a row or column runs along."""

    @property
    def marked(self) -> str:
        return f"≈ {self.text}" if self.estimated else self.text


class Section(NamedTuple):
    title: str
    figures: list[Figure]
    spectrum: Spectrum | None = None
    """The one that the section is about, for those who show its singular values too."""


def sections(
    analysis: Analysis, listed: int | None = None, view: View | None = None
) -> Iterator[Section]:
    """Those that are defined. `listed` limits the outliers of each sort.

    Given the `view` that was analysed, places are those of its base.
    """
    if spectrum := analysis.spectrum:
        title = f"Spectrum of {text.shape(spectrum.matrix_shape)}"
        yield Section(title, list(_spectrum(spectrum)), spectrum)
    if information := analysis.information:
        yield Section("Information", list(_information(information)))
    if stability := analysis.stability:
        casts = stability.casts.items()
        yield Section("Would overflow in", [_number(n, c.overflow_count) for n, c in casts])
        yield Section("Would flush to 0 in", [_number(n, c.flushed_count) for n, c in casts])
    if distribution := analysis.distribution:
        yield Section("Distribution", list(_distribution(distribution)))
        yield Section("Outliers", list(_outliers(distribution, analysis.shape, listed, view)))


def why_no_spectrum(analysis: Analysis) -> str:
    if analysis.nan_count or analysis.inf_count:
        counts = (analysis.nan_count, "NaN"), (analysis.inf_count, "Inf")
        held = " and ".join(f"{count:,} {name}" for count, name in counts if count)
        rest = " The figures cover the finite values." if analysis.distribution else ""
        return f"With {held} there is no spectrum.{rest}"
    if analysis.distribution is None:
        return "There are no numbers to analyse."
    if sum(length > 1 for length in analysis.shape) < 2:
        return "Only a matrix has a spectrum."
    return "The spectrum lies beyond the range of a float64."


def change_sentence(change: ChangeRank) -> str:
    kind, count, rounded_to, exact = change
    rounding = f"rounding to {rounded_to}" if rounded_to else "rounding"
    directions = "≈ " * (not exact) + text.counted(count, "direction")
    match kind:
        case "rows" | "columns":
            lines = text.counted(count, kind[:-1])
            return f"Only {lines} changed, so B − A has rank {count:,} at most."
        case "low":
            rest = f" The rest is {rounding}." if rounded_to else ""
            return (
                f"B − A has rank {'≈ ' * (not exact)}{count:,}, as a merged LoRA leaves it.{rest}"
            )
        case "dominant":
            return f"Most of B − A lies in {directions}, but the rest is more than {rounding}."
        case "fading":
            return (
                f"B − A shows no clear rank: {directions} can be told from {rounding}, "
                "which would hide any weaker."
            )
        case "rounding":
            return f"B − A is no larger than {rounding}."
    if not exact:
        return f"B − A has a rank above {count:,}. In a matrix so large, more cannot be told."
    return "B − A is not of low rank."


def analysis_lines(analysis: Analysis, page: Page) -> Iterator[str]:
    if analysis.spectrum is None:
        yield ""
        yield from page.paragraph(why_no_spectrum(analysis), "info")
    estimated = False
    for title, figures, spectrum in sections(analysis, _PRINTED_OUTLIERS):
        yield ""
        yield page.line(title, "strong")
        for figure in figures:
            estimated |= figure.estimated
            yield from page.labelled(f"  {figure.label} ".ljust(_LABEL_WIDTH), figure.marked)
        if spectrum:
            label = "  singular values".ljust(_LABEL_WIDTH)
            yield from page.labelled(label, _ends(spectrum))
    if analysis.distribution:
        yield ""
        basis = "In the analysis, ≈ marks an estimate." if estimated else "The analysis is exact."
        yield from page.paragraph(basis, "faint")


def _ends(spectrum: Spectrum) -> str:
    """The first singular values, and the last if that is known."""
    values = list(map(text.number, spectrum.singular_values))
    if spectrum.estimated:
        return f"≈ {', '.join(values[:_PRINTED_SINGULAR_VALUES])}, ..."
    if len(values) > _PRINTED_SINGULAR_VALUES + 2:
        values[_PRINTED_SINGULAR_VALUES:-1] = ["..."]
    return ", ".join(values)


def _number(label: str, value: Number | None, estimated: bool = False) -> Figure:
    return Figure(label, text.number(value), value, estimated and value is not None)


def _spectrum(spectrum: Spectrum) -> Iterator[Figure]:
    estimated = bool(spectrum.estimated)
    yield _number("numerical rank", spectrum.rank, estimated)
    yield _number("effective rank", spectrum.effective_rank, estimated)
    yield _number("stable rank", spectrum.stable_rank, estimated)
    yield _number("condition", spectrum.condition_number, estimated)
    yield _number("spectral norm", spectrum.spectral_norm, estimated)


def _information(information: Information) -> Iterator[Figure]:
    estimated, share = bool(information.estimated), information.distinct_share
    yield Figure("entropy", f"{text.number(information.entropy)} bits", information.entropy)
    yield _number("perplexity", information.perplexity)
    yield _number("distinct", information.distinct_count, estimated)
    yield Figure("distinct share", text.percent(share), share, estimated)
    if information.narrowest_type:
        yield Figure("bits used", f"{information.bits_used:g}", information.bits_used)
        yield Figure("fits in", information.narrowest_type)


def _distribution(distribution: Distribution) -> Iterator[Figure]:
    for percent, value in distribution.percentiles.items():
        label = "median" if percent == 50 else f"{percent} %"
        yield _number(label, value, bool(distribution.estimated))
    yield _number("skewness", distribution.skewness)
    yield _number("excess kurtosis", distribution.excess_kurtosis)


def _outliers(
    distribution: Distribution, shape: Shape, listed: int | None, view: View | None
) -> Iterator[Figure]:
    def placed(figure: Figure, index: Index, along: Sequence[int] = ()) -> Figure:
        if view is not None:
            index, along = view.to_base(index), [view.axes[axis] or 0 for axis in along]
        parts = (":" if axis in along else str(at) for axis, at in enumerate(index))
        return figure._replace(label=f"  [{', '.join(parts)}]", place=index, along=tuple(along))

    yield _number("values", distribution.outlier_count, bool(distribution.estimated))
    for outlier in distribution.outliers[:listed]:
        yield placed(_number("", outlier.value), outlier.index)
    if distribution.outlier_rows is None or distribution.outlier_columns is None:
        return
    first, *others = (axis for axis, length in enumerate(shape) if length > 1)
    for noun, lines, step, along in (
        ("rows", distribution.outlier_rows, prod(shape[first + 1 :]), others),
        ("columns", distribution.outlier_columns, 1, [first]),
    ):
        yield _number(noun, lines.count)
        for line in lines.largest[:listed]:
            figure = Figure("", f"{text.number(line.ratio)} ×", line.ratio)
            yield placed(figure, unravel(line.index * step, shape), along)
