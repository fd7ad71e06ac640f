"""The public `trace`. It never imports torch."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral
from pathlib import Path
from types import TracebackType
from typing import Self

from tensorloupe.system.errors import Error
from tensorloupe.tracing.recorder import BUDGET, Recorder


class Tracer:
    """Records within a `with` block, and writes the trace as the block ends, however it ends."""

    def __init__(self, path: Path, begin: Callable[[], Recorder]) -> None:
        self._path, self._begin = path, begin
        self._recorder: Recorder | None = None

    def __enter__(self) -> Self:
        if self._recorder is not None:
            raise Error(f"{self._path} is being recorded already.")
        self._recorder = self._begin()
        return self

    def __exit__(
        self, kind: object, raised: BaseException | None, traceback: TracebackType | None
    ) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is None:
            return
        if raised is not None:
            try:
                recorder.finish(raised)
            except Error as error:  # The run's own exception matters more.
                raised.add_note(str(error))
            return
        written = recorder.finish()
        if written.cut_short:
            told = f"{self._path} holds only a part of the run, since {written.cut_short}."
            warnings.warn(told, stacklevel=2)
        elif not written.passes:
            told = f"{self._path} is empty: no module of the model was called, and nothing added."
            warnings.warn(told, stacklevel=2)

    def add(self, name: str, array: object) -> None:
        """Keeps a copy of any library's array, as the next value of the run."""
        if self._recorder is None:
            raise Error("A trace takes values only within its `with` block.")
        if not isinstance(name, str) or not name:
            raise Error(f"A value needs a name, and {name!r} is none.")
        self._recorder.add(name, array)


def trace(
    model: object,
    path: str | os.PathLike[str],
    *,
    only: str | Iterable[str] = (),
    budget: int | None = BUDGET,
    tokenizer: object = None,
) -> Tracer:
    """Records a torch module's calls, or with None just what `add` is given, for `diff`.

    `only` has shell globs of modules' names. `budget` is how many bytes of values are kept at most.
    """
    torch = sys.modules.get("torch")
    if model is not None and (torch is None or not isinstance(model, torch.nn.Module)):
        raise Error(
            f"trace takes a torch module, not a {type(model).__name__}. For another framework, "
            "pass None and call `add` with each value."
        )
    patterns = [only] if isinstance(only, str) else list(only)
    if not all(isinstance(pattern, str) for pattern in patterns) or (patterns and model is None):
        raise Error("only takes patterns of the names of a torch model's modules.")
    if budget is not None and not (isinstance(budget, Integral | float) and budget >= 1):
        raise Error(f"budget is {budget!r}, but must be a number of bytes, or None.")
    # The block may change the working directory.
    file = Path(path).expanduser().absolute()
    return Tracer(file, partial(Recorder, model, file, patterns, budget, tokenizer))
