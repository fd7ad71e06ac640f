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
    """Every operation rounds as written, as it would in numpy. It makes and returns no array.

    So it does without numba's runtime, whose start costs 30 ms and 20 MiB.
    """
    return _compiled(function, no_cfunc_wrapper=True, _nrt=False)


def kernel_with_arrays(function: _F) -> _F:
    """One that may make or return an array."""
    return _compiled(function, no_cfunc_wrapper=True)


def _compiled(function: _F, **savings: bool) -> _F:
    dispatcher = njit(nogil=True, error_model="numpy")(function)
    # The savings rest on numba's private parts, and a kernel works without them.
    with suppress(ImportError, AttributeError):
        from tensorloupe.measure.kernels.machine_code import KeptCode

        dispatcher._cache = KeptCode(function)
        known = dispatcher.targetdescr.options
        dispatcher.targetoptions |= {key: on for key, on in savings.items() if hasattr(known, key)}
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
