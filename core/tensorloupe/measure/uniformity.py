"""Whether all of a tensor's values are the same."""

from tensorloupe.engine.chunks import flattened
from tensorloupe.measure.difference.subtraction import subtract
from tensorloupe.measure.plain import chunks_of
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import is_numeric, to_python


def is_uniform(array: LazyArray) -> bool:
    """NaN equals NaN. Not a fold, because the first chunk nearly always settles it."""
    (flat,) = flattened(array)
    first = flat.run(0, min(flat.size, 1))
    for _, (values,) in chunks_of(flat):
        if is_numeric(flat.dtype):
            if subtract(first, values.reshape(-1)).any():
                return False
        elif set(to_python(values)) != set(to_python(first)):
            return False
    return True
