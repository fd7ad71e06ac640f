"""Which keys of a config decide a model's answers, and which do not."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorloupe.tensor.snapshot import Plain

DECISIVE = re.compile(
    r"rope|rotary|alibi|position_embedding_type|(^|_)eps(ilon)?$|(^|_)act(ivation)?(_f\w+)?$"
    r"|heads?(_kv)?$|head_dim|layers?$|layer_types|window|_multiplier$|scal(e|ar|ing)|per_tok"
    r"|norm_topk_prob|top_?k_|parallel_(residual|attn)|norm_before|is_decoder|is_causal|_bias$"
    r"|decoder_start_token_id|max_distance|prediction_type|feed_forward_proj"
)
OFF_IF_NULL = re.compile(r"sliding_window$|softcapping$|clip_qkv$")
HARMLESS = re.compile(
    r"(^|\.)_|version|dtype|quantiz|^architectures|^auto_map|^label2id|^task_specific|drop|use_cache"
    r"|initializer|init_|^output_|return_dict|checkpointing|pretraining_tp|loss|^unsloth|js_config"
    r"|(pad|bos|eos)_token_id|vocab_size|^max_position_embeddings|^n_(ctx|positions)|torchscript"
    r"|attn_implementation|tokenizer_class|problem_type|name"
)
SAMPLING: dict[str, "Plain"] = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": None}
"""These count only where `do_sample` is set."""
GENERATION: dict[str, "Plain"] = {
    **SAMPLING,
    **dict.fromkeys(("repetition_penalty", "length_penalty", "num_beams"), 1),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens"), None),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id"), None),
    "no_repeat_ngram_size": 0,
    "do_sample": False,
}
"""The keys of `generation_config.json` that decide an answer, with what is taken without each."""
GENERATION_IF_SET = ("decoder_start_token_id", "forced_decoder_ids")
"""Loaders find these elsewhere too."""
PREPROCESSING = re.compile(
    r"(image_(mean|std)|(crop_)?size|crop_pct|do_\w+|resample|rescale_factor|sampling_rate"
    r"|feature_size|hop_length|n_fft)"
)
SYNONYMS = {"swish": "silu", "gelu_new": "gelu_pytorch_tanh", "gelu_fast": "gelu_pytorch_tanh"}
