"""The float model that the libraries for transformers start from."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

from sweep import tiny

Right = dict[str, np.ndarray]

WIDTH = int(os.environ.get("SWEEP_WIDTH", "128"))


def source(home: Path, dtype: torch.dtype = torch.bfloat16, kind: str = "Llama", **given: object):
    """Saved in `source`, and loaded from there. A few channels are large, as in a real model."""
    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "head_dim": WIDTH // 2}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    tiny.save(f"{kind}ForCausalLM", tiny.config_of(kind.lower(), **sizes | given), home / "source")
    model = transformers.AutoModelForCausalLM.from_pretrained(home / "source", dtype=dtype)
    with torch.no_grad():
        for _, layer in linears(model):
            layer.weight.normal_(0, 0.03)
        for name, gain in model.named_parameters():
            if "layernorm" in name:
                gain[::9] *= 4
    model.save_pretrained(home / "source")
    return model


def linears(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """Quantized or not."""
    return iter([(name, m) for name, m in model.named_modules() if name.endswith("_proj")])


def samples() -> torch.Tensor:
    return torch.randint(4, tiny.TOKENS, (8, 32), generator=torch.Generator().manual_seed(0))


def plain(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().float().numpy().copy()


def by_identity(model: torch.nn.Module, dtype: torch.dtype) -> Right:
    """What each layer makes of an identity matrix, less its bias."""
    right = {}
    for name, layer in linears(model):
        width = getattr(layer, "in_features", None) or layer.infeatures
        eye = torch.eye(width, dtype=dtype)
        right[f"{name}.weight"] = (plain(layer(eye)) - plain(layer(0 * eye))).T
    return right
