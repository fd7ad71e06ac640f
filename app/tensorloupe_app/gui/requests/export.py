"""The request that writes tensors to a file."""

from collections.abc import Iterator
from dataclasses import dataclass

from tensorloupe.engine.job import Job
from tensorloupe.report.export.outcome import Exported
from tensorloupe.report.export.writer import Order, export
from tensorloupe_app.gui.requests.base import Request


@dataclass(frozen=True, eq=False)
class Export(Request):
    activity = "exporting"
    order: Order

    def run(self, job: Job) -> Iterator[Exported]:
        yield export(self.order, job)
