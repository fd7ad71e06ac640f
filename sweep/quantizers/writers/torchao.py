"""torchao through transformers, with its tensors' own `dequantize`."""

from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torchao import quantization as q
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

from sweep.quantizers.writers.llama import Right, linears, plain, source


def _write(how, home: Path) -> Right:
    """`how` is a config, or a function of a weight for the types whose configs need a GPU."""
    model = source(home)
    if not callable(how):
        q.quantize_(model.model.layers, how)
    made = {
        f"{name}.weight": how(layer.weight.detach()) if callable(how) else layer.weight
        for name, layer in linears(model)
    }
    tensors, metadata = flatten_tensor_state_dict(model.state_dict() | made)
    model.config.save_pretrained(home / "quantized")
    save_file(tensors, home / "quantized" / "model.safetensors", metadata)
    return {name: plain(weight.dequantize()) for name, weight in made.items()}


def _nvfp4(swizzled: bool, weight: torch.Tensor) -> NVFP4Tensor:
    overall = per_tensor_amax_to_scale(weight.abs().max())
    return NVFP4Tensor.to_nvfp4(weight, per_tensor_scale=overall, is_swizzled_scales=swizzled)


def _intx(dtype: torch.dtype, mapping: q.MappingType) -> q.IntxWeightOnlyConfig:
    return q.IntxWeightOnlyConfig(dtype, q.PerGroup(32), mapping)


_WAYS = {
    "int8": q.Int8WeightOnlyConfig(),
    "int8-dynamic": q.Int8DynamicActivationInt8WeightConfig(),
    "fp8": q.Float8WeightOnlyConfig(),
    "fp8-tensor": partial(q.Float8Tensor.from_hp, granularity=q.PerTensor()),
    "fp8-blocks": partial(q.Float8Tensor.from_hp, granularity=q.PerBlock((64, 64))),
    "int4": _intx(torch.int4, q.MappingType.ASYMMETRIC),
    "int2": _intx(torch.int2, q.MappingType.SYMMETRIC),
    "int8-groups": _intx(torch.int8, q.MappingType.ASYMMETRIC),
    "nvfp4": partial(_nvfp4, False),
    "nvfp4-swizzled": partial(_nvfp4, True),
    "mxfp4": partial(MXTensor.to_mx, elem_dtype=torch.float4_e2m1fn_x2, is_swizzled_scales=True),
    "mxfp8": partial(MXTensor.to_mx, elem_dtype=torch.float8_e4m3fn),
}
CASES = {name: partial(_write, how) for name, how in _WAYS.items()}
