"""Requests that read and write rule files, and that write the report."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tensorloupe.comparison.rule_files.rules import Rules
from tensorloupe.comparison.rule_files.toml_file import read_rules, write_rules
from tensorloupe.comparison.traces.result import TraceComparison
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.engine.job import Job
from tensorloupe.kinship.result import Survey
from tensorloupe.report.html import write_html
from tensorloupe.report.html.survey import write_survey_html
from tensorloupe.report.html.traces import write_traces_html
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.gui.requests.base import Request


@dataclass(frozen=True, eq=False)
class LoadRules(Request):
    path: Path

    def run(self, job: Job) -> Iterator[Rules]:
        yield read_rules(self.path)


@dataclass(frozen=True, eq=False)
class SaveRules(Request):
    """Answers with the path, once it is written."""

    rules: Rules
    path: Path
    sources: tuple[Snapshot, ...]

    def run(self, job: Job) -> Iterator[Path]:
        write_rules(self.rules, self.path, self.sources)
        yield self.path


@dataclass(frozen=True, eq=False)
class SaveReport(Request):
    """Answers with the path, once it is written."""

    activity = "saving"
    comparison: Comparison | TraceComparison | Survey
    path: Path

    def run(self, job: Job) -> Iterator[Path]:
        if isinstance(self.comparison, TraceComparison):
            write_traces_html(self.comparison, self.path)
        elif isinstance(self.comparison, Survey):
            write_survey_html(self.comparison, self.path)
        else:
            write_html(self.comparison, self.path, job)
        yield self.path
