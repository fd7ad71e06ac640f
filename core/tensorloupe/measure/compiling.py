"""The decorator that makes kernels. Importing this imports numba.

A kernel is compiled for a type when it first meets it, and kept for later runs.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import event

from tensorloupe.measure.first_run import compiling
from tensorloupe.measure.machine_code import KeptCode

_F = TypeVar("_F", bound=Callable[..., object])


def kernel(function: _F) -> _F:
    """Every operation rounds as written, as it would in numpy."""
    dispatcher = njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")(function)
    dispatcher._cache = KeptCode(function)
    return cast(_F, dispatcher)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Compilations nest, and numba runs them under one lock."""

    _depth = 0

    def on_start(self, _: Any) -> None:
        self._depth += 1
        compiling.set()

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if not self._depth:
            compiling.clear()


event.register("numba:compile", _Announcer())
