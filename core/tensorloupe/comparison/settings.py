"""The settings that `config.json` and GGUF both keep, and the rules about them.

Right weights give wrong answers under a wrong rotary base, epsilon or vocabulary. A fine-tune may
change these on purpose, so none of the findings is critical.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorloupe.checks.config_values import number_in
from tensorloupe.comparison import conventions
from tensorloupe.comparison.evidence import Evidence
from tensorloupe.formats.tokens import vocabulary_of
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, FindingKind
from tensorloupe.tensor.snapshot import Snapshot

ANOTHER_MODEL = ("setting", "vocabulary")
"""With findings of these kinds, the same weights are not the same model."""

_ROPE_BASE, _USUAL_ROPE_BASE = "rope.freq_base", 10_000
_EPSILONS = "layer_norm_eps layer_norm_epsilon norm_epsilon"
# By GGUF's key after the architecture: the config's keys.
_DECISIVE = {
    _ROPE_BASE: "rope_theta rope_parameters.rope_theta rotary_emb_base",
    "rope.scaling.factor": "rope_scaling.factor rope_parameters.factor",
    "attention.layer_norm_rms_epsilon": f"rms_norm_eps norm_eps {_EPSILONS}",
    "attention.layer_norm_epsilon": _EPSILONS,
    "attention.head_count": "num_attention_heads n_head n_heads num_heads",
    "attention.head_count_kv": "num_key_value_heads n_kv_heads",
    "expert_used_count": "num_experts_per_tok",
}
# The tensors tell where these are wrong, or converters change them on purpose.
_OTHERS = {
    "block_count": "num_hidden_layers n_layer num_layers",
    "context_length": "max_position_embeddings n_positions",
    "embedding_length": "hidden_size n_embd d_model",
    "feed_forward_length": "intermediate_size d_ff",
    "expert_count": "num_local_experts num_experts",
    "vocab_size": "vocab_size",
}
_FLOAT32_ERROR = 1e-6
_WORD_MARKS = re.compile(r"^##|[▁\s]")


class _Given(NamedTuple):
    key: str
    value: float

    def __str__(self) -> str:
        return f"{self.key} is {float(f'{self.value:.7g}'):,.12g}"


class Setting(NamedTuple):
    what: str
    """GGUF's key, after the architecture."""
    a: _Given
    b: _Given

    @property
    def agrees(self) -> bool:
        return math.isclose(self.a.value, self.b.value, rel_tol=_FLOAT32_ERROR)


def shared_settings(a: Snapshot, b: Snapshot) -> Iterator[Setting]:
    """Those that both sides give as a number, if one of them is GGUF."""
    if conventions.architecture(a) or conventions.architecture(b):
        for what in (*_DECISIVE, *_OTHERS):
            if (first := _lookup(a, what)) and (second := _lookup(b, what)):
                yield Setting(what, first, second)


def contradicted(evidence: Evidence) -> Iterator[Finding]:
    a, b = evidence.pairing.a, evidence.pairing.b
    if not evidence.is_conversion:
        return
    # Latent attention is stored as one head of keys.
    is_latent = any(key.endswith(".kv_lora_rank") for side in (a, b) for key in side.metadata)
    for each in shared_settings(a, b):
        is_decisive = each.what in _DECISIVE and not (is_latent and each.what.endswith("_kv"))
        if is_decisive and not each.agrees:
            message = f"{each.b} in B, but {each.a} in A. That changes the model's answers."
            yield _doubt("setting", message)
    for (name, gguf), (other_name, other) in ((("B", b), ("A", a)), (("A", a), ("B", b))):
        kind, base = conventions.architecture(gguf), _lookup(other, _ROPE_BASE)
        lacks_it = conventions.is_rotary(kind) and not _lookup(gguf, _ROPE_BASE)
        if lacks_it and base and base.value != _USUAL_ROPE_BASE:
            seen = f"{name} has no {kind}.{_ROPE_BASE}, so llama.cpp takes {_USUAL_ROPE_BASE:,}"
            yield _doubt("config", f"{seen}, but {base} in {other_name}.")


def misnumbered_tokens(evidence: Evidence) -> Iterator[Finding]:
    """Converters respell and pad tokens, so only one that stands in another's place counts."""
    sides = evidence.pairing.a, evidence.pairing.b
    if not (evidence.is_conversion and any("tokenizer.ggml.tokens" in s.metadata for s in sides)):
        return
    first, second = (vocabulary_of([side]) for side in sides)
    if not (first.stored and second.stored) or first.stored == second.stored:
        return
    a, b = first.all_spelled(), second.all_spelled()
    mine, theirs = ([_WORD_MARKS.sub("", token) for token in tokens] for tokens in (a, b))
    common = {*mine} & {*theirs} - {""}
    pairs = enumerate(zip(mine, theirs, strict=False))
    if wrong := [at for at, (x, y) in pairs if x != y and x in common and y in common]:
        at, count = wrong[0], text.counted(len(wrong), "token has", "tokens have")
        example = f"{at} is “{a[at]}” in A and “{b[at]}” in B"
        yield _doubt("vocabulary", f"{count} another number in B's vocabulary: {example}.")


def _lookup(snapshot: Snapshot, what: str) -> _Given | None:
    """Converters write 0 for what an architecture does not use."""
    names = (_DECISIVE | _OTHERS)[what].split()
    keys = [f"{root}.{name}" for root in ("config.text_config", "config") for name in names]
    if kind := conventions.architecture(snapshot):
        keys = [f"{kind}.{what}"]
    numbers = ((key, number_in(snapshot.metadata.get(key))) for key in keys)
    return next((_Given(key, number) for key, number in numbers if number), None)


def _doubt(kind: FindingKind, message: str) -> Finding:
    return Finding(kind, "warning", (), message)
