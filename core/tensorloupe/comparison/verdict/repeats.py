"""Unpaired tensors that only repeat a paired one, such as a tied output head."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tensorloupe.anatomy.names.patterns import layer_of
from tensorloupe.anatomy.weight import Weight
from tensorloupe.comparison.faults.moved_layers import extra_layers
from tensorloupe.comparison.pairs.fingerprints import probe
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.engine.cache.origins import derived
from tensorloupe.engine.cache.recall import Kind, recalled_one
from tensorloupe.engine.job import Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.measure.difference.fold import DifferenceFold
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import transpose
from tensorloupe.tensor.dtypes import is_numeric

_MOST_TRIES = 4
_EQUALITY = Kind[bool | None]("equality", lambda is_equal: is_equal, bool)


def tied_duplicates(pairing: Pairing, side: int, job: Job) -> Iterator[tuple[str, str]]:
    """Each such name, with the paired tensor of its own side that it equals in every value."""
    stock, other = pairing.stocks[side], pairing.models[1 - side]
    extra = extra_layers(pairing, side) if pairing.unexcused(side) else ()
    free = {n: stock.weights[n].array for n in pairing.unexcused(side) if layer_of(n) not in extra}
    sizes = {array.size for array in free.values()}
    by_start: dict[bytes | None, list[str]] = defaultdict(list)
    for name in (
        dict.fromkeys((match.a, match.b)[side] for match in pairing.matches) if free else ()
    ):
        if (array := stock.weights[name].array).size in sizes:
            by_start[_start(array)].append(name)
    # ONNX stores equal constants once. Anywhere else, a missing all-ones norm is just missing.
    constants_count = other.is_graph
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
