"""How coarsely torch computes just now, where the types of its tensors do not show it."""

from collections.abc import Sequence

from tensorloupe.live.probe.hooks import Module
from tensorloupe.live.probe.tensors import Tensor, torch

_STEPS = {"tf32": 2.0**-10, "bf16": 2.0**-7}
_DYNAMIC_STEP = 2.0**-5
"""Dynamic quantization rounds a layer's input to 7 bits of its whole range."""


def precision_of(module: Module, tensors: Sequence[Tensor]) -> float:
    lib, steps = torch(), [0.0]
    if ".quantized.dynamic." in type(module).__module__:
        steps.append(_DYNAMIC_STEP)
    for device in {tensor.device.type for tensor in tensors}:
        if lib.amp.is_autocast_available(device) and lib.is_autocast_enabled(device):
            steps.append(lib.finfo(lib.get_autocast_dtype(device)).eps)
    for device in {tensor.device.type for tensor in tensors if tensor.dtype is lib.float32}:
        steps.append(_STEPS.get(_float32_mode(module, device), 0.0))
    return max(steps)


def _float32_mode(module: Module, device: str) -> str:
    lib = torch()
    backends, nn = lib.backends, lib.nn
    is_convolution = isinstance(module, nn.modules.conv._ConvNd)
    kind = "conv" if is_convolution else "rnn" if isinstance(module, nn.RNNBase) else "matmul"
    if not hasattr(backends, "fp32_precision"):  # Before torch 2.9.
        switch = backends.cuda.matmul if kind == "matmul" else backends.cudnn
        return "tf32" if device == "cuda" and switch.allow_tf32 else ""
    if device == "cuda":
        return str(
            getattr(backends.cuda if kind == "matmul" else backends.cudnn, kind).fp32_precision
        )
    # Scripts ask for TF32 as a matter of course, and next to no processor has it.
    is_brain = device == "cpu" and getattr(backends.mkldnn, kind).fp32_precision == "bf16"
    return "bf16" if is_brain else ""
