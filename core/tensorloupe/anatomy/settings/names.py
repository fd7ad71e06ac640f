"""What settings are called in `config.json` and in GGUF, and which of them matter."""

import re

ROPE_BASE, ROPE_FACTOR = "rope.freq_base", "rope.scaling.factor"
_EPSILONS = "layer_norm_eps layer_norm_epsilon norm_epsilon"

SIZES_IN_GGUF = {
    "block_count": "num_hidden_layers n_layer num_layers",
    "context_length": "max_position_embeddings n_positions",
    "embedding_length": "hidden_size n_embd d_model",
    "feed_forward_length": "intermediate_size d_ff",
    "expert_count": "num_local_experts num_experts",
    "vocab_size": "vocab_size",
}
"""The tensors tell where these are wrong, or converters change them on purpose."""
IN_GGUF = {
    ROPE_BASE: "rope.rope_theta",
    ROPE_FACTOR: "rope.factor",
    "rope.dimension_count": "rotary_width",
    "attention.layer_norm_rms_epsilon": f"rms_norm_eps norm_eps {_EPSILONS}",
    "attention.layer_norm_epsilon": _EPSILONS,
    "attention.head_count": "num_attention_heads n_head n_heads num_heads",
    "attention.head_count_kv": "num_key_value_heads n_kv_heads",
    "attention.sliding_window": "sliding_window",
    "attention.scale": "attention_multiplier",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling logit_scale",
    "expert_used_count": "num_experts_per_tok",
    "expert_weights_scale": "routed_scaling_factor",
    **SIZES_IN_GGUF,
}
"""By GGUF's key after the architecture: the config's common names, the likeliest first."""
NEEDED_IN_GGUF = {
    **dict.fromkeys(("attention.scale", "embedding_scale", "residual_scale"), "granite.*"),
    "logit_scale": "granite.*|command-r|cohere2",
    "expert_weights_scale": "deepseek2|glm4moe|dots1|bailingmoe2",
}
"""With the architectures for which the converter writes each. Others work it into the weights."""

DECISIVE = re.compile(
    r"rope|rotary|alibi|position_embedding_type|(^|_)eps(ilon)?$|(^|_)act(ivation)?(_f\w+)?$"
    r"|heads?(_kv)?$|head_dim|layers?$|layer_types|window|_multiplier$|scal(e|ar|ing)|per_tok"
    r"|norm_topk_prob|top_?k_|parallel_(residual|attn)|norm_before|is_decoder|is_causal|_bias$"
    r"|decoder_start_token_id|prediction_type|feed_forward_proj"
)
OFF_IF_NULL = re.compile(r"sliding_window$|softcapping$|clip_qkv$")
HARMLESS = re.compile(
    r"(^|\.)_|version|dtype|quantiz|^architectures|^auto_map|^label2id|^task_specific|drop|use_cache"
    r"|initializer|init_|^output_|return_dict|checkpointing|pretraining_tp|loss|^unsloth|js_config"
    r"|(pad|bos|eos)_token_id|vocab_size|^max_position_embeddings|^n_(ctx|positions)|torchscript"
    r"|attn_implementation|tokenizer_class|problem_type|name"
)
OTHER_FILES = {
    "generation_config": re.compile(
        r"\.(do_sample|temperature|top_[kp]|min_p|num_beams|\w*penalty|no_repeat\w+|forced_\w+"
        r"|\w*suppress_tokens|decoder_start_token_id)$"
    ),
    "preprocessor_config": re.compile(
        r"\.(image_(mean|std)|(crop_)?size|crop_pct|do_\w+|resample|rescale_factor|sampling_rate"
        r"|feature_size|hop_length|n_fft)"
    ),
}
SYNONYMS = {"swish": "silu", "gelu_new": "gelu_pytorch_tanh", "gelu_fast": "gelu_pytorch_tanh"}

_ROPE = re.compile(r"^rope_(scaling|parameters)\.(full_attention\.)?")
_RENAMED = {
    "rope_theta": "rope.rope_theta",
    "rotary_emb_base": "rope.rope_theta",
    "rope.type": "rope.rope_type",
    "partial_rotary_factor": "rope.partial_rotary_factor",
    "rotary_pct": "rope.partial_rotary_factor",
    "rope_local_base_freq": "rope.sliding_attention.rope_theta",
}


def common_name(key: str) -> str:
    """Versions of transformers keep the rotary settings in different places."""
    name = _ROPE.sub("rope.", key.removeprefix("config.").removeprefix("text_config."))
    return _RENAMED.get(name, name)
