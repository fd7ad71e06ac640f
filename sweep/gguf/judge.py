"""Holds tensorloupe against what `build.py` has made: each conversion, and each fault in one.

python -m sweep.gguf.judge FOLDER [PATTERN]
"""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import tensorloupe
from tensorloupe.anatomy.families.table import FAMILIES

_DECISIVE = re.compile(r"epsilon|freq_base|scale|scaling.factor|softcapping|window$|used_count")


def _compared(a: Path, b: Path) -> Any:
    return tensorloupe.compare(a, b).to_dict()


def healthy(home: Path) -> Iterator[str]:
    """What is wrong with the answers about a right conversion."""
    sides = home / "model", home / "model.gguf"
    for a, b in (sides, sides[::-1]):
        result = _compared(a, b)
        alarms = [each["message"] for each in result["findings"] if each["severity"] != "info"]
        if result["verdict"] != "equivalent" or alarms:
            yield f"{a.name} against {b.name}: {result['summary']} {alarms[:1]}"
            break
    for side in sides:
        findings = tensorloupe.scan(side).to_dict()["findings"]
        yield from (f"check: {f['message']}" for f in findings[:3] if f["severity"] != "info")


def faults(home: Path) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each with its tensor, the weight that it comes from, and its wrong values."""
    with np.load(home / "undone.npz") as undone:
        yield from ((*key.split(), values) for key, values in undone.items())
    reader = gguf.GGUFReader(home / "model.gguf")
    tensors = {each.name: each.data for each in reader.tensors}
    # Steps that are due for other architectures, or once more.
    if (name := next((n for n in tensors if n.endswith(".attn_q.weight")), None)) is not None:
        rows = tensors[name]
        yield name, "", rows.reshape(4, 2, -1, rows.shape[-1]).swapaxes(1, 2).reshape(rows.shape)
    if (name := next((n for n in tensors if n.endswith(".attn_norm.weight")), None)) is not None:
        yield name, "", tensors[name] + 1


def missed(home: Path, scratch: Path) -> Iterator[str]:
    """The faults for which the right tensor is not blamed, or another one is."""
    pairs = _compared(home / "model", home / "model.gguf")["pairs"]
    for name, source, values in faults(home):
        if not (paired := {pair["a"] for pair in pairs if pair["b"] == name}):
            print(f"Not compared, as the verdict says: {name} of {home.name}")
            continue
        path = Path(shutil.copy(home / "model.gguf", scratch))
        (tensor,) = (each for each in gguf.GGUFReader(path, "r+").tensors if each.name == name)
        tensor.data[...] = values
        del tensor
        result = _compared(home / "model", path)
        guilty = {source, *paired}
        blamed = {
            n for f in result["findings"] if f["severity"] == "critical" for n in f["tensors"]
        }
        if result["verdict"] != "different" or not blamed or not blamed <= guilty:
            yield f"{name} from {source or 'elsewhere'}: {result['summary']}"


def unnoticed(home: Path, scratch: Path) -> Iterator[str]:
    """The settings that can be doubled in GGUF's metadata, although the config has their value."""
    config = json.loads((home / "model" / "config.json").read_text())
    for key in filter(_DECISIVE.search, gguf.GGUFReader(home / "model.gguf").fields):
        path = Path(shutil.copy(home / "model.gguf", scratch))
        field = gguf.GGUFReader(path, "r+").fields[key]
        value = field.contents()
        if type(value) not in (int, float) or not any(np.isclose(value, _numbers(config), atol=0)):
            continue
        field.parts[-1][0] *= 2
        del field
        if value and _compared(home / "model", path)["verdict"] != "different":
            yield f"{key} is doubled, from {value:g}."


def _numbers(value: Any) -> list[float]:
    if isinstance(value, dict):
        return [number for each in value.values() for number in _numbers(each)]
    return [value] if type(value) in (int, float) and value != 1 else []


def main(folder: str, pattern: str = "") -> int:
    homes = sorted(each for each in Path(folder).iterdir() if re.search(pattern, each.name))
    built = [home for home in homes if (home / "undone.npz").exists()]
    architectures, open_, wrong, planted = set(), [], 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        for home in built:
            with tensorloupe.open(home / "model.gguf") as snapshot:
                architectures.add(kind := snapshot.metadata["general.architecture"])
            planted += sum(1 for _ in faults(home))
            if (result := _compared(home / "model", home / "model.gguf"))["verdict"] == "undecided":
                open_.append(home.name)
                print(f"{home.name} ({kind}): {result['summary']}")
                continue
            for line in list(healthy(home)) or [
                *missed(home, Path(scratch)),
                *unnoticed(home, Path(scratch)),
            ]:
                wrong += 1
                print(f"{home.name} ({kind}): {line}", flush=True)
    for home in sorted({*homes} - {*built}):
        print(f"Not built: {home.name}. {(home / 'unbuilt.txt').read_text().splitlines()[0]}")
    print(f"{len(built)} models of {len(architectures)} architectures, and {planted} faults.")
    print(f"Wrong: {wrong}. Undecided: {len(open_)}.")
    named = {
        kind for each in FAMILIES if each.recipes is not None for kind in each.architectures.split()
    }
    print("Rows that no model has checked:", *sorted(named - architectures))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
