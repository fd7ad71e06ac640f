"""Compiled kernels, kept in the user's cache folder. Importing this imports numba.

This stands in for numba's own cache, which imports the whole compiler before it loads anything,
raises if it has no folder to write to, and notices edits only to a kernel's own file.

One file holds one kernel for one signature and processor: a seal, then the code. Whatever is
missing, damaged or stale is compiled again, and what cannot be written is not kept. So
trouble with a folder, or a change to numba's private parts, only costs time.
"""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from platformdirs import user_cache_path

import tensorloupe
from tensorloupe.storage.output import written_whole
from tensorloupe.system.errors import Error
from tensorloupe.system.release import source_digest

_SEAL_BYTES = sha256().digest_size
_SOURCES = source_digest(Path(__file__).parents[1])  # Kernels are made only of what is in measure/.
_NO_PLACE = OSError, Error
"""The file cannot be read, or cannot be written."""
_OTHER_NUMBA = AttributeError, TypeError, ImportError, pickle.PickleError
"""A private part is gone, takes other arguments, or holds what cannot be pickled."""


class KeptCode(NullCache):  # type: ignore[misc]
    """The compiled forms of one function. numba calls this under its compiler's lock."""

    def __init__(self, function: Callable[..., object]) -> None:
        if function.__closure__:
            raise TypeError(f"{function.__name__} is a closure, so its name does not identify it.")
        self._name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, *arguments: Any, **named: Any) -> Any:
        with suppress(*_NO_PLACE, *_OTHER_NUMBA):
            return self._load(*arguments, **named)
        return None

    def save_overload(self, *arguments: Any, **named: Any) -> None:
        with suppress(*_NO_PLACE, *_OTHER_NUMBA):
            self._save(*arguments, **named)

    def _load(self, signature: Any, context: Any) -> Any:
        kept = self._path(signature, context).read_bytes()
        seal, code = kept[:_SEAL_BYTES], kept[_SEAL_BYTES:]
        if seal != _seal(code):
            return None
        if b"NRT_" in code:  # It calls numba's runtime: all that it can need of the compiler.
            rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(code))

    def _save(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        code = dumps(result._reduce())
        path = self._path(signature, result.target_context)
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as draft:
            draft.write_bytes(_seal(code) + code)

    def _path(self, signature: Any, context: Any) -> Path:
        versions = [module.__version__ for module in (tensorloupe, numba, llvmlite, np)]
        key = repr((signature, context.codegen().magic_tuple(), sys.version, versions))
        return _folder() / f"{self._name}-{sha256(key.encode()).hexdigest()[:32]}"


def _folder() -> Path:
    try:
        home = os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("tensorloupe", False)
    except RuntimeError as error:  # How a user without a home is reported.
        raise Error("There is no cache folder.") from error
    return Path(home, "kernels")


def _seal(code: bytes) -> bytes:
    return sha256(_SOURCES + code).digest()
