"""One tiny chat model, as a folder of transformers and as llama.cpp's converter writes it."""

import json

import gguf
import numpy as np

from tests.quantizers import write_folder, write_gguf

WEIGHT = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32)
SPECIAL = ["<|pad|>", "<|start|>", "<|end|>"]
# More than the part of a list that GGUF's metadata shows.
TOKENS = [*SPECIAL, "Ġ", *(f"w{n}" for n in range(1200)), "<tool>"]
MERGES = [f"w {n}" for n in range(1200)]
TEMPLATE = """{% for m in messages %}
{{ '<|start|>' + m['role'] }}
{{ m['content'] + '<|end|>' }}
{% endfor %}"""
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
CONFIG = {"rope_theta": 10000.0, "hidden_act": "silu", "eos_token_id": 2, "vocab_size": len(TOKENS)}


def folder(path, tokens=TOKENS, template=TEMPLATE, config=(), settings=(), weight=WEIGHT, **parts):
    write_folder(path, {"model.embed_tokens.weight": weight}, **CONFIG | dict(config))
    document = {
        "added_tokens": [
            {"id": at, "content": token, "special": token in SPECIAL}
            for at, token in enumerate(tokens)
            if token.startswith("<")
        ],
        "normalizer": None,
        "pre_tokenizer": BYTE_LEVEL,
        "post_processor": None,
        "decoder": BYTE_LEVEL,
        "model": {
            "vocab": {token: at for at, token in enumerate(tokens) if token != "<tool>"},
            "merges": [merge.split() for merge in parts.pop("merges", MERGES)],
        },
    }
    (path / "tokenizer.json").write_text(json.dumps(document | parts))
    named = {"bos_token": "<|start|>", "eos_token": {"content": "<|end|>"}}
    (path / "tokenizer_config.json").write_text(json.dumps(named | dict(settings)))
    if template:
        (path / "chat_template.jinja").write_text(template)
    return path


def converted(path, **changes):
    """Each change names a method of `GGUFWriter` after its `add_`. None leaves that key out."""
    keys = {
        "block_count": 1,
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "gpt-2",
        "token_list": TOKENS,
        "token_types": [3, 3, 3, *[1] * (len(TOKENS) - 4), 4],
        "token_merges": MERGES,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "chat_template": TEMPLATE,
    }
    writer = gguf.GGUFWriter(path := path.with_suffix(".gguf"), "llama")
    for key, value in (keys | changes).items():
        if value is not None:
            getattr(writer, f"add_{key}")(value)
    writer.add_tensor("token_embd.weight", WEIGHT)
    write_gguf(writer)
    return path
