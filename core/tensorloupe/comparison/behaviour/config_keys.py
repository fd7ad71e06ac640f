"""Which keys of a config decide a model's answers, and which do not."""

import re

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
