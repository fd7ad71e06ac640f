"""Quantizes a tiny model with each library that is installed. Runs in the writers' environment.

python -m sweep.quantizers.build FOLDER [PATTERN]

Each case is a folder with `source`, `quantized` and `right.npz`, which has the weights as the
library itself decodes them. One that could not be built has `unbuilt.txt`.
"""

import re
import shutil
import subprocess
import sys
import traceback
from importlib import import_module
from pathlib import Path

import numpy as np

LIBRARIES = (
    *("compressed", "bitsandbytes", "torchao", "hqq", "quanto", "autoround", "autoawq"),
    *("modelopt", "mlx", "onnxruntime", "keras"),
)
"""The modules of `writers`. Each has `CASES`, from a name to a function that fills a folder and
gives the right weights."""


def build(library: str, folder: Path, pattern: str) -> None:
    try:
        cases = import_module(f"sweep.quantizers.writers.{library}").CASES
    except ImportError as error:
        _unbuilt(folder / library, error)
        return
    shutil.rmtree(folder / library, ignore_errors=True)
    for name, write in cases.items():
        if re.search(pattern, (home := folder / f"{library}-{name}").name):
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir(parents=True)
            try:
                np.savez_compressed(home / "right.npz", **write(home))
            except Exception as error:
                _unbuilt(home, error)


def _unbuilt(home: Path, error: Exception) -> None:
    home.mkdir(parents=True, exist_ok=True)
    told = f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"
    (home / "unbuilt.txt").write_text(told)


def main(folder: str, pattern: str = "", library: str = "") -> None:
    """A pattern begins with the names of libraries, as in `hqq|mlx-4`."""
    if library:
        build(library, Path(folder), pattern)
        return
    for each in LIBRARIES:
        if not pattern or each in pattern:  # The libraries patch one another, and transformers.
            print(each, flush=True)
            command = [sys.executable, "-m", "sweep.quantizers.build", folder, pattern, each]
            if status := subprocess.run(command, capture_output=True, check=False).returncode:
                _unbuilt(Path(folder, each), RuntimeError(f"It ended with status {status}."))


if __name__ == "__main__":
    main(*sys.argv[1:])
