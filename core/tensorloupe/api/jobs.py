"""`scan` and `compare`, and their results."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

from tensorloupe.anatomy import decoding
from tensorloupe.api.moments import of_one_step
from tensorloupe.api.sources import SourceLike, opened
from tensorloupe.checks.scan import Scan, scan_snapshot
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.comparison import pipeline
from tensorloupe.comparison.by_name.first_pairing import first_pairing
from tensorloupe.comparison.pairs.tolerance import Tolerance
from tensorloupe.comparison.rule_files.rules import Rules
from tensorloupe.comparison.rule_files.toml_file import read_rules
from tensorloupe.comparison.traces.pipeline import compare_traces
from tensorloupe.comparison.traces.result import TraceComparison
from tensorloupe.comparison.traces.sides import as_traces
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.comparison.verdict.summary import sentence
from tensorloupe.engine.job import Job
from tensorloupe.report.json.comparison import comparison_document
from tensorloupe.report.json.scan import scan_document
from tensorloupe.report.json.traces import traces_document
from tensorloupe.system.errors import Error
from tensorloupe.system.garbage import full_collections_put_off
from tensorloupe.system.paths import path_of
from tensorloupe.tensor import text


class ScanResult:
    def __init__(self, result: Scan) -> None:
        self._scan = result

    @full_collections_put_off()
    def to_dict(self) -> dict[str, Any]:
        """The JSON of `tensorloupe stats`."""
        return scan_document(self._scan)

    def _repr_html_(self) -> str:
        from tensorloupe.report.html.notebook import scan_html

        return scan_html(self._scan)

    def __repr__(self) -> str:
        tensors = text.counted(len(self._scan.tensors), "tensor")
        return f"<Scan: {tensors}, {text.counted(len(self._scan.findings), 'finding')}>"


class ComparisonResult:
    def __init__(self, result: Comparison | TraceComparison) -> None:
        self._comparison = result

    @property
    def verdict(self) -> str:
        """One of "identical", "equivalent", "different" and "undecided"."""
        return self._comparison.verdict

    @full_collections_put_off()
    def to_dict(self) -> dict[str, Any]:
        """The JSON of `tensorloupe diff`."""
        if isinstance(self._comparison, TraceComparison):
            return traces_document(self._comparison)
        return comparison_document(self._comparison)

    def _repr_html_(self) -> str:
        from tensorloupe.report.html.notebook import comparison_html

        return comparison_html(self._comparison)

    def __repr__(self) -> str:
        result = self._comparison
        words = result.summary if isinstance(result, TraceComparison) else sentence(result)
        return f"<{text.printable(words)}>"


@full_collections_put_off()
def scan(
    source: SourceLike,
    *,
    thresholds: Mapping[str, float] | None = None,
    ignore: Iterable[str] = (),
    decoded: bool = False,
) -> ScanResult:
    """Exact statistics of every tensor, and the findings. A damaged source is an `Error`.

    `thresholds` are set by name, and `ignore` names the kinds of finding to leave out. With
    `decoded`, quantized weights are listed in place of their codes; they are judged either way.
    """
    given = Thresholds.of(thresholds, ignore)
    with opened(source) as moving, of_one_step([moving]) as (snapshot,):
        _refuse(snapshot.damage)
        weights = decoding.decoded(snapshot)
        listed = decoding.weights_only(weights) if decoded else snapshot
        result = scan_snapshot(listed, Job(), given, weights)
    _refuse(result.trouble[:1])
    return ScanResult(result)


@full_collections_put_off()
def compare(
    a: SourceLike,
    b: SourceLike,
    *,
    tolerance: Tolerance | str | None = None,
    rules: str | PathLike[str] | None = None,
    by_name: bool = False,
) -> ComparisonResult:
    """Compare two sources value by value. A damaged source is an `Error`.

    `rules` is the path of a rule file. With `by_name`, no pair or transform is inferred.
    """
    given = replace(Rules() if rules is None else read_rules(path_of(rules)), infer=not by_name)
    with opened(a) as one, opened(b) as other, of_one_step([one, other]) as (first, second):
        _refuse(first.damage + second.damage)
        if traces := as_traces(first, second):
            if tolerance is not None:
                raise Error("Two traces take no tolerance: it is worked out from their types.")
            return ComparisonResult(compare_traces(*traces, given, Job()))
        result = pipeline.compare(first_pairing(first, second, given), tolerance, Job())
    _refuse(result.trouble[:1])
    return ComparisonResult(result)


def _refuse(damage: tuple[str, ...]) -> None:
    if damage:
        raise Error(" ".join(damage))
