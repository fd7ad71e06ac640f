"""Answers from the far side, as data. That side is not trusted, so nothing in them is run.

An answer may hold plain values, arrays, errors, and records of the classes that hold figures.
"""

import dataclasses
import re
import sys
from enum import Enum
from math import prod
from typing import Any

import ml_dtypes  # noqa: F401  It gives numpy the names of its types.
import msgpack
import numpy as np

from tensorloupe.storage.remote.links import Missing
from tensorloupe.storage.ssh.frames import Garbled
from tensorloupe.system.errors import Error, SourceChanged, Unavailable

_ERRORS = (Missing, Unavailable, SourceChanged, Error)
_HOMES = ("tensorloupe.measure.", "tensorloupe.engine.parcels", "tensorloupe.storage.checked")
_SETS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_NUMBERS = re.compile(r"bool|(u?int|b?float|complex)[0-9]{1,3}(_e[0-9]m[0-9][a-z0-9]*)?")
_LONGEST_MESSAGE = 2000
_TEXT = "surrogateescape"
"""A file's name may be any bytes."""


def encoded(answer: object) -> bytes:
    data: bytes = msgpack.packb(answer, default=_tagged, strict_types=True, unicode_errors=_TEXT)
    return data


def _tagged(value: Any) -> dict[str, object]:
    """A map with one key, which begins with a null."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        # Bytes of one rank stand together, which compresses far better.
        planes = array.reshape(-1).copy().view(np.uint8).reshape(-1, array.itemsize).T.tobytes()
        return {"\0array": [array.dtype.name, list(array.shape), planes, value is not array]}
    if isinstance(value, Error):
        return {"\0error": [[isinstance(value, kind) for kind in _ERRORS].index(True), str(value)]}
    if type(value) in _SETS.values():
        return {f"\0{type(value).__name__}": list(value)}
    if isinstance(value, complex):
        return {"\0complex": [value.real, value.imag]}
    if isinstance(value, range):
        return {"\0range": [value.start, value.stop, value.step]}
    if type(value) is int:
        return {"\0int": [hex(value)]}
    if isinstance(value, Enum):
        fields = [value.name]
    elif dataclasses.is_dataclass(value):
        fields = [getattr(value, each.name) for each in dataclasses.fields(value)]
    else:
        fields = list(tuple.__iter__(value))
    return {"\0record": [type(value).__module__, type(value).__name__, *fields]}


def decoded(data: bytes) -> Any:
    """Raises `Garbled`."""
    try:
        return msgpack.unpackb(
            data, object_hook=_untagged, strict_map_key=False, unicode_errors=_TEXT
        )
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        raise Garbled from None


def _untagged(fields: dict[Any, Any]) -> object:
    tag = next(iter(fields), None)
    if not (isinstance(tag, str) and tag.startswith("\0")):
        return fields
    match tag[1:], fields[tag]:
        case "array", [str(name), list(shape), bytes(planes), is_lone] if _NUMBERS.fullmatch(name):
            dtype = np.dtype(name)
            if prod(shape) * dtype.itemsize != len(planes):
                raise ValueError
            values = np.frombuffer(planes, np.uint8).reshape(dtype.itemsize, -1).T.copy()
            array = values.view(dtype).reshape(shape)
            return array[()] if is_lone else array
        case "error", [int(kind), str(message)]:
            return _ERRORS[kind](message[:_LONGEST_MESSAGE])
        case "complex", [float(real), float(imaginary)]:
            return complex(real, imaginary)
        case "range", [int(start), int(stop), int(step)]:
            return range(start, stop, step)
        case "int", [str(digits)] if len(digits) < 80:
            return int(digits, 16)
        case "record", [str(module), str(name), *items] if module.startswith(_HOMES):
            return _record(vars(sys.modules[module])[name], module, items)
        case kind, list(items):
            return _SETS[kind](items)
    raise ValueError


def _record(kind: Any, module: str, items: list[Any]) -> object:
    """It is filled in, and none of its class's code runs."""
    if not isinstance(kind, type) or kind.__module__ != module:
        raise TypeError
    if issubclass(kind, Enum):
        return kind[items[0]]
    if issubclass(kind, tuple) and len(items) == len(kind._fields):  # type: ignore[attr-defined]
        return tuple.__new__(kind, items)
    if not dataclasses.is_dataclass(kind):
        raise TypeError
    record: object = object.__new__(kind)
    for field, item in zip(dataclasses.fields(kind), items, strict=True):
        object.__setattr__(record, field.name, item)
    return record
