"""Holds tensorloupe against what `build.py` has made: each quantized model, and a fault in each.

python -m sweep.quantizers.judge FOLDER [PATTERN]
"""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np

import tensorloupe

# The libraries compute in 16 bits. That is a few such roundings, as a share of the norm.
_ARITHMETIC = 2.0**-6
_SCALES = re.compile(r"(?:scales?|absmax|SCB)$")
_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}
_TYPES |= dict.fromkeys(("U8", "F8_E4M3", "F8_E8M0"), "u1")


def sides_of(home: Path) -> tuple[Path, Path]:
    return next(home.glob("source*")), next(home.glob("quantized*"))


def misread(home: Path) -> Iterator[str]:
    """The weights that are not decoded as their library decodes them."""
    quantized = sides_of(home)[1]
    with np.load(home / "right.npz") as right, tensorloupe.open(quantized, decoded=True) as ours:
        for name, values in right.items():
            if name not in ours or ours[name].shape != values.shape:
                yield f"{name} is not listed in the shape {values.shape}."
            elif not (off := _distance(ours[name].numpy(), values)) <= _ARITHMETIC:
                yield f"{name} is decoded {off:.1%} away."


def _distance(ours: np.ndarray, right: np.ndarray) -> float:
    return float(np.linalg.norm(ours - right) / np.linalg.norm(right))


def alarms(home: Path) -> Iterator[str]:
    """What is wrong with the answers about a right quantization."""
    source, quantized = sides_of(home)
    for a, b in ((source, quantized), (quantized, source)):
        result = tensorloupe.compare(a, b).to_dict()
        grave = [each["message"] for each in result["findings"] if each["severity"] != "info"]
        if result["verdict"] != "equivalent" or grave:
            yield f"{a.name} against {b.name}: {result['summary']} {grave[:1]}"
            break
    findings = tensorloupe.scan(quantized).to_dict()["findings"]
    yield from (f"check: {f['message']}" for f in findings[:3] if f["severity"] != "info")


def missed(home: Path, scratch: Path) -> Iterator[str]:
    """Whether one layer is blamed, and no other, when every other one of its scales is doubled."""
    source, quantized = sides_of(home)
    if not quantized.is_dir():
        return
    copy = Path(shutil.copytree(quantized, scratch / home.name))
    module = "model.layers.1.self_attn.k_proj."
    if not _plant(next(copy.glob("model*.safetensors")), module):
        yield f"{module} has no scales to damage."
        return
    result = tensorloupe.compare(source, copy).to_dict()
    blamed = {n for f in result["findings"] if f["severity"] == "critical" for n in f["tensors"]}
    if result["verdict"] != "different" or blamed != {f"{module}weight"}:
        yield f"With wrong scales in {module[:-1]}: {result['summary']}"


def _plant(path: Path, module: str) -> bool:
    data = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    names = [n for n in header if n.startswith(module) and _SCALES.search(n)]
    names = [n for n in names if not re.search("input|output|quant_scale|nested|_k_scale", n)]
    if not names:
        return False
    told = header[max(names, key=lambda name: np.prod(header[name]["shape"]))]
    first, stop = (start + offset for offset in told["data_offsets"])
    scales = np.frombuffer(memoryview(data)[first:stop], _TYPES[told["dtype"]])
    if scales.itemsize > 1:
        scales[::2] *= 2
    else:  # An exponent, a small float or a code: each is then far smaller.
        scales[::2] -= np.minimum(scales[::2], 1 if np.ptp(scales) < 8 else 100).astype("u1")
    path.write_bytes(data)
    return True


def main(folder: str, pattern: str = "") -> int:
    homes = sorted(each for each in Path(folder).iterdir() if re.search(pattern, each.name))
    built = [home for home in homes if (home / "right.npz").exists()]
    wrong = undecided = 0
    with tempfile.TemporaryDirectory() as scratch:
        for home in built:
            if (result := tensorloupe.compare(*sides_of(home))).verdict == "undecided":
                undecided += 1
                print(f"{home.name}: {result.to_dict()['summary']}")
                continue
            lines = [*misread(home)][:1] or [*alarms(home)] or [*missed(home, Path(scratch))]
            wrong += bool(lines)
            for line in lines:
                print(f"{home.name}: {line}", flush=True)
    for home in sorted({*homes} - {*built}):
        print(f"Not built: {home.name}. {(home / 'unbuilt.txt').read_text().splitlines()[0]}")
    print(f"{len(built)} quantized models. Wrong: {wrong}. Undecided: {undecided}.")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
