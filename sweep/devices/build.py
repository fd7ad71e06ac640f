"""Writes the cases that match a pattern: python -m sweep.devices.build FOLDER [PATTERN]."""

import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

FORMS = {
    "tensorflow": ("checkpoint", "saved"),
    "tflite": ("float32", "float16", "int8", "static"),
    "openvino": ("float32", "float16", "int8", "int4", "nf4", "mxfp4", "fp8", "codebook", "static"),
    "coreml": (
        "float32",
        "float16",
        "int8",
        "int4",
        "palette",
        "groups",
        "pruned",
        "joint",
        "network",
        "network8",
    ),
    "executorch": (
        "float32",
        "float16",
        "apart",
        "xnnpack",
        "xnnpack16",
        "int8",
        "int4",
        "portable8",
    ),
}
MODELS = ("mobile", "attention")
# These quantize only linear layers, of which the first model has one.
SKIPPED = r"(openvino-(int4|nf4|mxfp4|fp8|codebook)|executorch-int4)-mobile"


def main(out: str, pattern: str = "", writer: str = "") -> None:
    if not writer:  # Their native libraries do not all get along in one process.
        for each in FORMS:
            subprocess.run([sys.executable, "-m", __spec__.name, out, pattern, each], check=True)
        return
    for form in FORMS[writer]:
        for model in MODELS:
            name = f"{writer}-{form}-{model}"
            if re.search(pattern, name) and not re.fullmatch(SKIPPED, name):
                shutil.rmtree(folder := Path(out, name), ignore_errors=True)
                folder.mkdir(parents=True)
                module = import_module(f"sweep.devices.writers.{writer}")
                np.savez(folder / "loaded.npz", *module.write(folder, model, form))


if __name__ == "__main__":
    main(*sys.argv[1:])
