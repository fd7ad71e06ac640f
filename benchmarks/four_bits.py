"""A model of 0.4 billion values, a fine-tune of it, and its 4-bit forms in five layouts."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

_LAYERS, _WIDTH, _INNER, _GROUP = 8, 2048, 5632, 128
_MATRICES = {
    **{f"self_attn.{role}_proj": (_WIDTH, _WIDTH) for role in "qkvo"},
    **{f"mlp.{role}_proj": (_INNER, _WIDTH) for role in ("gate", "up")},
    "mlp.down_proj": (_WIDTH, _INNER),
}
_UNEVEN = (np.sinh(np.linspace(-2, 2, 16)) / np.sinh(2)).astype(np.float32)

Parts = dict[str, np.ndarray]


def _weights() -> Iterator[tuple[str, np.ndarray]]:
    random = np.random.default_rng(0)
    for layer in range(_LAYERS):
        for module, shape in _MATRICES.items():
            values = 0.02 * random.standard_normal(shape, np.float32)
            yield f"model.layers.{layer}.{module}.", _narrow(values).astype(np.float32)


def _narrow(values: np.ndarray) -> np.ndarray:
    return values.astype(ml_dtypes.bfloat16)


def _packed(codes: np.ndarray) -> np.ndarray:
    codes = np.ascontiguousarray(codes, np.uint8)
    return (codes[:, ::2] | codes[:, 1::2] << 4).view(np.int32)


def _rounded(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes around 8, and a scale for each group."""
    groups = weight.reshape(len(weight), -1, _GROUP)
    scales = (np.abs(groups).max(2, keepdims=True) / 7).astype(np.float16)
    codes = np.round(groups / scales.astype(np.float32)) + 8
    return codes.astype(np.uint8).reshape(weight.shape), scales[..., 0]


def _tuned(weight: np.ndarray) -> Parts:
    return {"weight": _narrow(weight + 0.02 * weight[::-1])}


def _compressed(weight: np.ndarray) -> Parts:
    codes, scales = _rounded(weight)
    shape = np.array(weight.shape)
    return {"weight_packed": _packed(codes), "weight_scale": scales, "weight_shape": shape}


def _gptq(weight: np.ndarray) -> Parts:
    codes, scales = _rounded(weight)
    groups = np.arange(weight.shape[1], dtype=np.int32) // _GROUP
    zeros = _packed(np.full(scales.T.shape, 7))
    return {"qweight": _packed(codes).T, "qzeros": zeros, "scales": scales.T, "g_idx": groups}


def _awq(weight: np.ndarray) -> Parts:
    codes, scales = _rounded(weight)
    eights = codes.T.reshape(weight.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
    words = _packed(eights.reshape(weight.shape[::-1]))
    return {"qweight": words, "qzeros": _packed(np.full(scales.T.shape, 8)), "scales": scales.T}


def _bitsandbytes(weight: np.ndarray) -> Parts:
    blocks = weight.reshape(-1, 64)
    scales = np.abs(blocks).max(1)
    places = np.arcsinh(blocks / scales[:, None] * np.float32(np.sinh(2))) * 3.75 + 7.5
    codes = np.round(places).astype(np.uint8).reshape(-1, 2)
    state = json.dumps({"blocksize": 64, "shape": weight.shape}).encode()
    return {
        "weight": codes[:, :1] << 4 | codes[:, 1:],
        "weight.absmax": scales,
        "weight.quant_map": _UNEVEN,
        "weight.quant_state.bitsandbytes__nf4": np.frombuffer(state, np.uint8),
    }


_FOLDERS: dict[str, Callable[[np.ndarray], Parts]] = {
    "source": lambda weight: {"weight": _narrow(weight)},
    "fine-tune": _tuned,
    "compressed-tensors": _compressed,
    "GPTQ": _gptq,
    "AWQ": _awq,
    "bitsandbytes": _bitsandbytes,
}
LAYOUTS = (*list(_FOLDERS)[2:], "Q4_0.gguf")


def write(folder: Path) -> None:
    """Each under its name in `LAYOUTS`, beside `source` and `fine-tune`."""
    weights = dict(_weights())
    for label, parts_of in _FOLDERS.items():
        tensors = {
            stem + name: np.ascontiguousarray(part)
            for stem, weight in weights.items()
            for name, part in parts_of(weight).items()
        }
        (folder / label).mkdir()
        save_file(tensors, folder / label / "model.safetensors")
    kind, writer = gguf.GGMLQuantizationType.Q4_0, gguf.GGUFWriter(folder / LAYOUTS[-1], "plain")
    for stem, weight in weights.items():
        writer.add_tensor(f"{stem}weight", gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
