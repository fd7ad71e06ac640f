"""Six models side by side: SmolLM2, its Instruct model, two merges and two quantizations."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gguf
from safetensors.torch import load_file, save_file

import tensorloupe
from benchmarks.models import SMOL, SMOL_INSTRUCT
from benchmarks.processes import TENSORLOUPE, peak_mebibytes, run
from benchmarks.table import Row, slower
from benchmarks.timing import best_times


def _written(folder: Path) -> Iterator[Path]:
    base, tuned = (load_file(each.path()) for each in (SMOL, SMOL_INSTRUCT))
    for share in (0.3, 0.6):
        path = folder / f"merge-{share}.safetensors"
        save_file({name: values.lerp(tuned[name], share) for name, values in base.items()}, path)
        yield path
    for kind in (gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0):
        writer = gguf.GGUFWriter(path := folder / f"{kind.name}.gguf", "plain")
        for name, values in base.items():
            own = kind if values.ndim == 2 else gguf.GGMLQuantizationType.F32
            writer.add_tensor(name, gguf.quantize(values.float().numpy(), own), raw_dtype=own)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        yield path


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [SMOL.path(), SMOL_INSTRUCT.path(), *_written(Path(folder))]
        found = [each["relation"] for each in tensorloupe.survey(*paths).to_dict()["models"]]
        if found != ["base", "tuned", "merged", "merged", "quantized", "quantized"]:
            raise SystemExit(f"The relations are {found}.")
        job, command = "Survey, six models of 135M", (*TENSORLOUPE, "survey", *paths)
        each = (partial(run, *TENSORLOUPE, "stats", path) for path in paths)
        ours, *stats = best_times(partial(run, *command), *each)
        yield slower(f"{job}, as commands", ours, "stats of all", sum(stats), at_most=2)
        each = (partial(tensorloupe.scan, path) for path in paths)
        ours, *stats = best_times(partial(tensorloupe.survey, *paths), *each)
        yield slower(f"{job}, in process", ours, "stats of all", sum(stats), at_most=2)
        peak = peak_mebibytes(*command)
        yield Row(job, f"{peak:.0f} MiB", "", "", "under 400 MiB", peak < 400)
