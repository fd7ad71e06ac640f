"""Shapes that contradict `config.json`, for the architectures whose conventions are known."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.checks.measured import Measured
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Plain

MODEL_TYPES = frozenset(
    """
    bart bert camembert clip_text_model cohere deit detr dinov2 distilbert gemma gemma2 gemma3_text
    gpt2 gpt_neox granite hubert llama mbart mistral mixtral mpnet mt5 olmo olmo2 phi3 qwen2
    qwen2_moe qwen3 qwen3_moe roberta smollm3 stablelm starcoder2 t5 vit wav2vec2 whisper
    xlm-roberta
    """.split()  # noqa: SIM905
)

_LAYER = r"(?:(?:encoder|decoder|transformer)\.)?(?:layers?|h|block)\.#\."
_T5 = _LAYER + r"layer\.#\."
_BERT_ATTENTION = _LAYER + r"attention\.(?:self|attention)\."
# The sizes of each weight's axes, by its name after the model's own prefix.
_AXES = {
    r"(?:(?:en|de)coder\.)?(?:embed_tokens|embed_in|embed_out|wte|shared|lm_head)": "vocab hidden",
    r"embeddings\.(?:word_embeddings|token_embedding)": "vocab hidden",
    r"wpe|embeddings\.position_embeddings?": "positions hidden",
    r"norm|ln_f|final_layer_norm": "hidden",
    _LAYER + r"(?:input_layernorm|post_attention_layernorm|ln_#|output\.LayerNorm)": "hidden",
    _LAYER + r"(?:self_attn|attention)\.q_proj": "queries hidden",
    _LAYER + r"(?:self_attn|attention)\.[kv]_proj": "keys hidden",
    _LAYER + r"(?:self_attn|attention)\.(?:o|out)_proj": "hidden queries",
    _LAYER + r"mlp\.(?:gate_proj|up_proj|dense_h_to_#h)": "inner hidden",
    _LAYER + r"mlp\.(?:down_proj|dense_#h_to_h)": "hidden inner",
    _LAYER + r"attn\.c_attn": "hidden fused",
    _LAYER + r"attn\.c_proj": "queries hidden",
    r"h\.#\.mlp\.c_fc": "hidden inner",
    r"h\.#\.mlp\.c_proj": "inner hidden",
    _BERT_ATTENTION + r"(?:query|key|value)": "queries hidden",
    _LAYER + r"attention\.(?:[qkv]_lin|attn\.[qkv])": "queries hidden",
    _LAYER + r"attention\.(?:output\.dense|out_lin|attn\.o)": "hidden queries",
    _LAYER + r"(?:intermediate\.dense|ffn\.lin1|feed_forward\.intermediate_dense)": "inner hidden",
    _LAYER + r"(?:output\.dense|ffn\.lin2|feed_forward\.output_dense)": "hidden inner",
    r"encoder\.layers\.#\.fc1": "encoder_inner hidden",
    r"encoder\.layers\.#\.fc2": "hidden encoder_inner",
    r"decoder\.layers\.#\.fc1": "decoder_inner hidden",
    r"decoder\.layers\.#\.fc2": "hidden decoder_inner",
    _T5 + r"(?:Self|EncDec)Attention\.[qkv]": "queries hidden",
    _T5 + r"(?:Self|EncDec)Attention\.o": "hidden queries",
    _T5 + r"DenseReluDense\.wi(?:_#)?": "inner hidden",
    _T5 + r"DenseReluDense\.wo": "hidden inner",
}
_ROOT = (
    r"(?:(?:model|transformer|bert|distilbert|roberta|mpnet|vit|deit|dinov2|wav2vec2|hubert"
    r"|gpt_neox|text_model)\.)?"
)
_KEYS = {
    "vocab": ("vocab_size",),
    "hidden": ("hidden_size", "n_embd", "d_model", "dim"),
    "positions": ("n_positions", "max_position_embeddings"),
    "inner": ("intermediate_size", "n_inner", "d_ff", "hidden_dim"),
    "encoder_inner": ("encoder_ffn_dim",),
    "decoder_inner": ("decoder_ffn_dim",),
    "heads": ("num_attention_heads", "num_heads"),
    "key_heads": ("num_key_value_heads",),
    "head": ("head_dim", "d_kv"),
    "layers": ("num_hidden_layers", "n_layer", "n_layers"),
}
_MARKERS = tuple(f"config.{key}" for key in ("model_type", "vocab_size", *_KEYS["hidden"]))
_COMPONENT = re.compile(r"|(?!config\.)[^.]+\.")
_NUMBER = re.compile(r"(?<=\.)[0-9]{1,9}(?=\.)")


class _Size(NamedTuple):
    length: int
    keys: tuple[str, ...]
    """Each as "hidden_size is 768"."""


def config_shapes(tensors: Sequence[Measured], metadata: Mapping[str, Plain]) -> Iterator[Finding]:
    """One finding for each set of the config's values that shapes contradict."""
    configs = _configs(metadata)
    for prefix in sorted(prefix for prefix, sizes in configs.items() if sizes):
        for key in (key for keys in _KEYS.values() for key in keys):
            value = metadata.get(f"{prefix}config.{key}")
            if isinstance(value, str | float) and not _length_in(value):
                message = f"{key} is {value!r} in {_file(prefix)}, so no shape is held against it."
                yield Finding("config_shape", "info", (), message)
    faults, surplus = defaultdict(list), defaultdict(list)
    for tensor in tensors if any(configs.values()) else ():
        array, (prefix, axes) = tensor.entry.array, _place(tensor, configs)
        sizes = configs.get(prefix, {})
        layer = _NUMBER.search(tensor.name, len(prefix)) if axes and "layers" in sizes else None
        if layer and int(layer[0]) >= sizes["layers"].length:
            surplus[prefix].append(tensor.name)
        if not axes or not all(axis in sizes for axis in axes):
            continue
        expected = tuple(sizes[axis].length for axis in axes)
        if array.shape != expected:
            wrong = [a for at, a in enumerate(axes) if array.shape[at : at + 1] != (expected[at],)]
            keys = sorted({key for axis in wrong or axes for key in sizes[axis].keys})
            faults[prefix, tuple(keys)].append((tensor.name, array.shape, expected))
    for (prefix, told), found in faults.items():
        name, shape, expected = found[0]
        others = f" (with {text.counted(len(found) - 1, 'more tensor')})" if found[1:] else ""
        cause = "a config from another model, or a resize that was not saved to it"
        if shape == expected[::-1]:
            cause = "a conversion that missed a transposition"
        message = (
            f"{name} contradicts {_file(prefix)}{others}: it is "
            f"{text.shape(shape)}, but {' and '.join(told)}, which makes it "
            f"{text.shape(expected)}. That usually comes from {cause}."
        )
        yield Finding("config_shape", "warning", tuple(name for name, _, _ in found), message)
    for prefix, names in surplus.items():
        message = (
            f"{names[0]} lies beyond the last layer of {_file(prefix)}, where "
            f"{configs[prefix]['layers'].keys[0]}, and would not be loaded. That usually comes "
            "from a config of a smaller model."
        )
        yield Finding("config_shape", "warning", tuple(names), message)


def unchecked_configs(weights: Sequence[Measured], metadata: Mapping[str, Plain]) -> Iterator[str]:
    """A sentence for each config that some of these weight matrices were not held against."""
    configs, left = _configs(metadata), Counter[str]()
    for tensor in weights if configs else ():
        prefix, axes = _place(tensor, configs)
        left[prefix] += not (axes and configs.get(prefix, {}).keys() >= set(axes))
    for prefix, sizes in sorted(configs.items()):
        if left[prefix]:
            why = "the layout is not known"
            if not sizes:
                kind = metadata.get(f"{prefix}config.model_type", "this model")
                why = f"the architecture of {kind} is not known"
            shapes = text.counted(left[prefix], "tensor's shape was", "tensors' shapes were")
            yield f"{shapes} not held against {_file(prefix)}, since {why}."


def _configs(metadata: Mapping[str, Plain]) -> dict[str, dict[str, _Size]]:
    """By the prefix of their tensors."""
    return {
        prefix: _sizes(metadata, f"{prefix}config.")
        for prefix in {key.rpartition("config.")[0] for key in metadata if key.endswith(_MARKERS)}
        if _COMPONENT.fullmatch(prefix)
    }


def _place(tensor: Measured, prefixes: Container[str]) -> tuple[str, tuple[str, ...]]:
    """The prefix of its config, and the names of its axes if they are known."""
    part, dtype = tensor.name[: tensor.name.find(".") + 1], tensor.entry.array.dtype
    prefix = part if part in prefixes else ""
    is_plain = kind_of(dtype) is Kind.FLOAT and dtype.itemsize > 1
    # An ONNX graph, whose tensors have notes, lays weights out as it pleases.
    if not is_plain or tensor.entry.packed or tensor.entry.note:
        return prefix, ()
    return prefix, _axes_of(_NUMBER.sub("#", tensor.name.removeprefix(prefix)))


def _file(prefix: str) -> str:
    return f"{prefix.replace('.', '/')}config.json"


@lru_cache(maxsize=4096)
def _axes_of(name: str) -> tuple[str, ...]:
    if name.endswith(".weight") and (match := _weights().fullmatch(name.removesuffix(".weight"))):
        return tuple(list(_AXES.values())[(match.lastindex or 1) - 1].split())
    return ()


@lru_cache(maxsize=1)
def _weights() -> re.Pattern[str]:
    spelled = (re.sub(r"(?<!\\\.)#", "[0-9]", pattern) for pattern in _AXES)
    return re.compile(f"{_ROOT}(?:{'|'.join(f'({pattern})' for pattern in spelled)})")


def _sizes(metadata: Mapping[str, Plain], prefix: str) -> dict[str, _Size]:
    model_type = metadata.get(f"{prefix}model_type")
    if f"{prefix}auto_map.AutoConfig" in metadata or not (
        model_type is None or str(model_type) in MODEL_TYPES
    ):
        return {}
    sizes: dict[str, _Size] = {}
    for name, keys in _KEYS.items():
        # A config of no known type may mean anything by the less common names.
        for key in keys if model_type else keys[:1]:
            if length := _length_in(metadata.get(prefix + key)):
                sizes.setdefault(name, _Size(length, (f"{key} is {length:,}",)))
    if metadata.get(f"{prefix}is_encoder_decoder"):  # Its two stacks need not be equally deep.
        sizes.pop("layers", None)
    if hidden := sizes.get("hidden"):
        if model_type == "gpt2":
            sizes.setdefault("inner", _Size(4 * hidden.length, hidden.keys))
        if not any(key.startswith(f"{prefix}pruned_heads.") for key in metadata):
            sizes |= _attention_sizes(sizes, hidden)
            sizes["fused"] = _Size(3 * hidden.length, hidden.keys)
    return sizes


def _length_in(value: Plain) -> int:
    """0 unless it is a whole number above 0, however that is written."""
    number = number_in(value) or 0.0
    return int(number) if number > 0 and number.is_integer() else 0


def _attention_sizes(sizes: Mapping[str, _Size], hidden: _Size) -> dict[str, _Size]:
    heads, key_heads, head = (sizes.get(name) for name in ("heads", "key_heads", "head"))
    if heads is None:
        return {} if head or key_heads else {"queries": hidden, "keys": hidden}
    queries = _Size(heads.length * head.length, heads.keys + head.keys) if head else hidden
    if key_heads is None:
        return {"queries": queries, "keys": queries}
    width = head or _Size(hidden.length // heads.length, hidden.keys + heads.keys)
    keys = _Size(key_heads.length * width.length, key_heads.keys + width.keys)
    return {"queries": queries, "keys": keys}
