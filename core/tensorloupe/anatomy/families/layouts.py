"""What the axes of a weight run over, for the names that many families share.

A key is a pattern for a module's path, with `#` for a number that is a whole part of it. The value
has a word from `axes.py` for each axis of the module's `weight`.
"""

_LAYER = r"(?:(?:encoder|decoder|transformer)\.)?(?:layers?|h|block)\.#\."
_T5 = _LAYER + r"layer\.#\."
_BERT_ATTENTION = _LAYER + r"attention\.(?:self|attention)\."
_MIXTURE = _LAYER + r"(?:mlp|block_sparse_moe)\."
IN_TRANSFORMERS = {
    r"(?:(?:en|de)coder\.)?(?:embed_tokens|embed_in|wte|shared)": "tokens channels",
    r"embed_out|lm_head": "tokens channels",
    r"embeddings\.(?:word_embeddings|token_embedding)": "tokens channels",
    r"wpe|embeddings\.position_embeddings?": "positions channels",
    r"norm|ln_f|final_layer_norm": "channels",
    _LAYER + r"(?:input_layernorm|post_attention_layernorm|ln_[0-9]|output\.LayerNorm)": "channels",
    _LAYER + r"(?:self_attn|attention)\.q_proj": "queries channels",
    _LAYER + r"(?:self_attn|attention)\.[kv]_proj": "keys channels",
    _LAYER + r"(?:self_attn|attention)\.(?:o|out)_proj": "channels queries",
    _LAYER + r"mlp\.(?:gate_proj|up_proj|dense_h_to_4h)": "inner channels",
    _LAYER + r"mlp\.(?:down_proj|dense_4h_to_h)": "channels inner",
    _LAYER + r"mlp\.gate_up_proj": "gates_ups channels",
    _MIXTURE + r"(?:gate|router)": "experts channels",
    _MIXTURE + r"experts\.#\.(?:gate_proj|up_proj|w1|w3)": "expert_inner channels",
    _MIXTURE + r"experts\.#\.(?:down_proj|w2)": "channels expert_inner",
    _MIXTURE + r"experts\.gate_up_proj": "experts expert_gates_ups channels",
    _MIXTURE + r"experts\.down_proj": "experts channels expert_inner",
    _LAYER + r"attn\.c_attn": "channels fused",
    _LAYER + r"attn\.c_proj": "queries channels",
    r"h\.#\.mlp\.c_fc": "channels inner",
    r"h\.#\.mlp\.c_proj": "inner channels",
    _BERT_ATTENTION + r"(?:query|key|value)": "queries channels",
    _LAYER + r"attention\.(?:[qkv]_lin|attn\.[qkv])": "queries channels",
    _LAYER + r"attention\.(?:output\.dense|out_lin|attn\.o)": "channels queries",
    _LAYER
    + r"(?:intermediate\.dense|ffn\.lin1|feed_forward\.intermediate_dense)": "inner channels",
    _LAYER + r"(?:output\.dense|ffn\.lin2|feed_forward\.output_dense)": "channels inner",
    r"encoder\.layers\.#\.fc1": "encoder_inner channels",
    r"encoder\.layers\.#\.fc2": "channels encoder_inner",
    r"decoder\.layers\.#\.fc1": "decoder_inner channels",
    r"decoder\.layers\.#\.fc2": "channels decoder_inner",
    _T5 + r"(?:Self|EncDec)Attention\.[qkv]": "queries channels",
    _T5 + r"(?:Self|EncDec)Attention\.o": "channels queries",
    _T5 + r"DenseReluDense\.wi(?:_[01])?": "inner channels",
    _T5 + r"DenseReluDense\.wo": "channels inner",
}
IN_GGUF = {
    r"token_embd|output": "tokens channels",
    r"position_embd": "positions channels",
    r"output_norm|blk\.#\.(?:attn|ffn)_norm": "channels",
    r"blk\.#\.attn_q": "queries channels",
    r"blk\.#\.attn_[kv]": "keys channels",
    r"blk\.#\.attn_output": "channels queries",
    r"blk\.#\.ffn_(?:gate|up)": "inner channels",
    r"blk\.#\.ffn_down": "channels inner",
    r"blk\.#\.ffn_gate_inp": "experts channels",
    r"blk\.#\.ffn_(?:gate|up)_exps": "experts expert_inner channels",
    r"blk\.#\.ffn_down_exps": "experts channels expert_inner",
}
ODD_ATTENTION = {_LAYER + r"self_attn\.\w+": ""}
"""For a family whose heads are gated, latent, or differ by layer."""
TURNED_EXPERTS = {
    _MIXTURE + r"experts\.gate_up_proj": "experts channels expert_gates_ups",
    _MIXTURE + r"experts\.down_proj": "experts expert_inner channels",
}
ODD_INNER = {_LAYER + r"(?:mlp|feed_forward)\..*": ""}
CONV1D = r"\.c_(?:attn|proj|fc)\.weight$"
NORMS_OF_HEADS = r"(?:^|[._])(?:[qkv]|query|key)_(?:layer)?norm"
TOWERS = {r"vision|visual": "vision_config.", r"audio": "audio_config."}
"""Parts of a model that have sizes of their own, and where its config gives those."""
GATED_QUERIES = (
    "qwen3_next",
    "qwen3_5_text",
    "qwen3_5_moe_text",
    "qwen3next",
    "qwen35",
    "qwen35moe",
)
"""Each head's query is followed by a gate of its width."""
FUSED_BY_HEAD = ("gpt_neox", "bloom", "falcon", "persimmon", "gpt_bigcode", "internlm2")
"""Their fused weight has each key head's queries, key and value together. Most have all queries,
then all keys, then all values."""
FUSED_EITHER_WAY = r"query_key_value|\.wqkv\."
FUSED_IN_ORDER = ("chatglm",)
"""Of those whose names do not tell."""
FUSED_OTHERWISE = ("codegen", "moss", "deberta", "phi3small", "levit")
ROOT = (
    r"(?:(?:model|transformer|bert|distilbert|roberta|mpnet|vit|deit|dinov2|wav2vec2|hubert"
    r"|gpt_neox|text_model)\.)?"
)
"""What may come before any of transformers' paths."""
