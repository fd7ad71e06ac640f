"""Whether work is waiting for the compiler. Importing this does not import numba."""

from threading import Event

COMPILING = "Compiling kernels for this processor"

compiling = Event()
"""Set while a kernel is compiled, which takes seconds where loading a kept one takes none."""
