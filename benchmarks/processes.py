"""Running whole commands, and functions in a process of their own."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

PYTHON = (sys.executable,)
TENSORLOUPE = (*PYTHON, "-m", "tensorloupe_app")
BUILD = Path(__file__).parent.parent / "build"

# A child's peak starts from its parent's, so the parent must be a small process and not this one.
_METER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
seconds = time.perf_counter() - start
print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, done.stdout]))
sys.exit(done.returncode)
"""


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    """The most memory that was resident."""
    output: str


def run(*command: str | Path) -> str:
    """Its output. Status 1 is how `diff` reports a difference, unless it came with a complaint."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode and (done.returncode != 1 or done.stderr):
        raise SystemExit(f"A command ended with status {done.returncode}: {done.stderr}")
    return done.stdout


def cost_of(*command: str | Path) -> Cost:
    seconds, peak, output = json.loads(run(*PYTHON, "-c", _METER, *command))
    return Cost(seconds, peak / (2**20 if sys.platform == "darwin" else 1024), output)


def peak_mebibytes(*command: str | Path) -> float:
    return cost_of(*command).mebibytes


def apart(function: Callable[..., object], *paths: Path) -> Cost:
    """Call it with the paths as text, in a new process. The output is what it returned, as JSON."""
    name = function.__name__
    source = f"from {function.__module__} import {name}; print(json.dumps({name}(*sys.argv[1:])))"
    return cost_of(*PYTHON, "-c", f"import json, sys; {source}", *paths)
