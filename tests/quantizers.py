"""A small model, and files of it in each scheme that is decoded.

GGUF's come from the gguf package. The others are plain numpy, in their libraries' layouts.
"""

import json
from functools import partial

import gguf
import ml_dtypes
import numpy as np
import torch
from safetensors.torch import save_file

WIDTH = 256
_GROUP = 64
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def model(rng, layers=2):
    """Its norms are fresh, so that only the matrices tell two models apart."""
    draw = partial(rng.standard_t, 5) if rng.random() < 0.5 else rng.standard_normal
    weights = {}
    for layer in range(layers):
        weights[f"layers.{layer}.norm.weight"] = np.ones(WIDTH)
        for role, rows in (("up", 64), ("down", 32)):
            weights[f"layers.{layer}.{role}.weight"] = 0.02 * draw((rows, WIDTH))
    return {name: values.astype(np.float32) for name, values in weights.items()}


def moved(weights, share, rng):
    """Every tensor by that share of its norm."""
    noise = {name: rng.standard_normal(values.shape) for name, values in weights.items()}
    return {
        name: (w + share * np.linalg.norm(w) / np.linalg.norm(noise[name]) * noise[name]).astype(
            "f"
        )
        for name, w in weights.items()
    }


def packed(codes, bits, dtype="<i4"):
    """Each row as one stream of bits, the lowest first."""
    stream = np.asarray(codes, np.int64)[..., None] >> np.arange(bits) & 1
    stream = stream.reshape(*codes.shape[:-1], -1).astype(np.uint8)
    return np.ascontiguousarray(np.packbits(stream, axis=-1, bitorder="little")).view(dtype)


def nearest_level(values, levels):
    return np.abs(values[..., None] - levels).argmin(-1)


def write_folder(path, tensors, **config):
    path.mkdir(exist_ok=True)
    tensors = {name: torch.as_tensor(t).contiguous().clone() for name, t in tensors.items()}
    save_file(tensors, path / "model.safetensors")
    (path / "config.json").write_text(json.dumps(config))
    return path


def write_gguf(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _in_gguf(kind, path, weights):
    writer = gguf.GGUFWriter(path := path.with_suffix(".gguf"), "test")
    for name, values in weights.items():
        own = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(values, own), raw_dtype=own)
    write_gguf(writer)
    return path


def _in_folder(quantize, config, path, weights):
    tensors = {}
    for name, values in weights.items():
        stem = name.removesuffix("weight")
        if values.ndim == 2:
            tensors |= {stem + part: each for part, each in quantize(values).items()}
        else:
            tensors[name] = values
    return write_folder(path, tensors, **config)


def _with_zero_points(weight, bits):
    groups = weight.reshape(len(weight), -1, _GROUP)
    scales = np.ptp(groups, 2, keepdims=True) / np.float32(2**bits - 1)
    zeros = np.round(-groups.min(2, keepdims=True) / scales)
    codes = np.clip(np.round(groups / scales) + zeros, 0, 2**bits - 1)
    return codes.reshape(weight.shape), scales[..., 0], zeros[..., 0]


def _gptq(bits, weight):
    codes, scales, zeros = _with_zero_points(weight, bits)
    return {"qweight": packed(codes, bits).T, "qzeros": packed(zeros.T, bits), "scales": scales.T}


def _awq(weight):
    def interleaved(fields):
        eights = fields.T.reshape(-1, len(weight) // 8, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return packed(eights.reshape(-1, len(weight)), 4)

    codes, scales, zeros = _with_zero_points(weight, 4)
    return {"qweight": interleaved(codes), "qzeros": interleaved(zeros), "scales": scales.T}


def _compressed(bits, weight):
    codes, scales, zeros = _with_zero_points(weight, bits)
    return {
        "weight_packed": packed(codes, bits),
        "weight_scale": scales,
        "weight_zero_point": packed(zeros.T, bits).T,
        "weight_shape": weight.shape,
    }


def _mlx(bits, weight):
    groups = weight.reshape(len(weight), -1, _GROUP)
    biases, scales = groups.min(2, keepdims=True), np.ptp(groups, 2, keepdims=True) / (2**bits - 1)
    codes = np.round((groups - biases) / scales).reshape(weight.shape)
    return {
        "weight": packed(codes, bits, "<u4"),
        "scales": scales[..., 0],
        "biases": biases[..., 0],
    }


def _nf4(weight):
    levels = (np.sinh(np.linspace(-2, 2, 16)) / np.sinh(2)).astype(np.float32)
    blocks = weight.reshape(-1, _GROUP)
    scales = np.abs(blocks).max(1)
    codes = nearest_level(blocks / scales[:, None], levels).reshape(-1)
    state = {"quant_type": "nf4", "blocksize": _GROUP, "shape": weight.shape}
    return {
        "weight": (codes[::2] << 4 | codes[1::2]).astype(np.uint8)[:, None],
        "weight.absmax": scales,
        "weight.quant_map": levels,
        "weight.quant_state.bitsandbytes__nf4": np.array([*json.dumps(state).encode()], np.uint8),
    }


def _int8(weight):
    largest = np.abs(weight).max(1, keepdims=True)
    return {"weight": np.round(weight / largest * 127).astype(np.int8), "SCB": largest[:, 0]}


def _fp8(block, weight):
    scales = np.abs(weight.reshape(len(weight), -1, block)).max(2) / 448
    codes = torch.tensor(weight / scales.repeat(block, 1)).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scales}


def _nvfp4(weight):
    blocks = weight.reshape(len(weight), -1, 16)
    stored = torch.tensor(np.abs(blocks).max(2) / 6 * 2048).to(torch.float8_e4m3fn)
    codes = nearest_level(blocks / (stored.float().numpy()[..., None] / 2048), _E2M1)
    words = packed(codes.reshape(weight.shape), 4, "u1")
    return {"weight_packed": words, "weight_scale": stored, "weight_global_scale": [2048.0]}


def _cast(weight):
    return {"weight": torch.tensor(weight.astype(ml_dtypes.bfloat16).astype("f")).bfloat16()}


def _scheme(quantize, method, **options):
    config = {"quantization_config": {"quant_method": method, **options}}
    return partial(_in_folder, quantize, config)


SCHEMES = {
    "float32": partial(_in_folder, lambda weight: {"weight": weight}, {}),
    "bfloat16": partial(_in_folder, _cast, {}),
    **{
        kind: partial(_in_gguf, kind)
        for kind in ("Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "MXFP4", "TQ2_0")
    },
    **{
        f"gptq{bits}": _scheme(partial(_gptq, bits), "gptq", checkpoint_format="gptq_v2")
        for bits in (2, 3, 4, 8)
    },
    **{f"packed{n}": _scheme(partial(_compressed, n), "compressed-tensors") for n in (2, 4, 8)},
    **{
        f"mlx{bits}": partial(
            _in_folder, partial(_mlx, bits), {"quantization": {"group_size": _GROUP, "bits": bits}}
        )
        for bits in (2, 3, 6)
    },
    "awq": _scheme(_awq, "awq"),
    "nf4": _scheme(_nf4, "bitsandbytes"),
    "int8": _scheme(_int8, "bitsandbytes"),
    "fp8 by row": _scheme(partial(_fp8, WIDTH), "compressed-tensors"),
    "fp8 by block": _scheme(partial(_fp8, 32), "compressed-tensors"),
    "nvfp4": _scheme(_nvfp4, "compressed-tensors"),
}
"""Each takes a path and the weights, and gives the path of what it wrote."""
