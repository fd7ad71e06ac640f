"""Rotary positions as the frequencies that they come to, from keys or from tensors."""

import math
from collections.abc import Mapping

import numpy as np

from tensorloupe.anatomy.settings.defaults import defaults_of
from tensorloupe.anatomy.settings.settings import Settings
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.formats.gguf.header import whole_list
from tensorloupe.tensor.dtypes import Array, as_reals, is_numeric
from tensorloupe.tensor.snapshot import Plain, Snapshot

USUAL_BASE = 10_000.0
SHORT, LONG = "short", "long"
"""Some models turn to other frequencies once a text is longer than they were trained on."""
_BY_LAYER = ("per_layer_config.", "global_head_dim", "rope.sliding_attention.")
_WIDEST = 4096
_IN_GGUF = {
    "rope_type": "scaling.type",
    "rope_theta": "freq_base",
    "factor": "scaling.factor",
    "original_max_position_embeddings": "scaling.original_context_length",
    "beta_fast": "scaling.yarn_beta_fast",
    "beta_slow": "scaling.yarn_beta_slow",
}


def width_of(settings: Settings) -> int:
    """How many of each head's values rotate. 0 if that is not sure."""
    if width := settings.count(Term.ROTARY_WIDTH):
        return width
    heads = settings.count(Term.HEADS)
    head = settings.count(Term.HEAD_WIDTH) or (heads and settings.count(Term.CHANNELS) // heads)
    if settings.architecture:
        return head
    defaults = _defaults(settings)
    by_layer = any(key.startswith(_BY_LAYER) for key in settings.stated)
    if defaults is None or by_layer:
        return 0
    if Term.HEAD_WIDTH not in settings.known:
        head = int(number_in(defaults.get("head_dim")) or head)
    return int(head * (number_in(_value(settings, "partial_rotary_factor")) or 1))


def frequencies(settings: Settings, snapshot: Snapshot, width: int) -> dict[str, Array] | None:
    """Radians per position, for each pair of values. None for a way that is not known."""
    if not 0 < width <= _WIDEST or not (settings.architecture or _value(settings, "rope_theta")):
        return None

    def number(key: str, default: float = math.nan) -> float:
        return number_in(_value(settings, key)) or default

    based = settings.known.get(Term.ROTARY_BASE)
    base = (based and number_in(based.value)) or number("rope_theta", USUAL_BASE)
    kind = _value(settings, "rope_type") or ("linear" if settings.architecture else "default")
    factor, trained = number("factor", 1.0), number("original_max_position_embeddings")
    if math.isnan(trained):
        trained = settings.count(Term.POSITIONS)
    pairs = np.arange(width // 2)
    with np.errstate(all="ignore"):
        plain = np.float64(base) ** (-2 * pairs / width)
        turns = trained * plain / (2 * math.pi)
        if kind in ("default", "none", "dynamic", "mrope", "longrope", "su"):
            kept: Array | float = 1.0
        elif kind == "linear":
            kept = 0.0
        elif kind == "llama3":
            low, high = number("low_freq_factor", 1), number("high_freq_factor", 4)
            kept = np.clip((turns - low) / max(high - low, 1e-9), 0, 1)
        elif kind == "yarn":
            fast, slow = (
                width * np.log(trained / (2 * math.pi * beta)) / (2 * np.log(base))
                for beta in (number("beta_fast", 32), number("beta_slow", 1))
            )
            fast, slow = max(np.floor(fast), 0), min(np.ceil(slow), width - 1)
            kept = 1 - np.clip((pairs - fast) / max(slow - fast, 1e-3), 0, 1)
        elif kind == "proportional":
            plain = plain * (pairs < int(number("partial_rotary_factor", 1) * width) // 2)
            kept = 0.0
        else:
            return None
        scaled = plain * (kept + (1 - kept) / factor)
        divisors = {length: _divisors(settings, snapshot, length) for length in (SHORT, LONG)}
        if any(each.size not in (1, pairs.size) for each in divisors.values()):
            return None
        return {length: scaled / each for length, each in divisors.items()}


def _divisors(settings: Settings, snapshot: Snapshot, length: str) -> Array:
    if not settings.architecture:
        listed = whole_list(_value(settings, f"{length}_factor"))
        return np.array([number_in(each) or math.nan for each in listed] or [1.0])
    for name in (f"rope_factors_{length}.weight", "rope_freqs.weight"):
        array = entry.array if (entry := snapshot.entries.get(name)) else None
        if array is not None and array.size <= _WIDEST and is_numeric(array.dtype):
            return as_reals(array.values()).reshape(-1)
    return np.ones(1)


def _value(settings: Settings, key: str) -> Plain:
    if settings.architecture:
        return settings[f"rope.{_IN_GGUF[key]}"] if key in _IN_GGUF else None
    given = settings.stated.get(f"rope.{key}") or settings.stated.get(key)
    if given or (key != "rope_theta" and "rope.rope_type" in settings.stated):
        return given.value if given else None
    return (_defaults(settings) or {}).get(f"rope.{key}")


def _defaults(settings: Settings) -> Mapping[str, Plain] | None:
    kind = settings.stated.get("model_type")
    is_stock = settings["auto_map.AutoConfig"] is None
    return defaults_of(str(kind.value)) if kind and is_stock else None
