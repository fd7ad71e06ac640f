"""What a tiny model needs beyond the usual shrinking, and settings that deserve a model more."""

from typing import Any

_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONG = {"original_max_position_embeddings": 64, "rope_theta": 50_000.0}

_MULTIPLIED = "embedding lm_head key attention_in attention_out ssm_in ssm_out".split()  # noqa: SIM905
_HUNYUAN = {
    "head_dim": 8,
    "max_position_embeddings": 32_768,
    "rope_parameters": {"rope_type": "dynamic", "alpha": 1e3, "factor": 1.0, "rope_theta": 1e4},
}
_HALF = {"rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [1, 1, 0]}
_MAMBA = {"mamba_d_ssm": 64, "mamba_n_heads": 8, "mamba_d_head": 8}

NEEDS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "chameleon": {"vocabulary_map": {"<image>": 3}},
    "dots1": {"n_routed_experts": 3, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "eurobert": {"classifier_pooling": "mean"},
    "falcon": {"num_kv_heads": 1},
    "falcon_h1": {
        **_MAMBA,
        **{f"{part}_multiplier": 0.3 + at / 10 for at, part in enumerate(_MULTIPLIED)},
        "mlp_multipliers": [0.2, 0.6],
        "ssm_multipliers": [0.3, 0.5, 0.7, 1.3, 1.7],
    },
    "glm4v": {"rope_parameters": _HALF},
    "glm_ocr": {"rope_parameters": _HALF},
    "gemma3n_text": {"intermediate_size": [48] * 4, "activation_sparsity_pattern": [0.0] * 4},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "hunyuan_v1_dense": _HUNYUAN,
    "hunyuan_v1_moe": _HUNYUAN | {"num_experts": 3, "moe_topk": [2] * 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "phi": {"num_key_value_heads": 4},
    "kolibri1": {"num_experts": 3},
    "nemotron": {"num_key_value_heads": 2},
    "t5": {"decoder_start_token_id": 0},
}
"""By model type."""
PUBLISHED: dict[str, dict[str, Any]] = {
    "bamba": {"attn_rotary_emb": 4},
    "cohere2": {"rotary_pct": 1.0},
    "falcon_h1": {"head_dim": 8},
    "flint": {"no_rope_layer_indices": [3]},
    "glm": {"layernorm_epsilon": 1.5625e-07},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "gpt2": {"n_ctx": 1024},
    "gpt_neox": {"rotary_pct": 0.25},
    "hunyuan_v1_moe": {"moe_intermediate_size": [48] * 4, "num_shared_expert": [1] * 4},
    "solar_open": {"partial_rotary_factor": 1.0},
    "minimax_m2": {"rotary_dim": 8},
}
"""Keys that published configs have and the converter needs, but that transformers drops."""
MORE: dict[str, dict[str, dict[str, Any]]] = {
    "FalconForCausalLM": {"grouped": {"new_decoder_architecture": True, "num_kv_heads": 2}},
    "Phi3ForCausalLM": {
        "long": {
            "original_max_position_embeddings": 64,
            "rope_parameters": {
                "rope_type": "longrope",
                "short_factor": [1.0, 1.1, 1.2, 1.3],
                "long_factor": [1.5, 4.0, 9.0, 30.0],
                **_LONG,
            },
        }
    },
    "LlamaForCausalLM": {
        "llama3": {"rope_parameters": {"rope_type": "llama3", **_LLAMA3, **_LONG}},
        "linear": {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}},
        "biases": {"attention_bias": True, "tie_word_embeddings": True},
    },
    "Qwen3ForCausalLM": {
        "yarn": {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, **_LONG}}
    },
}
"""By class, then by a word for the variant."""
