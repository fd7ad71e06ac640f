"""The vocabulary of settings: what each is called here, in GGUF, and in `config.json`."""

import re
from enum import Enum

_EPSILONS = "layer_norm_eps layer_norm_epsilon norm_epsilon norm_eps"


class Term(Enum):
    """GGUF's key after the architecture, then the config's common names, the likeliest first."""

    LAYERS = "block_count", "num_hidden_layers n_layer n_layers num_layers"
    POSITIONS = "context_length", "max_position_embeddings n_positions"
    CHANNELS = "embedding_length", "hidden_size n_embd d_model dim"
    INNER = "feed_forward_length", "intermediate_size n_inner d_ff hidden_dim"
    ENCODER_INNER = "", "encoder_ffn_dim"
    DECODER_INNER = "", "decoder_ffn_dim"
    EXPERT_INNER = "expert_feed_forward_length", "moe_intermediate_size"
    EXPERTS = "expert_count", "num_local_experts num_experts n_routed_experts"
    DRAFT_LAYERS = "nextn_predict_layers", "num_nextn_predict_layers mtp_num_hidden_layers"
    TOKENS = "vocab_size", "vocab_size"
    HEAD_WIDTH = "attention.key_length", "head_dim d_kv"
    HEADS = "attention.head_count", "num_attention_heads n_head n_heads num_heads"
    KEY_HEADS = "attention.head_count_kv", "num_key_value_heads n_kv_heads"
    ROTARY_BASE = "rope.freq_base", "rope.rope_theta global_rope_theta"
    SLIDING_BASE = "rope.freq_base_swa", "rope.sliding_attention.rope_theta local_rope_theta"
    ROTARY_FACTOR = "rope.scaling.factor", "rope.factor"
    ROTARY_WIDTH = "rope.dimension_count", "qk_rope_head_dim rotary_width rotary_dim"
    RMS_EPSILON = "attention.layer_norm_rms_epsilon", f"rms_norm_eps {_EPSILONS}"
    EPSILON = "attention.layer_norm_epsilon", _EPSILONS
    WINDOW = "attention.sliding_window", "sliding_window local_attention"
    ATTENTION_SCALE = "attention.scale", "attention_multiplier"
    ATTENTION_CAP = "attn_logit_softcapping", "attn_logit_softcapping"
    LOGIT_CAP = "final_logit_softcapping", "final_logit_softcapping"
    EMBEDDING_SCALE = "embedding_scale", "embedding_multiplier embedding_scale"
    RESIDUAL_SCALE = "residual_scale", "residual_multiplier"
    LOGIT_SCALE = "logit_scale", "logits_scaling logit_scale output_multiplier"
    EXPERTS_USED = (
        "expert_used_count",
        "num_experts_per_tok num_experts_per_token top_k_experts moe_k",
    )
    EXPERT_SCALE = "expert_weights_scale", "routed_scaling_factor route_scale router_scaling_factor"
    NORMALIZES_EXPERTS = "expert_weights_norm", "norm_topk_prob route_norm"
    EXPERT_GROUPS = "expert_group_count", "n_group"
    GROUPS_USED = "expert_group_used_count", "topk_group"
    GATING = "expert_gating_func", "gating_number"
    TEMPERATURE = "attention.temperature_scale", "rope.llama_4_scaling_beta"
    CLAMP = "attention.clamp_kqv", "clip_qkv attn_config.clip_qkv"

    def __init__(self, in_gguf: str, in_config: str) -> None:
        self.in_gguf, self.in_config = in_gguf, tuple(in_config.split())


SIZES = (
    *(Term.LAYERS, Term.POSITIONS, Term.CHANNELS, Term.INNER, Term.ENCODER_INNER),
    *(
        Term.DECODER_INNER,
        Term.EXPERTS,
        Term.TOKENS,
        Term.HEAD_WIDTH,
        Term.DRAFT_LAYERS,
        Term.EXPERT_INNER,
    ),
)
"""The tensors tell where these are wrong, or converters change them on purpose."""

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
    name = _ROPE.sub("rope.", key.removeprefix("text_config."))
    return _RENAMED.get(name, name)
