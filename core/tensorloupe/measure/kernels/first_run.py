"""Whether work is waiting for the compiler. Importing this does not import numba."""

from threading import Event

COMPILING = "compiling kernels for this processor"

compiling = Event()
"""Set while a kernel is compiled, which takes seconds. Loading a kept one does not set it."""
