"""What a config implies for the GGUF keys that are no `Term`, by llama.cpp's `conversion/*.py`."""

import math
from collections.abc import Iterator

from tensorloupe.anatomy.settings.defaults import defaults_of
from tensorloupe.anatomy.settings.settings import Given, Settings
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.formats.gguf.header import whole_list

_COPIED = {
    "ssm.group_count": "n_groups mamba_n_groups linear_num_key_heads",
    "ssm.state_size": "state_size mamba_d_state ssm_state_size linear_key_head_dim",
    "ssm.conv_kernel": "conv_kernel mamba_d_conv linear_conv_kernel_dim",
    "attention.kv_lora_rank": "kv_lora_rank",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "leading_dense_block_count": "first_k_dense_replace",
    "expert_shared_count": "n_shared_experts",
}
_SIGMOID = ("deepseek_v3", "deepseek_v32", "glm4_moe", "glm4_moe_lite", "dots1")
"""Their gating is fixed in the code."""
_ENCODERS = ("bert", "camembert", "distilbert", "roberta", "xlm-roberta", "modernbert")
_GEMMA3_PERIOD = 6


def implied(config: Settings, architecture: str) -> Iterator[tuple[str, Given]]:
    """Each key after the architecture, with the value that it should have if it is there."""
    stated = config.stated
    kind = stated["model_type"].value if "model_type" in stated else ""
    for key, names in _COPIED.items():
        given = next((stated[name] for name in names.split() if name in stated), None)
        if given and given.whole:
            yield key, given
    if kind in _SIGMOID and Term.GATING not in config.known:
        yield Term.GATING.in_gguf, Given("the number of its gating, a sigmoid,", 2)
    if kind in _ENCODERS and not config["is_decoder"]:
        yield "attention.causal", Given("causal attention", False)
    if architecture == "mamba":
        yield "ssm.dt_b_c_rms", Given("the norm of dt, B and C", kind == "falcon_mamba")
    if sections := stated.get("rope.mrope_section"):
        yield (
            "rope.dimension_sections",
            sections._replace(value=[*whole_list(sections.value), 0, 0][:4]),
        )
    if any(kinds := _sliding(config)):
        yield "attention.sliding_window_pattern", Given("which layers slide", list(kinds))
    if architecture == "gemma4" and (width := stated.get("head_dim")):
        yield from (
            (key, width) for key in ("rope.dimension_count_swa", "attention.key_length_swa")
        )
    if architecture == "phi3" and (factor := _long_rope_factor(config)):
        yield "rope.scaling.attn_factor", Given("the factor that its long rotation gives", factor)


def not_recorded(config: Settings, gguf: Settings) -> Iterator[Given]:
    """The config's settings that llama.cpp fixes otherwise in its code, as far as is known."""
    stated = config.stated
    defaults = defaults_of(str(stated["model_type"].value)) if "model_type" in stated else None
    for key in ("hidden_act", "hidden_activation", "activation_function"):
        usual, given = (defaults or {}).get(key), stated.get(key)
        is_alike = given and all("gelu" in str(each) for each in (usual, given.value))
        is_known = any("activation" in each for each in gguf.stated)
        if (
            usual
            and given
            and given.value not in (usual, None, "swish")
            and not (is_alike or is_known)
        ):
            yield given
    if gguf.architecture == "gemma3":
        scalar, heads = stated.get("query_pre_attn_scalar"), config.count(Term.HEADS)
        widths = gguf.count(Term.HEAD_WIDTH), heads and config.count(Term.CHANNELS) // heads
        if scalar and scalar.whole not in widths:
            yield scalar
        sliding = _sliding(config)
        fixed = [
            (at + 1) % _GEMMA3_PERIOD > 0 and Term.WINDOW in gguf.known
            for at in range(len(sliding))
        ]
        if sliding != fixed and gguf["attention.sliding_window_pattern"] is None:
            yield stated["layer_types"]


def _sliding(config: Settings) -> list[bool]:
    kinds = config.stated.get("layer_types")
    return [each == "sliding_attention" for each in whole_list(kinds.value)] if kinds else []


def _long_rope_factor(config: Settings) -> float:
    stated, key = config.stated, "original_max_position_embeddings"
    given, kind = stated.get(f"rope.{key}") or stated.get(key), stated.get("rope.rope_type")
    trained = (given and number_in(given.value)) or 0
    if trained <= 1 or not kind or kind.value not in ("longrope", "su"):
        return 0.0
    scale = config.count(Term.POSITIONS) / trained
    return math.sqrt(1 + math.log(scale) / math.log(trained)) if scale > 1 else 1.0
