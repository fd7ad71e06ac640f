"""Statistics of GGUF's block types against `gguf.quants` with numpy, on as many threads, and the
comparison of a model with its 4-bit forms. Needs 3 GB in the temporary folder."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np

import tensorloupe
from benchmarks import four_bits
from benchmarks.peers import check_agreement
from benchmarks.processes import TENSORLOUPE, cost_of
from benchmarks.scripts import Figures
from benchmarks.stats import scan
from benchmarks.table import Row, faster, slower
from benchmarks.timing import best_times
from tensorloupe.engine.pool import thread_count

_SHAPE, _TENSORS = (2048, 2048), 24
# Where a block has its float16 scales.
_SCALES = {"Q8_0": (0,), "Q4_K": (0, 2), "Q6_K": (208,)}


def _write(path: Path, name: str) -> None:
    """Random blocks with small, finite scales: `gguf` cannot quantize to the K types."""
    kind, random = gguf.GGMLQuantizationType[name], np.random.default_rng(0)
    values, width = gguf.GGML_QUANT_SIZES[kind]
    writer = gguf.GGUFWriter(path, "llama")
    for layer in range(_TENSORS):
        blocks = random.integers(256, size=(_SHAPE[0], _SHAPE[1] // values, width), dtype=np.uint8)
        for at in _SCALES[name]:
            scales = random.uniform(1e-4, 3e-4, (*blocks.shape[:2], 1)).astype(np.float16)
            blocks[..., at : at + 2] = scales.view(np.uint8)
        rows = blocks.reshape(_SHAPE[0], -1)
        writer.add_tensor(f"blk.{layer}.attn_output.weight", rows, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _figures(tensor: gguf.ReaderTensor) -> dict[str, float]:
    x = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
    return {
        "nan_count": np.count_nonzero(np.isnan(x)),
        "inf_count": np.count_nonzero(np.isinf(x)),
        "zero_count": np.count_nonzero(x == 0),
        "min": x.min(),
        "max": x.max(),
        "mean": x.mean(),
        "std": x.std(),
        "l2_norm": np.sqrt(np.square(x).sum()),
    }


def _script(path: Path) -> Figures:
    tensors = gguf.GGUFReader(path).tensors
    with ThreadPoolExecutor(thread_count()) as pool:
        return dict(zip((t.name for t in tensors), pool.map(_figures, tensors), strict=True))


def _diffs(folder: Path) -> Iterator[Row]:
    """As whole processes, which is what a user waits for, and then without the start."""
    labels = ("fine-tune", *four_bits.LAYOUTS)
    pairs = [(folder / "source", folder / label) for label in labels]
    commands = [partial(cost_of, *TENSORLOUPE, "diff", *pair) for pair in pairs]
    whole = best_times(*commands, rounds=3)
    alone = best_times(*(partial(tensorloupe.compare, *pair) for pair in pairs), rounds=3)
    for at, label in list(enumerate(labels))[1:]:
        if tensorloupe.compare(*pairs[at]).verdict != "equivalent":
            raise SystemExit(f"{label} is not found equivalent to its source.")
        job, peak = f"`diff`, source and {label}", commands[at]().mebibytes
        yield slower(job, whole[at], "its fine-tune", whole[0], at_most=1.5)
        yield slower(f"{job}, in process", alone[at], "its fine-tune", alone[0], at_most=1.5)
        yield Row(f"Memory of {job}", f"{peak:.0f} MiB", "", "", "under 300 MiB", peak < 300)


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        four_bits.write(Path(folder))
        yield from _diffs(Path(folder))
    for name in _SCALES:
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.gguf")
            _write(path, name)
            check_agreement(scan(path), _script(path))
            ours, theirs = best_times(partial(scan, path), partial(_script, path))
        yield faster(f"Statistics, GGUF {name}", ours, "`gguf.quants`, numpy", theirs, at_least=5)
