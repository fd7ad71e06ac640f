"""Requests about a whole sheet: opening it, measuring it, and choosing and ordering its rows."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.decoding import decoded
from tensorloupe.anatomy.names.execution import execution_order
from tensorloupe.anatomy.tokenizer.tokens import tokens_in, vocabulary_of
from tensorloupe.api.sources import open_source
from tensorloupe.comparison.by_name.first_pairing import first_pairing
from tensorloupe.comparison.rule_files.rules import FaultyRule, Rules
from tensorloupe.comparison.traces.sides import as_traces
from tensorloupe.engine.job import Job
from tensorloupe.measure.statistics.stats import TensorStats
from tensorloupe.storage.source import Source
from tensorloupe.storage.ssh.connection import Lost
from tensorloupe.system.errors import Error
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.outline import tree_order
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.requests.base import Request, Stage
from tensorloupe_app.gui.sheets.browse import BrowseSheet
from tensorloupe_app.gui.sheets.compare import CompareSheet
from tensorloupe_app.gui.sheets.glance import Glance, glance_at
from tensorloupe_app.gui.sheets.one_trace import OneTraceSheet
from tensorloupe_app.gui.sheets.sheet import Order, Sheet
from tensorloupe_app.gui.sheets.two_traces import TwoTracesSheet

_BATCH_SECONDS = 0.15
_MANY_ROWS = 10_000


class Listing(NamedTuple):
    """How a sheet lists its tensors."""

    decoded: bool = True
    """Whether one model's quantized weights stand in place of their codes and scales."""
    by_execution: bool = False

    @property
    def order(self) -> Order:
        return execution_order if self.by_execution else tree_order


AS_STORED = Listing(decoded=False)


class Opened(NamedTuple):
    sheet: Sheet
    faults: tuple[FaultyRule, ...] = ()
    """Of the rules that had to be left out."""


@dataclass(frozen=True, eq=False)
class Open(Request):
    """Answers with the sheet of one source, or of two, as `Opened`."""

    activity = "opening"
    sources: tuple[Source, ...]
    rules: Rules
    opener: Callable[[Source], Snapshot] = open_source
    listing: Listing = AS_STORED

    def run(self, job: Job) -> Iterator[Opened]:
        with ExitStack() as on_failure:
            snapshots = []
            for source in self.sources:
                snapshots.append(self.opener(source))
                on_failure.callback(snapshots[-1].close)
                job.check()
            first, *others = snapshots
            if others and (traces := as_traces(first, others[0])):
                opened = Opened(TwoTracesSheet(*traces, self.rules))
            elif others:
                opened = self._paired(first, others[0], job)
            elif first.trace:
                opened = Opened(OneTraceSheet(first))
            else:
                shown = decoded(first) if self.listing.decoded else first
                opened = Opened(BrowseSheet(shown, self.listing.order))
            if len(opened.sheet.names) > _MANY_ROWS:
                # Beside the scan and the first paints, loading numba would be a stall.
                TensorStats.of(np.zeros(1, np.float32))
            on_failure.pop_all()
        yield opened

    def _paired(self, a: Snapshot, b: Snapshot, job: Job) -> Opened:
        rules = self.rules
        faults: list[FaultyRule] = []
        while True:
            try:
                return Opened(
                    CompareSheet(first_pairing(a, b, rules), self.listing.order), tuple(faults)
                )
            except FaultyRule as fault:
                faults.append(fault)
                rules = replace(rules, pairs=tuple(r for r in rules.pairs if r != fault.rule))
            job.check()


@dataclass(frozen=True, eq=False)
class Scan(Request):
    """Answers with a `Batch` now and then, and last with the `Conclusion`."""

    activity = "scanning"
    background = True
    sheet: Sheet

    def run(self, job: Job) -> Iterator[object]:
        sheet = self.sheet
        rows = sheet.unmeasured()
        results = list(sheet.results)  # Copied second, so that no row is missing from both.
        job.total = int(sheet.sizes[rows].sum())
        fresh: list[int] = []
        due = time.monotonic() + _BATCH_SECONDS
        for row, result in zip(job.paced(rows), sheet.measure(rows, job), strict=True):
            results[row] = result
            fresh.append(row)
            if time.monotonic() > due or row == rows[-1]:
                yield sheet.batch_of(fresh, [results[at] for at in fresh], job)
                fresh, due = [], time.monotonic() + _BATCH_SECONDS
        if isinstance(sheet, CompareSheet) and sheet.pairing.inferring:
            yield Stage("pairing tensors")
        conclusion = sheet.judge(results, job)
        for snapshot in sheet.snapshots:
            snapshot.check_unchanged()
        yield conclusion


@dataclass(frozen=True, eq=False)
class Recall(Request):
    """As `Scan`, but it ends at the first result that the cache does not have."""

    background = True
    sheet: Sheet

    def run(self, job: Job) -> Iterator[object]:
        job.only_recalls = True
        if self.sheet.unmeasured():  # With no pair, there would be only inference, which reads.
            yield from Scan(self.sheet).run(job)


class Glances(NamedTuple):
    by_row: dict[int, Glance]


@dataclass(frozen=True, eq=False)
class Sample(Request):
    """Answers with `Glances` at some rows."""

    activity = "sampling"
    sheet: Sheet
    rows: tuple[int, ...]

    def run(self, job: Job) -> Iterator[Glances]:
        job.total = len(self.rows)
        glances = {}
        for row in self.rows:
            job.check()
            glances[row] = glance_at(self.sheet.arrays[row])
            job.done += 1
        yield Glances(glances)


@dataclass(frozen=True, eq=False)
class MeasureRow(Request):
    """Measures the chosen row ahead of the scan, and answers with its `Batch`."""

    activity = "measuring"
    sheet: Sheet
    row: int

    def run(self, job: Job) -> Iterator[object]:
        job.total = self.sheet.arrays[self.row].size
        for result in self.sheet.measure([self.row], job):
            yield self.sheet.batch_of([self.row], [result])


@dataclass(frozen=True, eq=False)
class Filter(Request):
    """Answers with a mask of the rows whose names have every word, as text or as a glob."""

    names: Sequence[str]
    words: str
    allowed: Array | None

    def run(self, job: Job) -> Iterator[Array]:
        rows = (
            range(len(self.names))
            if self.allowed is None
            else np.flatnonzero(self.allowed).tolist()
        )
        for word in self.words.casefold().split():
            matches = _matcher(word)
            rows = [row for row in job.paced(rows) if matches(self.names[row].casefold())]
        shown = np.zeros(len(self.names), bool)
        shown[rows] = True
        yield shown


def _matcher(word: str) -> Callable[[str], bool]:
    if any(sign in word for sign in "*?["):
        return lambda name: word in name or fnmatchcase(name, f"*{word}*")
    return lambda name: word in name


@dataclass(frozen=True, eq=False)
class Sort(Request):
    """Answers with the rows that are true in `shown`, in order."""

    shown: Array
    key: Callable[[], Array]
    descending: bool

    def run(self, job: Job) -> Iterator[Array]:
        rows = np.flatnonzero(self.shown)
        key = self.key()[rows]
        yield rows[np.argsort(-key if self.descending else key, kind="stable")]


@dataclass(frozen=True, eq=False)
class CheckFiles(Request):
    """Fails with `SourceChanged` if a local file is no longer what was opened."""

    sheet: Sheet

    def run(self, job: Job) -> Iterator[object]:
        for snapshot in self.sheet.snapshots:
            if not snapshot.remote:  # Each of its reads tells.
                snapshot.check_unchanged()
        return iter(())


class Vocabulary(NamedTuple):
    tokens: tuple[str, ...]
    troubles: list[str]
    """Why a tokenizer could not be read."""


@dataclass(frozen=True, eq=False)
class ReadTokens(Request):
    sheet: Sheet
    path: Path | None = None
    """Of a tokenizer that the user chose."""

    def run(self, job: Job) -> Iterator[Vocabulary]:
        troubles: list[str] = []
        try:
            found = (
                tokens_in(self.path) if self.path else vocabulary_of(self.sheet.snapshots, troubles)
            )
        except Lost:
            raise
        except Error as error:
            yield Vocabulary((), [str(error)])
        else:
            yield Vocabulary(found.all_spelled(), troubles)
