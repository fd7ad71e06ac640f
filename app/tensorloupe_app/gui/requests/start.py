"""The requests behind the start page, and the search for an adapter's base."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tensorloupe.engine.job import Job
from tensorloupe.formats.discovery.places import LocalModel, in_hub_cache, local_models
from tensorloupe_app import demo
from tensorloupe_app.gui.requests.base import Request


@dataclass(frozen=True, eq=False)
class FindModels(Request):
    background = True

    def run(self, job: Job) -> Iterator[list[LocalModel]]:
        found = []
        for model in local_models():
            job.check()
            found.append(model)
        yield found


@dataclass(frozen=True, eq=False)
class TrainDemo(Request):
    """Answers with the run's folder, which lasts until `folders` closes."""

    activity = "training the demo"
    folders: ExitStack

    def run(self, job: Job) -> Iterator[Path]:
        yield self.folders.enter_context(demo.run_folder())


@dataclass(frozen=True, eq=False)
class FindBase(Request):
    """Answers with its source: on this machine if it is there, and otherwise on the Hub."""

    named: str

    def run(self, job: Job) -> Iterator[str]:
        owner, _, model = self.named.partition("/")
        if os.path.exists(self.named) or not (owner.strip(".~") and model) or "/" in model:  # noqa: PTH110
            yield os.path.abspath(self.named)  # noqa: PTH100 (a name from a file is never a URL)
        else:
            yield str(in_hub_cache(self.named) or f"hf://{self.named}")
