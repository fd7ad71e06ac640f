"""The families. A model that none describes still opens, and compares by names and values.

The sources are transformers' `configuration_*.py` and `modeling_*.py` for sizes and layouts, and
llama.cpp's `conversion/*.py` for the rest.
"""

from fnmatch import fnmatchcase

from tensorloupe.anatomy.families.family import Conversion, Family
from tensorloupe.anatomy.settings.settings import Settings
from tensorloupe.anatomy.settings.terms import Term

_PERMUTED, _NORMS_PLUS_ONE = (Conversion.PERMUTED,), (Conversion.NORMS_PLUS_ONE,)
_MULTIPLIERS = (Term.ATTENTION_SCALE, Term.EMBEDDING_SCALE, Term.RESIDUAL_SCALE, Term.LOGIT_SCALE)

FAMILIES = (
    Family("llama mistral mixtral", "llama minicpm", _PERMUTED, is_rotary=True),
    Family("olmo smollm3", "olmo smollm3", _PERMUTED, is_rotary=True),
    Family("granite", "granite granitemoe", _PERMUTED, is_rotary=True, needs=_MULTIPLIERS),
    Family("", "granite*", needs=_MULTIPLIERS),
    Family("gemma gemma2 gemma3_text", "gemma gemma2 gemma3", _NORMS_PLUS_ONE, is_rotary=True),
    Family("qwen2 qwen2_moe qwen3 qwen3_moe", "qwen*", (), is_rotary=True),
    Family("phi3 olmo2", "phi* gemma* olmo2 olmoe", (), is_rotary=True),
    Family("stablelm starcoder2", "stablelm starcoder2", (), is_rotary=True),
    Family("cohere", "command-r cohere2", needs=(Term.LOGIT_SCALE,)),
    Family("", "deepseek2 glm4moe dots1 bailingmoe2", needs=(Term.EXPERT_SCALE,)),
    Family("gpt2", "gpt2", inner_ratio=4),
    Family("gpt_neox", "gptneox"),
    Family("bert camembert distilbert mpnet roberta xlm-roberta", "bert", ()),
    Family("t5 mt5", "t5 t5encoder", (), unused=r"EncDecAttention\.relative_attention_bias"),
    Family("bart mbart whisper detr"),
    Family("vit deit dinov2 clip_text_model wav2vec2 hubert"),
)
"""The first that fits counts."""


def family_of(settings: Settings) -> Family | None:
    if named := settings.architecture:
        fitting = (f for f in FAMILIES for p in f.architectures.split() if fnmatchcase(named, p))
        return next(fitting, None)
    if settings["auto_map.AutoConfig"] is not None:  # It brings code of its own.
        return None
    return next((f for f in FAMILIES if settings.model_type in f.model_types.split()), None)
