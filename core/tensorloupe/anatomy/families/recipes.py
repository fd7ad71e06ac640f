"""What llama.cpp's converter does, from `modify_tensors` in its `conversion/*.py`.

Whether Q and K are permuted depends on two things: whether the source rotates halves or
neighbours, and which llama.cpp does for the architecture. Where they agree, permuting is a fault.
"""

from tensorloupe.anatomy.families import steps
from tensorloupe.anatomy.families.family import Recipe
from tensorloupe.anatomy.families.steps import alternate, as_stack, piece, times, turned
from tensorloupe.anatomy.settings.terms import Term

_OWN = r"\.(weight|bias)"
_STACK = r"(\.weight)?"
GATES, UPS, DOWNS = (f"ffn_{role}_exps.weight" for role in ("gate", "up", "down"))

COMMON = (
    Recipe(rf"\.experts\.gate_up_proj{_STACK}", (), "ffn_gate_up_exps.weight"),
    Recipe(rf"\.experts\.gate_up_proj{_STACK}", (piece(0),), GATES),
    Recipe(rf"\.experts\.gate_up_proj{_STACK}", (piece(1),), UPS),
    Recipe(rf"\.experts\.down_proj{_STACK}", (), DOWNS),
    Recipe(r"\.dt_bias", (), "ssm_dt.bias"),
    Recipe(r"\.(e_score_correction_bias|expert_bias)", (), "exp_probs_b.bias"),
    Recipe(r"\.sinks", (), "attn_sinks.weight"),
    Recipe(r"\.q_layernorm\.norms\.#\.weight", (), "attn_q_norm.weight", is_stacked=True),
    Recipe(r"\.k_layernorm\.norms\.#\.weight", (), "attn_k_norm.weight", is_stacked=True),
)
"""For every family, unless one of its own has a target for the same weight."""

PERMUTED = (
    Recipe(rf"\.q_proj{_OWN}", (steps.permuted(Term.HEADS),)),
    Recipe(rf"\.k_proj{_OWN}", (steps.permuted(Term.KEY_HEADS),)),
)
NORMS_PLUS_ONE = (Recipe(r"norm\.weight", (steps.plus_one,)),)
STATE_SPACE = (Recipe(r"\.A_log", (steps.minus_exp,)),)
HEADS_BY_KIND = (Recipe(rf"\.query_key_value{_OWN}", (steps.by_kind(Term.HEADS),)),)
GROUPS_BY_KIND = (Recipe(rf"\.query_key_value{_OWN}", (steps.by_kind(Term.KEY_HEADS),)),)
CONV1D = (Recipe(r"\.c_(attn|proj|fc)\.weight", (turned,)),)
BERT = (Recipe(r"position_embeddings\.weight", (steps.without_padding_positions,)),)
GLM4 = (
    Recipe(rf"\.q_proj{_OWN}", (steps.halved_for_images(Term.HEADS),)),
    Recipe(rf"\.k_proj{_OWN}", (steps.halved_for_images(Term.KEY_HEADS),)),
)
LATENT = (
    Recipe(
        r"\.kv_b_proj\.weight", (as_stack, steps.first_rows(1, like=2), turned), "attn_k_b.weight"
    ),
    Recipe(r"\.kv_b_proj\.weight", (as_stack, steps.last_rows(1)), "attn_v_b.weight"),
)
TURNED_EXPERTS = (
    Recipe(rf"\.experts\.gate_up_proj{_STACK}", (piece(0, axis=-1), turned), GATES),
    Recipe(rf"\.experts\.gate_up_proj{_STACK}", (piece(1, axis=-1), turned), UPS),
    Recipe(rf"\.experts\.down_proj{_STACK}", (turned,), DOWNS),
)
GPT_OSS = (
    Recipe(r"\.experts\.gate_up_proj", (alternate(0, -1), turned), GATES),
    Recipe(r"\.experts\.gate_up_proj", (alternate(1, -1), turned), UPS),
    Recipe(r"\.experts\.gate_up_proj_bias", (alternate(0, -1),), "ffn_gate_exps.bias"),
    Recipe(r"\.experts\.gate_up_proj_bias", (alternate(1, -1),), "ffn_up_exps.bias"),
    Recipe(r"\.experts\.down_proj", (turned,), DOWNS),
    Recipe(r"\.experts\.down_proj_bias", (), "ffn_down_exps.bias"),
)
GRANITE_EXPERTS = (
    Recipe(r"_moe\.input_linear\.weight", (piece(0),), GATES),
    Recipe(r"_moe\.input_linear\.weight", (piece(1),), UPS),
    Recipe(r"_moe\.input_linear\.weight", (), "ffn_gate_up_exps.weight"),
    *(
        Recipe(r"shared_mlp\.input_linear\.weight", (piece(at),), f"ffn_{role}{shared}.weight")
        for at, role in enumerate(("gate", "up"))
        for shared in ("_shexp", "")
    ),
    Recipe(r"shared_mlp\.output_linear\.weight", (), "ffn_down_shexp.weight"),
    Recipe(r"shared_mlp\.output_linear\.weight", (), "ffn_down.weight"),
)
DBRX = (
    Recipe(r"\.experts\.mlp\.w1", (as_stack,), GATES),
    Recipe(r"\.experts\.mlp\.v1", (as_stack,), UPS),
    Recipe(r"\.experts\.mlp\.w2", (as_stack, turned), DOWNS),
)
QWEN3_NEXT = (
    *STATE_SPACE,
    Recipe(r"(?<!linear_attn\.)norm\.weight", (steps.plus_one,)),
    Recipe(r"\.in_proj_qkvz\.weight", (steps.delta_by_kind, steps.first_rows()), "attn_qkv.weight"),
    Recipe(r"\.in_proj_qkvz\.weight", (steps.delta_by_kind, steps.last_rows()), "attn_gate.weight"),
)
QWEN3_5 = (
    Recipe(r"linear_attn\.(in_proj_qkv|conv1d)\.weight", (steps.delta_tiled(after_keys=True),)),
    Recipe(r"linear_attn\.(in_proj_[zab]\.weight|A_log|dt_bias)", (steps.delta_tiled(),)),
    Recipe(r"linear_attn\.out_proj\.weight", (steps.delta_tiled(axis=1),)),
    *QWEN3_NEXT[:2],
)
FALCON_H1 = (
    *STATE_SPACE,
    Recipe(r"\.gate_proj\.weight", (times("mlp_multipliers", at=0),)),
    Recipe(r"\.down_proj\.weight", (times("mlp_multipliers", at=1),)),
    Recipe(r"\.[qv]_proj\.weight", (times("attention_in_multiplier"),)),
    Recipe(r"\.k_proj\.weight", (times("attention_in_multiplier", "key_multiplier"),)),
    Recipe(r"\.o_proj\.weight", (times("attention_out_multiplier"),)),
    Recipe(r"\.in_proj\.weight", (times("ssm_in_multiplier"), steps.mamba_multipliers)),
    Recipe(r"\.out_proj\.weight", (times("ssm_out_multiplier"),)),
    Recipe(r"lm_head\.weight", (times("lm_head_multiplier"),)),
    Recipe(r"embed_tokens\.weight", (times("embedding_multiplier"),)),
)
GEMMA3N = (
    Recipe(r"altup_projections\.#\.weight", (), "altup_proj.weight", is_stacked=True),
    Recipe(
        r"altup_unembed_projections\.#\.weight", (), "altup_unembd_proj.weight", is_stacked=True
    ),
)
MUSE_GLIMMER = (*PERMUTED, Recipe(r"layernorm\.weight", (steps.plus_one,)))
