"""Requests about traces."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tensorloupe.engine.job import Job
from tensorloupe.measure.difference.predictions import Prediction, predictions_of
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tracing.runtimes.launch import run_model
from tensorloupe.tracing.runtimes.order import Order, runtime_for
from tensorloupe_app.gui.requests.base import Request, Stage
from tensorloupe_app.gui.requests.kept_steps import Shelf

_LONGEST_TITLE = 60


@dataclass(frozen=True, eq=False)
class Predict(Request):
    """Answers with a `Prediction` for each row of two sides' logits."""

    activity = "measuring"
    a: LazyArray
    b: LazyArray

    def run(self, job: Job) -> Iterator[list[Prediction]]:
        yield predictions_of(self.a, self.b, job)


class Ran(NamedTuple):
    traces: tuple[Path, Path]
    notes: tuple[str, ...]
    """A sentence for each thing that a trace lacks."""


@dataclass(frozen=True, eq=False)
class RunBoth(Request):
    """Runs two models one after the other, each in a child process, and answers with `Ran`."""

    activity = "running the models"
    background = True
    models: tuple[Path, Path]
    titles: tuple[str, str]
    prompt: str
    shares_tokens: bool
    """Whether B is given what A's tokenizer made."""
    shelf: Shelf

    def run(self, job: Job) -> Iterator[Ran | Stage]:
        for model in self.models:  # B is not to be refused after A has taken its time.
            runtime_for(model)
        folder = self.shelf.new_place()
        names = [re.sub(r"[^\w.-]+", "-", title)[-_LONGEST_TITLE:] for title in self.titles]
        a, b = (folder / f"{name}.trace" for name in (names if len(set(names)) == 2 else "AB"))
        prompt, like = (None, str(a)) if self.shares_tokens else (self.prompt, None)
        orders = (
            Order(str(self.models[0]), str(a), self.prompt),
            Order(str(self.models[1]), str(b), prompt, like),
        )
        notes: list[str] = []
        try:
            for side, order in zip("AB", orders, strict=True):
                yield Stage(f"running {side}")
                notes += run_model(order, job)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        yield Ran((a, b), tuple(dict.fromkeys(notes)))
