"""Tiny models of transformers, and traces of them and of their ports."""

import copy
from functools import cache

import torch
import transformers

import tensorloupe
from tests import ports

LAYERS = 3
IDS = torch.randint(3, 200, (1, 20), generator=torch.Generator().manual_seed(0))


def built(config, seed=0):
    """With gains and biases that are not all alike, as after training."""
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim == 1:
                weight += 0.2 * torch.randn_like(weight)
            elif "embed" in name or "wte" in name or "wpe" in name:
                weight *= 0.3
    return model


@cache
def llama(seed=0, width=64):
    sizes = {"hidden_size": width, "intermediate_size": 112, "num_hidden_layers": LAYERS}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=200, initializer_range=0.1, rms_norm_eps=1e-5, **sizes, **heads
    )
    return built(config, seed)


@cache
def gpt2():
    sizes = {"n_embd": 48, "n_layer": LAYERS, "n_head": 3, "n_positions": 64}
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    return built(transformers.GPT2Config(vocab_size=200, initializer_range=0.1, **sizes, **ends))


def ported(model, kind=None, layer=None, dtype=torch.float32):
    port = ports.Gpt2Port if model.config.model_type == "gpt2" else ports.LlamaPort
    return port(copy.deepcopy(model).to(dtype), ports.Faults(kind, layer))


def traced(model, path, ids=IDS, backward=False, **inputs):
    own = ids[0] if isinstance(model, ports.Gpt2Port) else ids
    with tensorloupe.trace(model, path), torch.set_grad_enabled(backward):
        result = model(own, **inputs)
        if backward:
            ports.loss_of(getattr(result, "logits", result), own).backward()
    model.zero_grad()
    return path


def compared(a, b, **options):
    return tensorloupe.compare(a, b, **options).to_dict()


def placed(result):
    found = result["divergence"]
    return found and tuple(found[key] for key in ("a", "b", "cause", "phase"))
