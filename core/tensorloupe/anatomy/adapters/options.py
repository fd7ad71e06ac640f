"""What an adapter's options say about merging it. What is not known to be harmless stops that."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from tensorloupe.anatomy.adapters.factors import Factors
from tensorloupe.anatomy.settings.values import is_set, number_in
from tensorloupe.formats.common.documents import flattened
from tensorloupe.tensor.dtypes import as_reals
from tensorloupe.tensor.snapshot import Plain, Snapshot

_PLAIN_STARTS = ("true", "false", "gaussian", "eva", "orthogonal")
"""The other values of `init_lora_weights` take a part out of the base model when they load."""
_UNDERSTOOD = re.compile(
    r"(peft_type|init_lora_weights|lora_alpha|alpha_pattern|r|rank_pattern|use_rslora|bias"
    r"|fan_in_fan_out|(target|exclude)_modules|layers_\w+|modules_to_save|lora_dropout|task_type"
    r"|base_model_name_or_path|revision|auto_mapping|inference_mode|\w*version|megatron_core"
    r"|qalora_group_size|eva_config|runtime_config|ensure_weight_tying|merge_weights"
    r"|lora\.alpha|type|unsloth\w*)(\.|$)"
)
_OFF: tuple[Plain, ...] = (None, False, "", [])
_MOST_REPEATS, _LONGEST_PATTERN, _LONGEST_NAME = 3, 400, 200
_REPEAT = re.compile(r"[*+?{]")
_REPEATED_GROUP = re.compile(r"\)[*+{]")


def method_of(snapshot: Snapshot) -> str:
    """How it departs from plain LoRA, in its config's words; nothing if it does not."""
    options = _options(snapshot)
    kind, start = options.get("peft_type", "LORA"), options.get("init_lora_weights", True)
    if str(kind).upper() != "LORA":
        return str(kind)
    if str(start).lower() not in _PLAIN_STARTS:
        return f"LoRA with init_lora_weights “{start}”"
    used = (key for key, value in options.items() if value not in _OFF)
    unknown = sorted({key.partition(".")[0] for key in used if not _UNDERSTOOD.match(key)})
    return f"LoRA with {' and '.join(unknown)}" if unknown else ""


def is_turned(snapshot: Snapshot) -> bool:
    return is_set(_options(snapshot).get("fan_in_fan_out"))


def scale_of(snapshot: Snapshot, factors: Factors) -> float | None:
    """What the product of the factors is multiplied by, if that is known."""
    options = _options(snapshot, factors.stem)
    stored = snapshot.entries.get(f"{factors.stem}.alpha")
    if stored and stored.array.size == 1:
        alpha = number_in(float(as_reals(stored.array.run(0, 1))[0]))
    elif "lora.alpha" in options:  # llama.cpp takes 0 to mean no scaling.
        alpha = number_in(options["lora.alpha"] or factors.rank)
    elif options or factors.stem.startswith("base_model.") or factors.up.endswith("lora_b"):
        alpha = _alpha(options, factors.module)
    else:  # Kohya's and diffusers' files need no config: their loaders then scale by 1.
        alpha = factors.rank
    is_stabilised = is_set(options.get("use_rslora"))
    return alpha and alpha / (math.sqrt(factors.rank) if is_stabilised else factors.rank)


def _options(snapshot: Snapshot, stem: str = "") -> Mapping[str, Plain]:
    """From `adapter_config.json`, GGUF's keys, or diffusers' header, which has each component's."""
    metadata = snapshot.metadata
    if isinstance(header := metadata.get("lora_adapter_metadata"), str):
        found, component = _header(header), f"{stem.partition('.')[0]}." if stem else ""
        own = {k.partition(".")[2]: v for k, v in found.items() if k.startswith(component)}
        return found if "lora_alpha" in found or not own else own
    return {k.removeprefix("adapter."): v for k, v in metadata.items() if k.startswith("adapter.")}


@lru_cache(maxsize=2)
def _header(written: str) -> Mapping[str, Plain]:
    with suppress(ValueError, RecursionError):
        return flattened(json.loads(written))
    return {"lora_alpha": None}


def _alpha(options: Mapping[str, Plain], module: str) -> float | None:
    """PEFT takes the first key of `alpha_pattern` that matches the end of the module's name."""
    patterns = {
        k.partition(".")[2]: v for k, v in options.items() if k.startswith("alpha_pattern.")
    }
    if module in patterns:
        return number_in(patterns[module])
    for pattern, value in patterns.items():
        # One from a file could take for ever to match.
        is_slow = len(_REPEAT.findall(pattern)) > _MOST_REPEATS or _REPEATED_GROUP.search(pattern)
        if is_slow or pattern.count("(") > 2 * _MOST_REPEATS:
            return None
        if len(pattern) > _LONGEST_PATTERN or len(module) > _LONGEST_NAME:
            return None
        try:
            if re.match(rf"(.*\.)?({pattern})$", module):
                return number_in(value)
        except re.error:
            return None
    return number_in(options.get("lora_alpha"))
