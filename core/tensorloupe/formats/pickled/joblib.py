"""joblib's uncompressed dumps: pickles in which an array's bytes follow its description."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.pickled.meanings import PYTHON, Resolver
from tensorloupe.formats.pickled.numpy_values import NUMPY
from tensorloupe.formats.pickled.records import Record

WRAPPERS = {
    f"{package}joblib.numpy_pickle.NumpyArrayWrapper" for package in ("", "sklearn.externals.")
}


def array(
    source: str, description: Record, take: Callable[[int], Any], unpickle: Callable[[], object]
) -> object:
    """Consume the array that comes next, and give it as numpy itself would have pickled it."""
    fields = description.named()
    dtype = Resolver(source, {**PYTHON, **NUMPY})(fields["dtype"])
    if not isinstance(dtype, np.dtype):
        raise TypeError
    if dtype.hasobject:
        return unpickle()
    shape = limits.checked_shape(source, "array", fields["shape"])
    if fields.get("numpy_array_alignment_bytes") is not None:
        take(take(1)[0])
    state = (1, shape, dtype, fields["order"] == "F", take(prod(shape) * dtype.itemsize))
    return Record("numpy._core.multiarray._reconstruct", state=state)
