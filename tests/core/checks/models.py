"""Small models for the rules to judge."""

import numpy as np

import tensorloupe

HIDDEN, INNER, VOCABULARY, LAYERS = 16, 48, 400, 6
CONFIG = {
    "model_type": "llama",
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "vocab_size": VOCABULARY,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": LAYERS,
}
_ROLES = {
    "self_attn.q_proj.weight": (HIDDEN, HIDDEN),
    "self_attn.k_proj.weight": (HIDDEN // 2, HIDDEN),
    "self_attn.o_proj.weight": (HIDDEN, HIDDEN),
    "self_attn.o_proj.bias": (HIDDEN,),
    "mlp.up_proj.weight": (INNER, HIDDEN),
    "mlp.down_proj.weight": (HIDDEN, INNER),
    "input_layernorm.weight": (HIDDEN,),
}
EMBEDDING = "model.embed_tokens.weight"


def layer(number, role="mlp.up_proj.weight"):
    return f"model.layers.{number}.{role}"


def trained():
    shapes = {layer(n, role): shape for n in range(LAYERS) for role, shape in _ROLES.items()}
    shapes |= {EMBEDDING: (VOCABULARY, HIDDEN), "model.norm.weight": (HIDDEN,)}
    random = np.random.default_rng(0)
    return {
        name: random.normal("norm" in name, 0.05, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def findings(source, **options):
    return tensorloupe.scan(source, **options).to_dict()["findings"]


def told(source, **options):
    return [(f["kind"], f["severity"]) for f in findings(source, **options)]


def alarms(source, **options):
    return [f["message"] for f in findings(source, **options) if f["severity"] != "info"]
