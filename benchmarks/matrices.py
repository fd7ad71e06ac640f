"""Files of matrices as large as those of a model with billions of weights, and a fine-tune of each.

The public models that are measured have tensors of under 4 MB on average, and these of 32 or 64 MB.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import save_file

SIDE = 4096
_FILE_BYTES = 384 * 2**20
WRITERS = {"safetensors": save_file, "pt": torch.save}


def weights(dtype: str, *, tuned: bool) -> dict[str, torch.Tensor]:
    kind, generator = getattr(torch, dtype), torch.Generator().manual_seed(0)
    matrix = torch.randn(SIDE, SIDE, generator=generator)
    if tuned:
        matrix += 0.02 * torch.randn(SIDE, SIDE, generator=generator)
    return {
        f"model.layers.{layer}.self_attn.o_proj.weight": (matrix * (0.02 + layer / 1000)).to(kind)
        for layer in range(_FILE_BYTES // (SIDE * SIDE * kind.itemsize))
    }


@contextmanager
def pair(dtype: str, suffix: str) -> Iterator[tuple[Path, Path]]:
    with TemporaryDirectory() as folder:
        base, tuned = (Path(folder, f"{name}.{suffix}") for name in ("base", "tuned"))
        for path in (base, tuned):
            WRITERS[suffix](weights(dtype, tuned=path == tuned), path)
        yield base, tuned
