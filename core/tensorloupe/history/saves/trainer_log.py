"""The log that Hugging Face's Trainer keeps in each checkpoint. It has many more steps."""

import math
from contextlib import closing
from itertools import takewhile
from typing import NamedTuple

from tensorloupe.formats.common.documents import read_json
from tensorloupe.system.errors import Disconnected, Error
from tensorloupe.tensor.snapshot import Snapshot

STATE_FILE = "trainer_state.json"


class LoggedFault(NamedTuple):
    step: int
    figure: str


def logged_fault(snapshot: Snapshot) -> LoggedFault | None:
    """From where a figure stays non-finite. One that recovers was a step that a scaler skipped."""
    log = None
    try:
        if file := snapshot.beside and snapshot.beside(STATE_FILE):
            with closing(file):
                log = read_json(file).get("log_history")
    except Disconnected:
        raise
    except Error:
        pass
    entries = [e for e in log if isinstance(e, dict)] if isinstance(log, list) else []
    faults = []
    for figure in ("loss", "grad_norm"):
        points = (
            (entry["step"], entry[figure])
            for entry in reversed(entries)
            if type(entry.get("step")) is int and isinstance(entry.get(figure), float)
        )
        lasting = takewhile(lambda point: not math.isfinite(point[1]), points)
        faults += [LoggedFault(step, figure) for step, _ in lasting]
    return min(faults, default=None)
