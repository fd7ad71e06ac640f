"""One recording, from the first hook to the finished file."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from tensorloupe.formats.trace.writer import TraceWriter
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.foreign import as_array
from tensorloupe.tensor.calls import Port, Trace
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tracing.ledger import Full, Ledger
from tensorloupe.tracing.pytorch.forward import Follower
from tensorloupe.tracing.vocabulary import Vocabulary

BUDGET = 8 * 2**30


class Recorder:
    """Records from its making until `finish` or `abandon`. Any thread may run the model."""

    def __init__(
        self,
        model: Any,
        path: Path,
        only: Sequence[str] = (),
        budget: int | None = BUDGET,
        tokenizer: Any = None,
    ) -> None:
        self.source = str(getattr(model, "name_or_path", ""))
        """What the trace gives as its model."""
        self._path = path
        self._vocabulary = Vocabulary(tokenizer)
        self._lock = threading.RLock()
        self._stopped: Exception | None = None
        self._follower: Follower | None = None
        with ExitStack() as stack:
            self._ledger = Ledger(stack.enter_context(TraceWriter(path)), budget)
            if model is not None:
                parts = self._ledger, self._vocabulary, self._lock, self._stop
                self._follower = Follower(model, only, *parts)
                stack.callback(self._follower.detach)
                self._follower.attach()
            self._held = stack.pop_all()

    def add(self, name: str, value: object) -> None:
        array = as_array(value)
        if not is_numeric(array.dtype):
            raise Error(f"{name!r} does not hold numbers, so a trace cannot keep it.")
        with self._lock:
            if self._stopped or (self._follower and self._follower.is_repeating()):
                return
            within = self._follower.running() if self._follower else None
            stage = within.stage if within else self._ledger.forward
            if stage is None or (self._follower is None and stage.counts[name]):
                stage = self._ledger.new_pass()
            draft = stage.begin(name, "", within)
            try:
                draft.outputs.append(Port("0", self._ledger.keep(draft.place, array)))
                draft.ended = True
                self._ledger.count(draft)
            except (Full, Error) as error:
                if not draft.ended:
                    stage.drafts.pop()
                self._stop(error)
                return
            if within is None:
                self._vocabulary.note_ids(array)
                self._vocabulary.note_logits(array)

    def _stop(self, error: Exception) -> None:
        """The model runs on, whatever becomes of its trace."""
        self._stopped = self._stopped or error
        if self._follower:
            self._follower.shield.is_on = False

    def abandon(self) -> None:
        self._held.close()

    def finish(self, raised: BaseException | None = None) -> Trace:
        """Writes what there is. `raised` is what ended the run, if it did not end by itself."""
        with self._lock, self._held:
            if follower := self._follower:
                follower.settle()
            trace = Trace(
                self._ledger.passes(),
                follower.weights.by_module() if follower else {},
                self._vocabulary.texts(),
                self.source,
                follower.runtime if follower else f"numpy {np.__version__}",
                self._why_short(raised),
            )
            self._ledger.writer.finish(trace)
        if self._stopped and not isinstance(self._stopped, Full) and raised is None:
            told = f"{self._path} holds only a part of the run, since {trace.cut_short}."
            raise Error(told) from self._stopped
        return trace

    def _why_short(self, raised: BaseException | None) -> str:
        if isinstance(self._stopped, Full):
            return str(self._stopped)
        if self._stopped:
            return f"recording failed ({_in_short(self._stopped)})"
        return f"the run raised {_in_short(raised)}" if raised else ""


def _in_short(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0][:200].rstrip(".")
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
