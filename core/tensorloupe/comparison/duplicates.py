"""Unpaired tensors that only repeat a paired one, such as a tied output head."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import nsmallest

import numpy as np

from tensorloupe.comparison.fingerprints import probe
from tensorloupe.comparison.pairing import Pairing
from tensorloupe.comparison.pairs import Pair
from tensorloupe.comparison.weights import Weight
from tensorloupe.engine.cache.origins import derived
from tensorloupe.engine.cache.recalling import Kind, recalled_one
from tensorloupe.engine.folds import run_folds
from tensorloupe.engine.job import Job
from tensorloupe.measure.differencing import DifferenceFold
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.errors import Error, SourceChanged
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.lazy import LazyArray
from tensorloupe.tensor.views import transpose

_MOST_TRIES = 4
_MOST_SUSPECTS = 500
_FAR = 0.01
_EQUALITY = Kind[bool | None]("equality", lambda is_equal: is_equal, bool)


def tied_duplicates(pairing: Pairing, side: int, job: Job) -> Iterator[tuple[str, str]]:
    """Each such name, with the paired tensor of its own side that it equals in every value."""
    stock, other = (pairing.stock_a, pairing.stock_b)[side], (pairing.b, pairing.a)[side]
    free = {name: stock.weights[name].array for name in pairing.unexcused(side)}
    sizes = {array.size for array in free.values()}
    by_start: dict[bytes | None, list[str]] = defaultdict(list)
    for name in (
        dict.fromkeys((match.a, match.b)[side] for match in pairing.matches) if free else ()
    ):
        if (array := stock.weights[name].array).size in sizes:
            by_start[_start(array)].append(name)
    # ONNX stores equal constants once. Anywhere else, a missing all-ones norm is just missing.
    constants_count = other.format.startswith("ONNX")
    for name, array in free.items():
        start = _start(array)
        originals = by_start.get(start, [])[:_MOST_TRIES] if start else []
        if originals and (constants_count or np.ptp(probe(array))):
            for original in originals:
                if _are_equal(stock.weights[original], stock.weights[name], job):
                    yield name, original
                    break


def _start(array: LazyArray) -> bytes | None:
    """Its size and its first value, which no order of axes changes."""
    try:
        return (
            f"{array.size}".encode() + array.run(0, 1).tobytes()
            if array.size and is_numeric(array.dtype)
            else None
        )
    except SourceChanged:
        raise
    except Error:
        return None


def _are_equal(a: Weight, b: Weight, job: Job) -> bool:
    origin = derived("tied", a.origin, b.origin)
    return bool(recalled_one(_EQUALITY, origin, lambda: _equal(a.array, b.array, job), job, 0))


def _equal(a: LazyArray, b: LazyArray, job: Job) -> bool | None:
    """None if they cannot be read."""
    for laid_out in (b, transpose(b, range(len(b.shape))[::-1])):
        if laid_out.shape == a.shape and np.array_equal(probe(a), probe(laid_out)):
            job.total += a.size
            (result,) = run_folds([DifferenceFold(a, laid_out)], job)
            if isinstance(result, Error):
                return None
            if not result.changed.total:
                return True
    return False


def copied_over(pairs: Sequence[Pair]) -> Iterator[Finding]:
    """A tensor of B that holds, a second time, the values of another of A's tensors."""
    measured = [
        (pair, pair.difference) for pair in pairs if pair.difference and pair.difference.norm_a
    ]
    lost = [
        (p.match, d)
        for p, d in measured
        if p.status == "changed" and (d.rel_l2 or 0) > _FAR and d.norm_b
    ]
    if not lost or 2 * len(lost) > len(pairs):
        return
    intact = defaultdict(list)
    for pair, d in measured:
        if pair.status in ("identical", "rounding"):
            intact[pair.match.left.shape].append((d.norm_b, pair.match))
    for match, d in lost[:_MOST_SUSPECTS]:
        near = nsmallest(
            _MOST_TRIES, intact[match.left.shape], key=lambda each: abs(each[0] - d.norm_b)
        )
        own = probe(match.right)
        for _, other in near if np.ptp(own) else ():
            if np.array_equal(own, probe(other.right)):
                message = (
                    f"{match.a} was overwritten: {match.b} holds the values of {other.a} again."
                )
                yield Finding("swapped", "critical", (match.a,), message)
                break
