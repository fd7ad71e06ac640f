"""Errors weighed by how large each column's inputs are. That is the error of a layer's output."""

import math
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np

from tensorloupe.anatomy.names.parts import part_of
from tensorloupe.anatomy.quantization.arrays import spread
from tensorloupe.anatomy.transforms import undo_all
from tensorloupe.comparison.pairs.pairing import Match, Pairing
from tensorloupe.engine.cache.origins import Origin, derived
from tensorloupe.engine.cache.recall import Kind, recalled
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.formats.importance import read_importance
from tensorloupe.measure.difference.distances import DistancesFold
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.snapshot import Entry

_SUMS = Kind[Array]("distances", lambda sums: sums.tolist(), np.array)


class Importance:
    def __init__(self, path: Path) -> None:
        self.path, self._columns = path, read_importance(path)
        self.digest = sha256(
            b"".join(n.encode() + v.tobytes() for n, v in self._columns.items())
        ).hexdigest()
        blank = Entry(InMemory(np.zeros((4, 4), np.float32)))
        parts = ((part_of(name, blank), name) for name in self._columns if "_exp" not in name)
        self._by_role: dict[object, str] = {
            (p.layer, p.role): name for p, name in parts if p.role and "shexp" not in name
        }

    def of(self, pairing: Pairing, match: Match) -> LazyArray | None:
        """In the layout of the match. None if the matrix has nothing of that weight's size."""
        sides = [("b", match.b, pairing.stock_b), ("a", match.a, pairing.stock_a)]
        for is_named in (True, False):
            for which, name, stock in sides:
                shape = stock.weights[name].array.shape
                key = name if is_named else self._by_place(name, stock.snapshot.entries[name])
                if (columns := self._columns.get(key)) is not None and _fits(columns, shape):
                    own = InMemory(columns.astype(np.float32).reshape(*shape[:-2], 1, -1))
                    steps = (s for s in match.transforms if s.side == which and not s.is_arithmetic)
                    laid = undo_all(steps, spread(own, shape))
                    return laid if laid.shape == match.left.shape else None
        return None

    def _by_place(self, name: str, entry: Entry) -> str:
        """For two models of which neither has GGUF's names."""
        part = part_of(name, entry)
        return "" if part.expert is not None else self._by_role.get((part.layer, part.role), "")

    def refusal(self) -> Error:
        return Error(f"{self.path} has none of these weights: it is of another model.")


def _fits(columns: Array, shape: Sequence[int]) -> bool:
    return len(shape) >= 2 and columns.size == math.prod(shape[:-2]) * shape[-1]


def distances(
    folds: Sequence[DistancesFold], origins: Sequence[Origin | None], job: Job
) -> Iterator[Array | Error]:
    job.total += sum(fold.arrays[0].size for fold in folds)
    return recalled(
        _SUMS,
        folds,
        origins,
        lambda wanted: run_folds(wanted, job),
        job,
        lambda f: f.arrays[0].size,
    )


def weighted_errors(
    pairing: Pairing, matches: Sequence[Match], importance: Importance, job: Job
) -> Mapping[Match, float]:
    """Of the matches that the matrix knows."""
    known = {m: weights for m in matches if (weights := importance.of(pairing, m)) is not None}
    if not known:
        raise importance.refusal()
    folds = [DistancesFold((match.left, match.right), weights) for match, weights in known.items()]
    origins = [derived(importance.digest, match.origin) for match in known]
    results = zip(known, distances(folds, origins, job), strict=True)
    usable = ((m, sums[1]) for m, sums in results if not isinstance(sums, Error) and sums[1, 3] > 0)
    return {m: math.sqrt(row[2] / row[3]) for m, row in usable if np.isfinite(row).all()}
