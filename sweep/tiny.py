"""A tiny model of any architecture of transformers, with random weights."""

import dataclasses
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

LAYERS, TOKENS = 4, 272
_MOST_VALUES = 20_000_000

# Unequal where they can be, so that taking one for another shows.
_SIZES = {
    TOKENS: "vocab_size unpadded_vocab_size vocab_size_per_layer_input",
    32: "hidden_size n_embd d_model dim embedding_size embed_dim out_hidden_size text_hidden_size "
    "audio_hidden_size projection_dim vision_output_dim projector_input_dim projector_output_dim",
    48: "intermediate_size n_inner d_ff hidden_dim ffn_hidden_size block_ff_dim ffn_dim "
    "intermediate_size_mlp dense_intermediate_size prefix_dense_intermediate_size",
    24: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "moe_shared_expert_intermediate_size q_lora_rank",
    16: "kv_lora_rank sliding_window index_head_dim global_head_dim",
    12: "v_head_dim qk_nope_head_dim",
    8: "head_dim d_kv qk_rope_head_dim linear_key_head_dim linear_value_head_dim state_size "
    "mamba_d_state ssm_state_size mamba_n_heads mamba_num_heads mamba_d_head mamba_head_dim "
    "linear_head_dim hidden_size_per_layer_input laurel_rank swa_head_dim",
    LAYERS: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers "
    "num_attention_heads n_head n_heads num_heads linear_num_value_heads time_step_rank "
    "mamba_dt_rank index_n_heads encoder_attention_heads linear_num_heads",
    3: "num_experts num_local_experts n_routed_experts moe_num_experts",
    2: "num_key_value_heads num_kv_heads linear_num_key_heads num_experts_per_tok "
    "num_experts_per_token moe_topk moe_k n_groups mamba_n_groups top_k_experts",
    1: "n_group topk_group first_k_dense_replace num_dense_layers",
    0: "num_kv_shared_layers num_nextn_predict_layers",
}
_SIZE_OF = {key: size for size, keys in _SIZES.items() for key in keys.split()}


def config_of(model_type: str, **given: Any) -> transformers.PreTrainedConfig:
    kind = transformers.CONFIG_MAPPING[model_type]
    return kind(**_shrunk(kind(), given))


def _shrunk(usual: transformers.PreTrainedConfig, given: dict[str, Any]) -> dict[str, Any]:
    small: dict[str, Any] = {}
    is_text = usual.get_text_config() is usual
    layers = vars(usual).get("num_hidden_layers", 0) if is_text else 0
    for field in dataclasses.fields(usual):
        key, value = field.name, vars(usual).get(field.name)
        if isinstance(value, transformers.PreTrainedConfig):
            is_main = value is usual.get_text_config()
            inner = _shrunk(value, given if is_main else {"depth": 1})
            small[key] = inner | ({"model_type": value.model_type} if value.model_type else {})
        elif isinstance(value, list | tuple) and len(value) == layers > LAYERS:
            small[key] = [*value[: LAYERS // 2], *value[-LAYERS // 2 :]]
        elif key == "per_layer_config":
            continue
        elif key.endswith("token_id") and value is not None:
            small[key] = {"pad": 0, "bos": 1, "eos": 2}.get(key[:3], 3)
        elif key in _SIZE_OF and (isinstance(value, int) or key == "num_key_value_heads"):
            small[key] = _SIZE_OF[key] if value or _SIZE_OF[key] == 0 else value
    rotary = vars(usual).get("rope_parameters") or {}
    if "head_dim" in small and "'partial_rotary_factor': 0.25" in str(rotary):
        small["head_dim"] = 16  # So that more than one pair of values rotates.
    if "kv_lora_rank" in small:  # Latent attention has no groups.
        small["num_key_value_heads"] = small.get("num_attention_heads", 4)
        small.pop("head_dim", None)
    return small | given if is_text else small


def save(name: str, config: transformers.PreTrainedConfig, folder: Path) -> None:
    """`name` is that of the model's class. No tensor keeps a constant start."""
    kind = getattr(transformers, name)
    with torch.device("meta"):
        if (count := kind(config).num_parameters()) > _MOST_VALUES:
            raise ValueError(f"It still has {count:,} values.")
    torch.manual_seed(0)
    model = kind(config)
    with torch.no_grad():
        for key, tensor in model.state_dict().items():
            if tensor.is_floating_point() and "inv_freq" not in key:
                is_gain = tensor.dim() == 1 and bool((tensor == 1).all())
                # In coarse steps, so that the files pack well.
                tensor.normal_(float(is_gain), 0.1).mul_(128).round_().div_(128)
    model.save_pretrained(folder)
    _save_tokenizer(folder)


def _save_tokenizer(folder: Path) -> None:
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = [("a", letter) for letter in "bcdefghijklm"]
    special = ["<pad>", "<s>", "</s>", "<unk>"]
    listed = [*special, *letters, *map("".join, merges)]
    model = tokenizers.models.BPE({token: at for at, token in enumerate(listed)}, merges)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    named = dict(zip(("pad_token", "bos_token", "eos_token", "unk_token"), special, strict=True))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **named).save_pretrained(
        folder
    )
