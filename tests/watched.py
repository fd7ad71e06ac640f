"""Programs to attach to, in this process or in one of their own."""

import os
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np

from tensorloupe import Inspector
from tensorloupe.live.process.exhibit import Exhibit, Item
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.snapshot import Entry

_OBEY = """
import sys
for line in sys.stdin:
    exec(eval(line))
    print("done", flush=True)
"""


class Program:
    """A Python process that runs the code it is given, and ends normally when its input does."""

    def __init__(self, **env):
        self.process = subprocess.Popen(
            [sys.executable, "-c", _OBEY],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            encoding="utf-8",
            cwd=Path(__file__).parents[1],
            env={**os.environ, "PYTHONIOENCODING": "utf-8", **env},
        )

    def send(self, code):
        print(ascii(textwrap.dedent(code)), file=self.process.stdin, flush=True)

    def printed(self):
        lines = []
        while (line := self.process.stdout.readline()) != "done\n":
            assert line, self.process.stderr.read()
            lines.append(line.rstrip("\n"))
        return lines

    def run(self, code):
        self.send(code)
        return self.printed()

    def finish(self):
        """Its exit status and standard error."""
        _, err = self.process.communicate(timeout=30)
        return self.process.returncode, err

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        with self.process:
            self.kill()


class Trainer(Exhibit):
    """After step n every value is n, so a read from inside a step shows."""

    def __init__(self, name="run", size=50_000, **more):
        self.arrays = {key: np.zeros(size, np.float32) for key in ("a", "b", "c")} | more
        self.inspector = Inspector()
        self.gate = self.inspector._gate
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._train, daemon=True)
        self.inspector._attach(self, self._stop.set)
        self.inspector.start(name=name)

    def items(self, part):
        arrays = {} if part else self.arrays
        return {name: Item(Entry(InMemory(values))) for name, values in arrays.items()}

    def step(self):
        self.gate.begin("weights")
        for key in "abc":
            for half in np.array_split(self.arrays[key], 2):
                half += 1
                time.sleep(0)
        self.gate.end_step(self.gate.step + 1)

    def train(self):
        self._thread.start()
        return self

    def _train(self):
        while not self._stop.is_set():
            self.step()

    def close(self):
        self.inspector.close()
        if self._thread.is_alive():
            self._thread.join()


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never came true."
        time.sleep(0.005)
    return result
