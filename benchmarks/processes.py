"""Running whole commands."""

import subprocess
import sys
from pathlib import Path

PYTHON = (sys.executable,)
TENSORLOUPE = (*PYTHON, "-m", "tensorloupe_app")

# A child's peak starts from its parent's, so the parent must be a small process and not this one.
_METER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def run(*command: str | Path) -> str:
    """Its output. Status 1 is how `diff` reports a difference, unless it came with a complaint."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode and (done.returncode != 1 or done.stderr):
        raise SystemExit(f"A command ended with status {done.returncode}: {done.stderr}")
    return done.stdout


def peak_mebibytes(*command: str | Path) -> float:
    """The most memory that the command had resident."""
    return int(run(*PYTHON, "-c", _METER, *command)) / (2**20 if sys.platform == "darwin" else 1024)
