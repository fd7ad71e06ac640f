"""The families. A model that none describes still opens, and compares by names and values.

The sources are transformers' `configuration_*.py` and `modeling_*.py` for sizes and layouts, and
llama.cpp's `conversion/*.py` for the rest. `make sweep` holds the rows against both.
"""

from tensorloupe.anatomy.families import recipes as r
from tensorloupe.anatomy.families.family import Family
from tensorloupe.anatomy.families.layouts import ODD_ATTENTION, ODD_INNER, TURNED_EXPERTS
from tensorloupe.anatomy.settings.settings import Settings

_XIELU = {f"act_fn.{key}": f"xielu.{key}" for key in ("alpha_n", "alpha_p", "beta", "eps")}
_SHARED_KEYS = r"[._][kv](_proj|_norm)?\.weight"

FAMILIES = (
    # Q and K are permuted.
    Family("llama mistral mixtral ministral3 arcee", "llama minicpm mistral3 arcee", r.PERMUTED),
    Family("olmo smollm3", "olmo smollm3", r.PERMUTED),
    Family(
        "granite granitemoe granitemoeshared",
        "granite granitemoe granite_swa",
        (*r.PERMUTED, *r.GRANITE_EXPERTS),
    ),
    Family(
        "bamba granitemoehybrid",
        "granitehybrid",
        (*r.PERMUTED, *r.GRANITE_EXPERTS, *r.STATE_SPACE),
    ),
    Family("", "muse-glimmer", r.MUSE_GLIMMER, unmatched=r"attn_[qk]_norm"),
    # The weights stay as they are, but for experts being stacked.
    Family("qwen2 qwen2_moe qwen3 qwen3_moe", "qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3vl", ()),
    Family("phi phi3 olmo2 olmo3 olmoe", "phi2 phi3 olmo2 olmoe", ()),
    Family("stablelm starcoder2 seed_oss", "stablelm starcoder2 seed_oss", ()),
    Family("cohere cohere2", "command-r cohere2 cohere2moe", ()),
    Family("glm glm4_moe dots1", "chatglm glm4moe dots1", ()),
    Family("ernie4_5 ernie4_5_moe exaone4", "ernie4_5 ernie4_5-moe exaone4 exaone-moe", ()),
    Family("hunyuan_v1_dense minimax_m2", "hunyuan-dense hunyuan-moe hy_v3 minimax-m2", ()),
    Family("lfm2 lfm2_moe", "lfm2 lfm2moe lfm3", (), layout=ODD_INNER),
    Family("", "afmoe beam eurobert flint jais2 kolibri1 laguna mellum minicpm3 paddleocr", ()),
    Family(
        "gemma4_text",
        "gemma4 gemma-embedding2",
        (),
        layout=ODD_ATTENTION | ODD_INNER,
        optional=_SHARED_KEYS,
    ),
    Family("", "modern-bert", (), optional=r"\.0\.attn_norm"),
    Family("apertus", "apertus", (), as_keys=_XIELU),
    Family("", "starcoder", (), is_rotary=False),
    # Norms gain 1.
    Family("gemma gemma2 gemma3_text", "gemma gemma2 gemma3 gemma-embedding", r.NORMS_PLUS_ONE),
    Family("nemotron", "nemotron", r.NORMS_PLUS_ONE),
    # Fused or stacked tensors are regrouped.
    Family("gpt_neox", "gptneox", r.HEADS_BY_KIND),
    Family("bloom", "bloom", r.HEADS_BY_KIND, is_rotary=False),
    Family("falcon", "falcon", r.GROUPS_BY_KIND, layout=ODD_INNER),
    Family(
        "deepseek_v2 deepseek_v3 deepseek_v32 glm4_moe_lite",
        "deepseek2 deepseek32 glm-dsa",
        r.LATENT,
        layout=ODD_ATTENTION,
        optional=r"indexer",
    ),
    Family("llama4_text", "llama4 qwen3vlmoe", r.TURNED_EXPERTS, layout=ODD_INNER),
    Family("gpt_oss", "gpt-oss", r.GPT_OSS, layout=TURNED_EXPERTS),
    Family("", "gemma3n", r.GEMMA3N, optional=_SHARED_KEYS),
    Family("", "dbrx", r.DBRX),
    Family("glm4", "glm4", r.GLM4),
    # With state-space or linear layers.
    Family(
        "mamba mamba2 falcon_mamba jamba",
        "mamba mamba2 jamba",
        r.STATE_SPACE,
        is_rotary=False,
    ),
    Family("", "nemotron_h nemotron_h_moe", (*r.STATE_SPACE, *r.PERMUTED), is_rotary=False),
    Family("falcon_h1", "falcon-h1", r.FALCON_H1),
    Family("qwen3_next", "qwen3next", r.QWEN3_NEXT, layout=ODD_ATTENTION),
    Family("qwen3_5_text qwen3_5_moe_text", "qwen35 qwen35moe", r.QWEN3_5, layout=ODD_ATTENTION),
    # With learned positions.
    Family("gpt2", "gpt2", r.CONV1D, is_rotary=False, inner_ratio=4),
    Family(
        "bert camembert distilbert mpnet roberta xlm-roberta",
        "bert",
        r.BERT,
        is_rotary=False,
        unmatched=r"(^|\.)(pooler|cls|vocab_\w+|lm_head)\.",
    ),
    Family(
        "t5 mt5",
        "t5 t5encoder",
        (),
        is_rotary=False,
        optional="relative_attention_bias|attn_rel_b",
        unused=r"EncDecAttention\.relative_attention_bias",
    ),
    Family("bart mbart whisper detr", is_rotary=False),
    Family("vit deit dinov2 clip_text_model wav2vec2 hubert", is_rotary=False),
)


def family_of(settings: Settings) -> Family | None:
    if named := settings.architecture:
        return next((each for each in FAMILIES if named in each.architectures.split()), None)
    if settings["auto_map.AutoConfig"] is not None:  # It brings code of its own.
        return None
    return next((f for f in FAMILIES if settings.model_type in f.model_types.split()), None)
