"""The decorator that makes kernels. Importing this imports numba.

A kernel is compiled for a type when it first meets it, and kept for later runs.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import event

from tensorloupe.measure.kernels.first_run import compiling

_F = TypeVar("_F", bound=Callable[..., object])


def kernel(function: _F) -> _F:
    """Every operation rounds as written, as it would in numpy."""
    dispatcher = njit(nogil=True, error_model="numpy")(function)
    # Both savings rest on numba's private parts, and a kernel works without them.
    with suppress(ImportError, AttributeError):
        from tensorloupe.measure.kernels.machine_code import KeptCode

        dispatcher._cache = KeptCode(function)
        if hasattr(dispatcher.targetdescr.options, "no_cfunc_wrapper"):
            dispatcher.targetoptions["no_cfunc_wrapper"] = True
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
