"""Pickling the library's nested functions by where they stand in its source.

Both sides have the same release, so no bytecode travels, and their Pythons may differ.
"""

from collections import defaultdict
from functools import cache
from importlib import import_module
from types import CellType, CodeType, FunctionType
from typing import Any


def is_nested(function: FunctionType) -> bool:
    return "<" in function.__code__.co_qualname and function.__module__.startswith("tensorloupe.")


def reduced(function: FunctionType) -> tuple[Any, ...]:
    code, module = function.__code__, function.__globals__["__name__"]
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    state = (
        {n: cell.cell_contents for n, cell in cells},
        function.__defaults__,
        function.__kwdefaults__,
    )
    place = code.co_name, code.co_firstlineno
    alike = _codes(module)[place]
    # What it closes over may lead back to it, and so is filled in afterwards.
    return (
        _rebuilt,
        (module, place, alike.index(code) if alike[1:] else 0),
        state,
        None,
        None,
        _fill,
    )


@cache
def _codes(module: str) -> dict[tuple[str, int], list[CodeType]]:
    """By name and line."""
    found = defaultdict(list)
    waiting = [import_module(module).__spec__.loader.get_code(module)]  # type: ignore[union-attr]
    for code in waiting:
        found[code.co_name, code.co_firstlineno].append(code)
        waiting += (each for each in code.co_consts if isinstance(each, CodeType))
    return found


def _rebuilt(module: str, place: tuple[str, int], number: int) -> FunctionType:
    code = _codes(module)[place][number]
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, vars(import_module(module)), closure=cells)


def _fill(function: FunctionType, state: tuple[Any, Any, Any]) -> None:
    values, function.__defaults__, function.__kwdefaults__ = state
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        cell.cell_contents = values[name]
