import json
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorloupe_app.cli.main import run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def document(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"bare {name}"))

    def row(self, name):
        """The words after `name` in the one line that begins with it."""
        (line,) = (line for line in self.out.splitlines() if line.startswith(f"{name}  "))
        return line.removeprefix(name).split()


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def spawn():
    """Starts the command as a process of its own."""
    started = []

    def start(*arguments, python=(), env=None, **streams):
        command = [sys.executable, *python, "-m", "tensorloupe_app", *map(str, arguments)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        started.append(subprocess.Popen(command, env={**os.environ, **(env or {})}, **streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def terminal(capsys, monkeypatch):
    """Makes standard output a terminal of so many columns."""

    def become(columns, colour=False):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("WT_SESSION", "1")
        monkeypatch.setenv("NO_COLOR", "" if colour else "1")

    return become


@pytest.fixture
def save(tmp_path):
    def write(tensors, name="model"):
        path = tmp_path / f"{name}.safetensors"
        save_file(tensors, path)
        return path

    return write


@pytest.fixture
def weights():
    random = np.random.default_rng(0)
    shapes = {
        "embed": (50, 8),
        "layers.10.weight": (8, 8),
        "layers.2.bias": (8,),
        "layers.2.weight": (8, 8),
    }
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


@pytest.fixture
def model(save, weights):
    return save(weights)
