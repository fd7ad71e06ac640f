"""A block's labels as users give and get them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorloupe.formats.metatensor.members import LABEL_TYPE
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.labels import AxisLabels, spelled

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True, eq=False)
class Labels:
    """What the positions along one axis of a `Block` stand for."""

    names: tuple[str, ...]
    values: Array
    """Read-only int32: a row for each position, and a column for each name."""

    def __len__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Labels):
            return NotImplemented
        return self.names == other.names and np.array_equal(self.values, other.values)


def labels_of(axis: AxisLabels) -> Labels:
    values = axis.values.values().view()
    values.flags.writeable = False
    return Labels(axis.names, values)


def checked_labels(given: Any, what: str) -> AxisLabels:
    """From a mapping of names to columns, or anything with `names` and `values`; a copy."""
    if isinstance(given, Mapping):
        names, columns = tuple(given), [as_array(column).values() for column in given.values()]
    elif hasattr(given, "names") and hasattr(given, "values"):
        names, columns = tuple(given.names), list(np.atleast_1d(as_array(given.values).values().T))
    else:
        raise Error(
            f"The {what} are a {type(given).__name__}, not labels such as {{'atom': [0, 1, 2]}}."
        )
    for name in names:
        if not (isinstance(name, str) and _NAME.fullmatch(name)) or names.count(name) > 1:
            raise Error(
                f"The {what} cannot be named {name!r}: names are distinct ASCII identifiers."
            )
    shapes = {column.shape for column in columns}
    if len(columns) != len(names) or len(shapes) != 1 or len(*shapes) != 1:
        raise Error(f"The {what} need one list of integers for each name, all of one length.")
    bounds = np.iinfo(LABEL_TYPE)
    for column in filter(np.size, columns):
        if column.dtype.kind not in "iu" or column.min() < bounds.min or column.max() > bounds.max:
            raise Error(f"The {what} must be integers that fit in 32 bits.")
    rows = np.stack([column.astype(LABEL_TYPE) for column in columns], axis=1)
    ordered = rows[np.lexsort(rows.T)]
    if (repeats := ordered[1:][(ordered[1:] == ordered[:-1]).all(axis=1)]).size:
        raise Error(f"The {what} have the label {spelled(names, repeats[0].tolist())} twice.")
    return AxisLabels(names, InMemory(rows))
