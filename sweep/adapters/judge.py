"""Holds tensorloupe against what `build.py` has made: each merge, and each mistake in one.

python -m sweep.adapters.judge FOLDER [PATTERN]
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tensorloupe


def _compared(a: object, b: object) -> Any:
    return tensorloupe.compare(a, b).to_dict()


def _alarms(result: Any, *but: str) -> list[str]:
    found = (each for each in result["findings"] if each["kind"] not in but)
    return [each["message"] for each in found if each["severity"] != "info"]


def _weights(source: Path) -> dict[str, np.ndarray]:
    with tensorloupe.open(source) as snapshot:
        return {name: snapshot[name].numpy().astype(np.float64) for name in snapshot}


def wrong_answers(base: Path, home: Path) -> Iterator[str]:
    source = f"{base}+{home / 'adapter'}"
    for sides in ((source, home / "merged"), (home / "merged", source)):
        result = _compared(*sides)
        if result["verdict"] != "equivalent" or _alarms(result):
            yield f"The right merge: {result['summary']} {_alarms(result)[:1]}"
            break
    if (result := _compared(source, base))["verdict"] != "different":
        yield f"The base, as if it were merged: {result['summary']}"
    if (home / "half").exists() and " 0.5 times" not in (
        summary := _compared(source, home / "half")["summary"]
    ):
        yield f"The merge at half the scale: {summary}"
    yield from _wrong_figures(base, home)
    for side in (home / "adapter", source):
        known = _alarms(tensorloupe.scan(home / "merged").to_dict())
        alarms = _alarms(tensorloupe.scan(side).to_dict())
        yield from (f"check: {each}" for each in alarms[:1] if len(alarms) > len(known))


def _wrong_figures(base: Path, home: Path) -> Iterator[str]:
    result, before, after = (
        _compared(base, home / "adapter"),
        _weights(base),
        _weights(home / "merged"),
    )
    if result["verdict"] != "different" or _alarms(result, "resized"):
        yield f"The base against the adapter: {result['summary']} {_alarms(result)[:1]}"
        return
    found = {pair["a"]: pair["rel_l2"] for pair in result["pairs"]}
    for name in before.keys() & after.keys():
        gap = (
            np.linalg.norm(after[name][: len(before[name])] - before[name])
            if before[name].ndim
            else 0
        )
        share = gap / (np.linalg.norm(before[name]) or 1)
        if abs((found.get(name) or 0) - share) > 0.01 * share + 0.004:  # A cast to bfloat16.
            yield f"{name} moves by {share:.4g}, and not by {found.get(name)}."
            return


def guesses(base: Path, home: Path) -> Iterator[str]:
    for sides in ((base, home / "adapter"), (f"{base}+{home / 'adapter'}", home / "merged")):
        if (result := _compared(*sides))["verdict"] != "undecided":
            yield f"It is not known, and yet: {result['summary']}"


def judged(home: Path) -> list[str]:
    case = json.loads((home / "case.json").read_text())
    base = home.parent / "bases" / case["base"]
    return list((wrong_answers if case["is_known"] else guesses)(base, home))


def main(folder: str, pattern: str = "") -> int:
    homes = sorted(each.parent for each in Path(folder).glob("*/case.json"))
    homes = [home for home in homes if re.search(pattern, home.name)]
    wrong = 0
    for home in homes:
        for line in judged(home):
            wrong += 1
            print(f"{home.name}: {line}", flush=True)
    print(f"{len(homes)} adapters. Wrong: {wrong}.")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
