"""The bundle's one program. It stands in for both scripts of an install, and for `python -P -m`."""

import os
import runpy
import sys
from pathlib import Path


def restore_environment() -> None:
    """So that the system's programs, when started from here, load the system's libraries."""
    os.environ.pop("LD_LIBRARY_PATH", None)
    if original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None):
        os.environ["LD_LIBRARY_PATH"] = original
    os.environ["PYINSTALLER_RESET_ENVIRONMENT"] = "1"  # A copy of this one then sets up its own.


restore_environment()
match sys.argv[1:]:
    case ["-P", "-m", module, *arguments] if module.startswith(
        ("tensorloupe.", "tensorloupe_app.")
    ):
        sys.argv[1:] = arguments
    case _ if Path(sys.argv[0]).name == "tensorloupe-gui":
        module = "tensorloupe_app.cli.windowed"
    case _:
        module = "tensorloupe_app.__main__"
runpy.run_module(module, run_name="__main__")
