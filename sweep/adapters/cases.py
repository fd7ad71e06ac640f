"""The bases, and the adapters that are made for them."""

from typing import Any, NamedTuple


class Case(NamedTuple):
    base: str
    options: dict[str, Any]
    kind: str = "Lora"
    """What the name of PEFT's config class begins with."""
    dtype: str = "float32"
    """In which the base is loaded and merged."""
    added_tokens: int = 0
    loaded_as: str = ""
    """The model's class, if it is not the base's."""
    is_known: bool = True
    """If not, the right answer is `undecided`."""


BASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", "llama", {}),
    "llama-bf16": ("LlamaForCausalLM", "llama", {}),
    "llama-fine": ("LlamaForCausalLM", "llama", {}),
    "tied": ("LlamaForCausalLM", "llama", {"tie_word_embeddings": True}),
    "qwen2": ("Qwen2ForCausalLM", "qwen2", {}),
    "gpt2": ("GPT2LMHeadModel", "gpt2", {"n_positions": 16}),
    "bigcode": ("GPTBigCodeForCausalLM", "gpt_bigcode", {"n_positions": 16}),
    "bert": ("BertForMaskedLM", "bert", {"max_position_embeddings": 16}),
    "qwen3-moe": ("Qwen3MoeForCausalLM", "qwen3_moe", {"num_experts": 3}),
    "square-moe": (
        "Qwen3MoeForCausalLM",
        "qwen3_moe",
        {"num_experts": 3, "moe_intermediate_size": 16},
    ),
    "mixtral": ("MixtralForCausalLM", "mixtral", {}),
    "gpt-oss": ("GptOssForCausalLM", "gpt_oss", {"intermediate_size": 32}),
    "gemma3": ("Gemma3ForConditionalGeneration", "gemma3", {}),
    "resnet": (
        "ResNetModel",
        "resnet",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
    ),
}

_SOME = {"target_modules": ["q_proj", "v_proj", "down_proj"]}
_LORA = _SOME | {"r": 4, "lora_alpha": 12}
_ALL = _LORA | {"target_modules": "all-linear"}
_ENDS = _LORA | {"target_modules": ["embed_tokens", "lm_head", "q_proj"]}
_GPT2 = _LORA | {"target_modules": ["c_attn", "c_proj"]}
_CONV = {"target_modules": ["convolution"], "r": 2}
_LYCORIS = _SOME | {"r": 2, "alpha": 5}
_CORE = _CONV | {"alpha": 5, "use_effective_conv2d": True}
_PATTERNS = {
    "rank_pattern": {r"layers\.[12]\..*_proj": 2},
    "alpha_pattern": {".*v_proj": 3, "model.layers.0.self_attn.v_proj": 9},
}
_ADALORA = _SOME | {"init_r": 6, "target_r": 2, "lora_alpha": 9, "total_step": 4, "tfinal": 1}


def _experts(*names: str, **more: Any) -> dict[str, Any]:
    return _LORA | {"target_modules": [], "target_parameters": list(names)} | more


_BOTH = _experts("experts.gate_up_proj", "experts.down_proj")

CASES = {
    "lora": Case("llama", _ALL),
    "lora-bf16": Case("llama-bf16", _ALL, dtype="bfloat16"),
    "lora-cast-first": Case("llama-fine", _ALL, dtype="bfloat16"),
    "lora-f16": Case("llama-bf16", _ALL, dtype="float16"),
    "lora-widened": Case("llama-bf16", _ALL),
    "lora-bias": Case("qwen2", _LORA | {"target_modules": ["q_proj"], "lora_bias": True}),
    "lora-conv": Case("resnet", _CONV),
    "lora-conv1d": Case("gpt2", _GPT2),
    "lora-like-conv1d": Case("bigcode", _GPT2 | {"fan_in_fan_out": True}),
    "lora-vision": Case("gemma3", _LORA),
    "biases": Case("bert", _LORA | {"target_modules": ["query"], "bias": "all"}),
    "rslora-patterns": Case("llama", _LORA | _PATTERNS | {"use_rslora": True}),
    "targets-by-pattern": Case("llama", _LORA | {"target_modules": r".*\.[12]\..*(q|up)_proj"}),
    "layers": Case("llama", _LORA | {"layers_to_transform": [0, 2], "layers_pattern": "layers"}),
    "excluded": Case("llama", _LORA | {"exclude_modules": ["1.mlp.down_proj"]}),
    **{
        f"start-{start}": Case("llama", _LORA | {"init_lora_weights": start})
        for start in ("gaussian", "orthogonal", "mica", "nora", "pissa", "olora")
    },
    "pissa-bf16": Case("llama-bf16", _ALL | {"init_lora_weights": "pissa"}, dtype="bfloat16"),
    "pissa-conv1d": Case("gpt2", _GPT2 | {"init_lora_weights": "pissa"}),
    "pissa-head": Case(
        "llama", _LORA | {"target_modules": ["lm_head"], "init_lora_weights": "pissa"}
    ),
    "olora-conv1d": Case("gpt2", _GPT2 | {"init_lora_weights": "olora", "use_rslora": True}),
    "dora": Case("llama", _ALL | {"use_dora": True}),
    "dora-bf16": Case("llama-bf16", _ALL | {"use_dora": True}, dtype="bfloat16"),
    "dora-conv": Case("resnet", _CONV | {"use_dora": True}),
    "dora-conv1d": Case("gpt2", _GPT2 | {"use_dora": True}),
    "dora-embedding": Case("llama", _ENDS | {"use_dora": True}),
    "dora-pissa": Case("llama", _LORA | {"use_dora": True, "init_lora_weights": "pissa"}),
    "adalora": Case("llama", _ADALORA, "AdaLora"),
    "embedding": Case("llama", _ENDS),
    "embedding-grown": Case("llama", _ENDS, added_tokens=3),
    "embedding-tied": Case("tied", _ENDS),
    "embedding-kept-tied": Case("tied", _ENDS | {"ensure_weight_tying": True}),
    "head-tied": Case("tied", _LORA | {"target_modules": ["lm_head"]}),
    "saved": Case("llama", _LORA | {"modules_to_save": ["lm_head", "model.norm"]}),
    "saved-head-tied": Case("tied", _LORA | {"modules_to_save": ["lm_head"]}),
    "saved-embedding-tied": Case("tied", _LORA | {"modules_to_save": ["embed_tokens"]}),
    "saved-kept-tied": Case(
        "tied", _LORA | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}
    ),
    "classifier": Case(
        "llama", _LORA | {"task_type": "SEQ_CLS"}, loaded_as="LlamaForSequenceClassification"
    ),
    "tagger": Case(
        "bert",
        _LORA | {"target_modules": ["query"], "task_type": "TOKEN_CLS"},
        loaded_as="BertForTokenClassification",
    ),
    "grown": Case("tied", _LORA, added_tokens=3),
    "tokens": Case("llama", _LORA | {"trainable_token_indices": [30, 7, 31]}),
    "tokens-tied": Case("tied", _LORA | {"trainable_token_indices": [30, 7, 31]}),
    "tokens-by-module": Case(
        "llama", _LORA | {"trainable_token_indices": {"embed_tokens": [5, 2], "lm_head": [9]}}
    ),
    "tokens-alone": Case("llama", {"token_indices": [4, 1]}, "TrainableTokens"),
    "experts": Case("qwen3-moe", _BOTH),
    "experts-patterns": Case(
        "qwen3-moe",
        _BOTH | {"rank_pattern": {"experts.down_proj": 2}, "alpha_pattern": {"gate_up_proj": 3}},
    ),
    "experts-by-old-names": Case(
        "qwen3-moe", _LORA | {"target_modules": ["gate_proj", "up_proj", "down_proj", "q_proj"]}
    ),
    "experts-square": Case("square-moe", _experts("experts.gate_up_proj")),
    "experts-mixtral": Case("mixtral", _experts("gate_up_proj", "down_proj", "gate.weight")),
    "experts-turned": Case("gpt-oss", _BOTH),
    "experts-turned-square": Case("gpt-oss", _experts("experts.down_proj")),
    "ia3": Case("qwen2", _SOME | {"feedforward_modules": ["down_proj"]}, "IA3"),
    "ia3-conv1d": Case(
        "gpt2", {"target_modules": ["c_attn", "c_proj"], "feedforward_modules": []}, "IA3"
    ),
    "loha": Case("llama", _LYCORIS | _PATTERNS, "LoHa"),
    "loha-conv": Case("resnet", _CONV, "LoHa"),
    "loha-core": Case("resnet", _CORE, "LoHa"),
    "lokr": Case("llama", _LYCORIS | {"decompose_both": True}, "LoKr"),
    "lokr-whole": Case("llama", _LYCORIS | {"r": 16}, "LoKr"),
    "lokr-conv": Case("resnet", _CONV, "LoKr"),
    "lokr-core": Case("resnet", _CORE | {"r": 1}, "LoKr"),
    "pissa-fast": Case("llama", _LORA | {"init_lora_weights": "pissa_niter_2"}, is_known=False),
    "vera": Case("llama", _SOME | {"r": 4}, "Vera", is_known=False),
    "oft": Case("llama", _SOME | {"oft_block_size": 8}, "OFT", is_known=False),
}
