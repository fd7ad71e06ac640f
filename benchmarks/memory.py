"""Peak memory of `stats` and `diff` as whole processes. Needs 5.4 GB in the temporary folder."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.models import PAIRS, SINGLES, SMOL, SMOL_INSTRUCT
from benchmarks.processes import TENSORLOUPE, peak_mebibytes, run
from benchmarks.table import Row

_LIMIT = 300
_TIMES = 10
# What "the same" allows for: the allocator's peak differs a little from run to run.
_MOST_GROWTH = 1.1


def rows() -> Iterator[Row]:
    jobs = [("stats", (model,)) for model in SINGLES] + [("diff", pair) for pair in PAIRS]
    peaks = {}
    for command, models in jobs:
        arguments = (*TENSORLOUPE, command, *(model.path() for model in models))
        run(*arguments)  # Compiling the kernels, which happens once, is not what is measured.
        peak = peaks[command, models] = peak_mebibytes(*arguments)
        job = f"Memory of `{command}`, {' and '.join(model.label for model in models)}"
        yield Row(job, f"{peak:.0f} MiB", "", "", f"under {_LIMIT} MiB", peak < _LIMIT)

    with TemporaryDirectory() as folder:
        large = {m: _enlarge(m.path(), Path(folder, m.label)) for m in (SMOL, SMOL_INSTRUCT)}
        for command, models in (("stats", (SMOL,)), ("diff", (SMOL, SMOL_INSTRUCT))):
            peak = peak_mebibytes(*TENSORLOUPE, command, *map(large.__getitem__, models))
            usual = peaks[command, models]
            yield Row(
                f"Memory of `{command}`, {SMOL.label} × {_TIMES}",
                f"{peak:.0f} MiB",
                f"at its own size: {usual:.0f} MiB",
                f"{peak / usual:.2f}× the memory",
                f"under {_LIMIT} MiB, at most {_MOST_GROWTH:g}×",
                peak < _LIMIT and peak <= _MOST_GROWTH * usual,
            )


def _enlarge(source: Path, target: Path) -> Path:
    """Write a safetensors file in which each tensor is repeated along a new first axis."""
    data = memoryview(source.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = json.loads(bytes(data[8:start]))
    tensors.pop("__metadata__", None)
    spans = sorted(tensor["data_offsets"] for tensor in tensors.values())
    for tensor in tensors.values():
        tensor["shape"] = [_TIMES, *tensor["shape"]]
        tensor["data_offsets"] = [_TIMES * offset for offset in tensor["data_offsets"]]
    header = json.dumps(tensors).encode()
    header += b" " * (-len(header) % 8)
    with target.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for begin, end in spans:
            file.writelines([data[start + begin : start + end]] * _TIMES)
    return target
