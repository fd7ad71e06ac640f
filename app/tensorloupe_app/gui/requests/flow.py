"""The request behind the gradient flow: one figure for each layer, from the first to the last."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.regimes import GRADIENTS
from tensorloupe.engine.job import Job
from tensorloupe.history.figures import History
from tensorloupe.tensor.dtypes import Array
from tensorloupe_app.gui.requests.base import Request

FIGURES = ("gradient's L2 norm", "gradient's RMS", "gradient ÷ weight")

_BLOCK = re.compile(r"(?:.*?[./_])??\d+(?=[./]|$)")
_MODULE = re.compile(r".*(?=[./])")
_EARLIER = 5


class Flow(NamedTuple):
    layers: list[str]
    numbers: list[int]
    """Of some earlier steps, and last of the one that was asked for."""
    values: Array
    """As layers by steps."""
    bad: Array
    """The layers whose gradients are not finite at the last."""
    estimated: Array


def layer_of(name: str) -> str:
    """Up to the first number, as in `h.3`, or else the module."""
    found = _BLOCK.match(name) or _MODULE.match(name)
    return found[0] if found else name


@dataclass(frozen=True, eq=False)
class TraceFlow(Request):
    """Answers with the `Flow` at the latest step up to `column` that has gradients, or None."""

    history: History
    column: int
    figure: str

    def run(self, job: Job) -> Iterator[Flow | None]:
        history = self.history
        place = {name: at for at, name in enumerate(history.names)}
        names = [name.removeprefix(GRADIENTS) for name in place if name.startswith(GRADIENTS)]
        rows = np.array([place[GRADIENTS + name] for name in names], int)
        counts = history.figures["count"][rows, : self.column + 1] if names else np.empty((0, 0))
        if not (measured := np.flatnonzero((counts > 0).any(axis=0))).size:
            yield None
            return
        columns = measured[np.unique(np.linspace(0, measured.size - 1, _EARLIER + 1).astype(int))]
        # In the order of the weights, since gradients may have arrived backwards.
        ordered = sorted(names, key=lambda name: place.get(name, place[GRADIENTS + name]))
        layers = {layer: at for at, layer in enumerate(dict.fromkeys(map(layer_of, ordered)))}
        owners = np.array([layers[layer_of(name)] for name in names])

        def by_layer(figure: str, rows: Array, add: np.ufunc = np.add) -> Array:
            values = np.where(
                rows[:, None] < 0, np.nan, history.figures[figure][rows[:, None], columns]
            )
            totals, known = np.zeros((2, len(layers), columns.size))
            add.at(totals, owners, np.nan_to_num(values, posinf=np.inf))
            np.add.at(known, owners, ~np.isnan(values))
            return np.where(known > 0, totals, np.nan)

        with np.errstate(all="ignore"):
            values = by_layer("l2_norm", rows, np.hypot)
            if self.figure == FIGURES[1]:
                values /= np.sqrt(by_layer("count", rows))
            elif self.figure == FIGURES[2]:
                values /= by_layer("l2_norm", np.array([place.get(n, -1) for n in names]), np.hypot)
        bad = by_layer("nan_count", rows) + by_layer("inf_count", rows) > 0
        estimated = np.zeros(len(layers), bool)
        if history.estimated:
            np.logical_or.at(estimated, owners, np.array(history.estimated)[rows])
        numbers = [history.steps[column].number for column in columns]
        yield Flow(list(layers), numbers, np.where(bad, np.nan, values), bad[:, -1], estimated)
