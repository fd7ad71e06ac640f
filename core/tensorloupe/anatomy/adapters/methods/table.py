"""The methods that are merged. An option that is not known to be harmless stops that."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tensorloupe.anatomy.adapters.arrays import Change
from tensorloupe.anatomy.adapters.methods.adalora import adalora, adalora_scale
from tensorloupe.anatomy.adapters.methods.dora import LENGTHS
from tensorloupe.anatomy.adapters.methods.ia3 import ia3
from tensorloupe.anatomy.adapters.methods.loha import loha, loha_scale
from tensorloupe.anatomy.adapters.methods.lokr import lokr, lokr_scale
from tensorloupe.anatomy.adapters.methods.lora import lora, lora_scale
from tensorloupe.anatomy.adapters.methods.site import Refused, Site
from tensorloupe.anatomy.adapters.methods.starts import PLAIN_STARTS, STARTS
from tensorloupe.anatomy.adapters.methods.tokens import ROWS, tokens
from tensorloupe.anatomy.adapters.options import Options
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.text import listed


class Method(NamedTuple):
    kind: str
    """PEFT's `peft_type`."""
    merge: Callable[[Site, LazyArray], Change]
    """Takes the base's weight as a matrix with a row for each output. Raises `Refused`."""
    roles: str
    """A pattern for the roles of a module's tensors, sorted and joined by spaces, without alpha."""
    options: str = ""
    """A pattern for its own options that it obeys, or that only bear on training."""
    scale: Callable[[Site], float] | None = None


_LORA = (
    r"init_lora_weights|lora_(alpha|bias|dropout)|use_(rslora|dora)|target_parameters|lora|type"
    r"|trainable_token_indices|megatron_core|qalora_group_size|(eva|runtime)_config"
)
_ADALORA = _LORA + r"|(init|target)_r|beta[12]|deltaT|t(init|final)|total_step|orth_reg_weight"
_LYCORIS = r"alpha|init_weights|(rank|module)_dropout\w*|use_effective_conv2d|decompose_\w+"
_HADA = r"(hada_t1 hada_t2 )?hada_w1_a hada_w1_b hada_w2_a hada_w2_b"
_KRON = r"(lokr_t2 )?lokr_w1(_a lokr_w1_b)? lokr_w2(_a lokr_w2_b)?"

METHODS = (
    Method("LORA", lora, rf"down ({LENGTHS} )?up( up\.bias)?", _LORA, lora_scale),
    Method("ADALORA", adalora, "down lora_E up", _ADALORA, adalora_scale),
    Method("IA3", ia3, "ia3_l", "feedforward_modules|init_ia3_weights"),
    Method("LOHA", loha, _HADA, _LYCORIS, loha_scale),
    Method("LOKR", lokr, _KRON, _LYCORIS, lokr_scale),
    Method("TRAINABLE_TOKENS", tokens, ROWS, "token_indices|init_weights"),
)

_COMMON = (
    r"peft_type|r|(alpha|rank)_pattern|bias|fan_in_fan_out|(target|exclude)_modules|layers_\w+"
    r"|modules_to_(save|tie)|task_type|base_model_name_or_path|revision|auto_mapping|unsloth\w*"
    r"|inference_mode|\w*version|ensure_weight_tying|merge_weights"
)


def unknown_method(options: Options) -> str:
    """In its config's words; nothing if it is one that is merged."""
    kind, start = options.kind or "LORA", options["init_lora_weights"]
    if (method := next((each for each in METHODS if each.kind == kind), None)) is None:
        return kind
    name = "LoRA" if kind == "LORA" else kind
    if str(start).lower() not in (*PLAIN_STARTS, *(STARTS if kind == "LORA" else ())):
        return f"{name} with init_lora_weights “{start}”"
    unknown = (key for key in options.used if not re.fullmatch(f"{_COMMON}|{method.options}", key))
    return f"{name} with {names}" if (names := " and ".join(sorted(unknown))) else ""


def method_at(site: Site) -> Method:
    roles, kind = sorted({*site.module.parts} - {"alpha"}), site.options.kind
    for method in METHODS:
        is_allowed = kind in ("", method.kind) or method.merge is tokens
        if is_allowed and re.fullmatch(method.roles, " ".join(roles)):
            return method
    names = listed([site.module.parts[role].removeprefix(f"{site.module.stem}.") for role in roles])
    raise Refused(f"the adapter has {names} for a module, which is not {kind or 'a known method'}.")
