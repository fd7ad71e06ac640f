"""HQQ's layers, with their own `dequantize`."""

from functools import partial
from pathlib import Path

import torch
from hqq.core.quantize import BaseQuantizeConfig, HQQLinear
from safetensors.torch import save_file

from sweep.quantizers.writers.llama import Right, linears, plain, source


def _write(home: Path, **options) -> Right:
    model = source(home, torch.float16)
    tensors, right = model.state_dict(), {}
    for name, linear in linears(model):
        layer = HQQLinear(linear, BaseQuantizeConfig(**options), device="cpu", del_orig=False)
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.{key}": each.contiguous() for key, each in layer.state_dict().items()}
        right[f"{name}.weight"] = plain(layer.dequantize())
    model.config.save_pretrained(home / "quantized")
    save_file(tensors, home / "quantized" / "model.safetensors")
    return right


CASES = {
    **{f"int{n}": partial(_write, nbits=n, group_size=64) for n in (8, 4, 3)},
    **{f"int{n}": partial(_write, nbits=n, group_size=16) for n in (2, 1)},
    "int4-columns": partial(_write, nbits=4, group_size=32, axis=0),
    "int3-columns": partial(_write, nbits=3, group_size=32, axis=0),
}
