"""Holds tensorloupe against the cases: python -m sweep.devices.judge FOLDER [PATTERN]."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tensorloupe

PLANTED = r"blocks\.1\.3\.weight|layers\.1\.o\.weight|depthwise_conv2d_1/vars/0|dense_2/vars/0"


def model_of(home: Path) -> Path:
    return next(path for path in home.glob("model*") if path.suffix not in (".bin", ".ptd"))


def misread(home: Path) -> Iterator[str]:
    """Every array of the maker's loader is one of ours, as it is stored or as it is decoded."""
    ours = []
    for decoded in (False, True):
        with tensorloupe.open(model_of(home), decoded=decoded) as checkpoint:
            ours += [np.asarray(checkpoint[name]).astype(np.float64).ravel() for name in checkpoint]
    # The makers multiply by scales in float16.
    error = 2e-3 if re.search("int|f[p4]|static|codebook|8", home.name) else 0
    with np.load(home / "loaded.npz") as loaded:
        for right in loaded.values():
            alike = (each for each in ours if each.size == right.size)
            if not any(np.allclose(each, right.ravel(), error, 1e-4 * error) for each in alike):
                yield f"No tensor has the values of the loader's {right.dtype} {right.shape}."


def misjudged(home: Path) -> Iterator[str]:
    model, source, turned = (
        model_of(home),
        *(next(home.glob(f"{n}.*")) for n in ("source", "turned")),
    )
    for a, b in ((source, model), (model, source)):
        result = tensorloupe.compare(a, b).to_dict()
        grave = [each["message"] for each in result["findings"] if each["severity"] != "info"]
        if result["verdict"] not in ("identical", "equivalent") or grave:
            yield f"{a.name} against {b.name}: {result['summary']} {grave[:1]}"
    result = tensorloupe.compare(turned, model).to_dict()
    blamed = {n for f in result["findings"] if f["severity"] == "critical" for n in f["tensors"]}
    if result["verdict"] != "different" or [bool(re.search(PLANTED, n)) for n in blamed] != [True]:
        yield f"With a transposed weight: {result['summary']} {sorted(blamed)}"
    findings = tensorloupe.scan(model).to_dict()["findings"]
    yield from (each["message"] for each in findings if each["severity"] != "info")


def main(out: str, pattern: str = "") -> int:
    homes = [home for home in sorted(Path(out).iterdir()) if re.search(pattern, home.name)]
    faults = [f"{h.name}: {fault}" for h in homes for fault in (*misread(h), *misjudged(h))]
    print(*faults, f"{len(homes)} cases, {len(faults)} faults", sep="\n")
    return 1 if faults or not homes else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
