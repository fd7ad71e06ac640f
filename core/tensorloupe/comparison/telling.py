"""A comparison in a few sentences, as a colleague would put it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tensorloupe.comparison.conventions import architecture
from tensorloupe.comparison.moved_rows import MovedRows, is_unrelated
from tensorloupe.comparison.naming import layer_of
from tensorloupe.comparison.pairing import Pairing
from tensorloupe.comparison.pairs import Pair
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import is_integral
from tensorloupe.tensor.findings import Finding

_PHRASES = {
    "transpose": "transposed",
    "reshape": "reshaped",
    "slice": "cut from fused tensors",
    "overlap": "resized",
    "index": "taken from stacks",
    "batch_norm": "with BatchNorm folded in",
    "labels": "lined up by label",
    "lora": "adapted by LoRA",
}
_CAUSES = ("stale", "unrelated", "reordered", "scale", "offset", "setting", "vocabulary")
"""Warnings that say why a conversion differs."""
_CAVEATS = ("coarse", "config")
"""Those that say why the same model may give other answers."""
_NAMED = 3


def tally(pairing: Pairing, pairs: Sequence[Pair]) -> str:
    """100 changed, 5 only in A, 4 only in B."""
    statuses = Counter(pair.status for pair in pairs)
    counts = {
        "changed": statuses["changed"],
        "incomparable": statuses["incomparable"],
        "within tolerance": statuses["close"],
        "rounded": statuses["rounding"],
        "identical": statuses["identical"],
        "only in A": len(pairing.unexcused(0)),
        "only in B": len(pairing.unexcused(1)),
        "ignored": pairing.ignored,
    }
    return ", ".join(f"{n:,} {what}" for what, n in counts.items() if n) or "no tensors"


def sentence(
    verdict: str,
    pairing: Pairing,
    pairs: Sequence[Pair],
    findings: Sequence[Finding],
    moved: MovedRows | None,
) -> str:
    conversion = ", ".join(_conversion(pairing, pairs, findings))
    conversion = conversion and f"{conversion[0].upper()}{conversion[1:]}."
    warnings = [finding for finding in findings if finding.severity == "warning"]
    if verdict == "equivalent":
        caveats = [finding.message for finding in warnings if finding.kind in _CAVEATS][:1]
        return " ".join(["The same model.", conversion or f"{tally(pairing, pairs)}.", *caveats])
    parts = [f"{verdict.capitalize()}: {tally(pairing, pairs)}."]
    critical = [finding for finding in findings if finding.severity == "critical"]
    causes = critical or [finding for finding in warnings if finding.kind in _CAUSES]
    changes = [(pair.distance, pair.match.a) for pair in pairs if pair.status == "changed"]
    largest, name = max(changes, key=lambda change: change[0], default=(0.0, ""))
    if causes:
        more = text.counted(
            len(causes) - 1, "more critical finding" if critical else "more warning"
        )
        opening = "The tensors are identical." if verdict == "identical" else "Different:"
        counts = f"In all, {tally(pairing, pairs)}."
        parts = [f"{opening} {causes[0].message}", f"{more}." * (len(causes) > 1), counts]
    elif largest:
        parts += _whole(pairs)
        parts.append(f"The largest change is {text.percent(largest)}, in {name}.")
        parts += _frozen(pairs)
        parts += [_about_rows(moved)] if moved else []
    else:
        parts += [finding.message for finding in findings if finding.kind == "resized"][:1]
        for side, which in enumerate("AB"):
            if names := pairing.unexcused(side):
                parts.append(f"Only {which} has {text.listed(names, _NAMED)}.")
    return " ".join(filter(None, [*parts, conversion]))


def _conversion(
    pairing: Pairing, pairs: Sequence[Pair], findings: Sequence[Finding]
) -> Iterator[str]:
    matches = [pair.match for pair in pairs]
    kinds = Counter(kind for match in matches for kind in {step.kind for step in match.transforms})
    plain_a, plain_b = pairing.stock_a.weights, pairing.stock_b.weights
    if renamed := sum(plain_a[m.a].plain_name != plain_b[m.b].plain_name for m in matches):
        yield f"{text.counted(renamed, 'tensor')} renamed"
    yield from (f"{kinds[kind]:,} {phrase}" for kind, phrase in _PHRASES.items() if kinds[kind])
    for_llama_cpp = (
        " as llama.cpp expects" if architecture(pairing.a) or architecture(pairing.b) else ""
    )
    if kinds["rotary"] and all(finding.kind != "rotary" for finding in findings):
        yield f"Q and K reordered{for_llama_cpp}"
    if for_llama_cpp and any(
        step.kind == "offset" and step.is_undone for m in matches for step in m.transforms
    ):
        yield f"norms offset by 1{for_llama_cpp}"
    rounded = [(p.match, p.distance) for p in pairs if p.status == "rounding" and p.distance]
    quantized = [error for match, error in rounded if match.is_quantized]
    if quantized:
        ends = dict.fromkeys(f"{100 * error:.2g}" for error in (min(quantized), max(quantized)))
        yield f"quantization error {' to '.join(ends)} %"
    casts = Counter(match.types[1] for match, _ in rounded if not match.allowance)
    yield from (f"{text.counted(count, 'tensor')} cast to {name}" for name, count in casts.items())
    if close := sum(pair.status == "close" for pair in pairs):
        yield f"{close:,} within tolerance"
    tied = sum(reason.startswith("tied") for side in pairing.excused for reason in side.values())
    if tied:
        yield f"{text.counted(tied, 'tied duplicate')} on one side"


def _frozen(pairs: Sequence[Pair]) -> Iterator[str]:
    """What a fine-tune left alone, in whole layers where it can be put so."""
    still = [pair.match.a for pair in pairs if pair.status in ("identical", "rounding")]
    if not still or sum(pair.status == "changed" for pair in pairs) < 2:
        return
    moved = {layer_of(pair.match.a) for pair in pairs if pair.status == "changed"}
    groups = defaultdict(list)
    for name in still:
        groups[name if layer_of(name) in moved or not layer_of(name) else layer_of(name)].append(
            name
        )
    named = sorted(groups, key=lambda group: -len(groups[group]))[:_NAMED]
    more = len(still) - sum(len(groups[group]) for group in named)
    yield f"Unchanged: {', '.join(named)}{f' and {more:,} more' if more else ''}."


def _whole(pairs: Sequence[Pair]) -> Iterator[str]:
    """How far the model is from A. Counters would swamp the weights, and are left out."""
    weights = [(p, d) for p in pairs if (d := p.difference) and not is_integral(p.match.left.dtype)]
    if sum(pair.status == "changed" for pair, _ in weights) < 2:
        return
    distance = math.hypot(*(d.l2_distance for _, d in weights))
    norm = math.hypot(*(d.norm_a for _, d in weights))
    if 2 * sum(d.size for p, d in weights if is_unrelated(p)) > sum(d.size for _, d in weights):
        yield "Most values are unrelated, as in models that were trained apart."
    elif norm and 0 < distance / norm < math.inf:
        yield f"The weights moved by {text.percent(distance / norm)} in all."


def _about_rows(moved: MovedRows) -> str:
    named = (f"{row} “{token}”" if token else str(row) for row, token, _ in moved.leaders[:_NAMED])
    rows = f"{moved.changed:,} of {moved.match.left.shape[0]:,} rows"
    why = moved.trouble and f" {moved.trouble}"
    return f"In {moved.match.a}, {rows} changed, most of all {', '.join(named)}.{why}"
