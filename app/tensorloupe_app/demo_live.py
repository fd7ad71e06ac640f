"""The demo's network, trained in a process of its own that shows itself through an `Inspector`."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from tensorloupe import Error, Inspector
from tensorloupe_app.demo import FOLDER_PREFIX, LAST_STEP, Step, training

_PAUSE = 0.06
_ENDING_SECONDS = 5


class Trainer(NamedTuple):
    source: str
    recording: Path
    dismiss: Callable[[], object]
    """Lets it end after its last step. Otherwise it stays, to be looked at."""


@contextmanager
def trainer() -> Iterator[Trainer]:
    """It ends when its standard input closes, and so also if this process is killed."""
    with TemporaryDirectory(prefix=FOLDER_PREFIX) as temporary:
        recording = Path(temporary, "demo.loupe")
        command = [sys.executable, "-P", "-m", __name__, str(recording)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        ) as process:
            assert process.stdin and process.stdout
            try:
                if not (name := process.stdout.readline().decode().strip()):
                    raise Error("The demo's training could not be started.")
                yield Trainer(
                    f"live:{name}", recording, partial(os.write, process.stdin.fileno(), b".")
                )
            finally:
                process.stdin.close()
                try:
                    process.wait(_ENDING_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()


def show(inspector: Inspector, step: Step) -> None:
    """In the order in which the values came about, so that the first alert is the first fault."""
    outputs = {
        layer: inspector.inspect_tensor(values, f"activations/{layer}", layer, "forward")
        for layer, values in step.outputs.items()
    }
    for before, after in pairwise(outputs.values()):
        inspector.track_dependency(before, after, "input")
    inspector.inspect_tensor(np.float32(step.loss), "loss")
    for name, values in step.weights.items():
        layer = next(layer for layer in outputs if name.startswith(f"{layer}."))
        weight = inspector.inspect_tensor(values, name, layer, "update")
        inspector.inspect_gradients(weight, step.gradients[name])
        inspector.track_dependency(weight, outputs[layer], name.rpartition(".")[2])


def main(recording: str) -> None:
    dismissed, over = threading.Event(), threading.Event()

    def wait_for_the_window() -> None:
        while os.read(sys.stdin.fileno(), 1):
            dismissed.set()
        over.set()
        dismissed.set()

    threading.Thread(target=wait_for_the_window, daemon=True).start()
    with Inspector().start(name="demo", record=recording) as inspector, np.errstate(all="ignore"):
        for number, step in enumerate(islice(training(), LAST_STEP)):
            show(inspector, step)
            if not number:
                print(inspector.name, flush=True)
            # It stops at the first fault, so that the alert's values are still there to look at.
            is_broken = not all(np.isfinite(values).all() for values in step.weights.values())
            if is_broken or over.wait(_PAUSE):
                break
        dismissed.wait()


if __name__ == "__main__":
    main(sys.argv[1])
