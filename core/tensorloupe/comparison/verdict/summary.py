"""A comparison in a few sentences, as a colleague would put it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress

from tensorloupe.anatomy.names.patterns import layer_of
from tensorloupe.comparison.pairs.conventions import is_known
from tensorloupe.comparison.pairs.moved_rows import MovedRows, is_unrelated
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import is_integral
from tensorloupe.tensor.findings import Finding

_PHRASES = {
    "transpose": "transposed",
    "reshape": "reshaped",
    "regroup": "regrouped by head",
    "minus_exp": "turned into −exp",
    "slice": "cut from fused tensors",
    "overlap": "resized",
    "index": "taken from stacks",
    "batch_norm": "with BatchNorm folded in",
    "norm_offset": "with a norm's offset folded in",
    "hard_sigmoid": "with a hard sigmoid's shift folded in",
    "channel_factors": "rescaled by factors that cancel",
    "labels": "lined up by label",
    "lora": "adapted by LoRA",
    "adapter": "adapted",
}
_CAUSES = ("stale", "unrelated", "reordered", "scale", "offset", "adapter")
"""Warnings that say why a conversion differs."""
_CAVEATS = ("coarse", "config", "adapter")
"""Those that say why the same model may give other answers."""
_NAMED = 3
_NOTHING_HIDDEN = 0.001
"""Where rounding cannot hide a larger change than this in a tensor, the model is the same."""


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


def sentence(comparison: Comparison) -> str:
    return " ".join(sentences(comparison))


def sentences(comparison: Comparison) -> list[str]:
    """The verdict, with what a reader would ask next."""
    pairing, pairs, findings = comparison.pairing, comparison.in_order, comparison.findings
    conversion = ", ".join(_conversion(pairing, pairs, findings))
    conversion = conversion and f"{conversion[0].upper()}{conversion[1:]}."
    counts = f"{tally(pairing, pairs)}."
    budget = [finding.message for finding in findings if finding.kind == "over_budget"]
    caveats = [f.message for f in findings if f.severity == "warning" and f.kind in _CAVEATS][:1]
    if comparison.verdict == "undecided":
        first, *others = comparison.reasons
        more = f"There {'are' if others[1:] else 'is'} {text.counted(len(others), 'more reason')}."
        parts = [f"Undecided: {first}", more * bool(others), f"In all, {counts}"]
    elif comparison.verdict == "different":
        parts = [*_difference(comparison, counts), conversion]
    elif comparison.verdict == "identical":
        parts = [f"Identical: {counts}", *comparison.behaviour.unchecked]
    else:
        hidden = list(_hidden(pairs))
        opening = "Equivalent, within the rounding." if hidden else "The same model."
        if not hidden and comparison.unchecked:
            opening = "The same weights."
        parts = [opening, conversion or counts, *hidden, *caveats, *comparison.unchecked]
    return list(filter(None, [*parts, *budget]))


def _difference(comparison: Comparison, counts: str) -> Iterator[str]:
    pairing, pairs, findings = comparison.pairing, comparison.in_order, comparison.findings
    changes = comparison.behaviour.changes
    kinds = {*_CAUSES, *(change.kind for change in changes)}
    critical = [finding for finding in findings if finding.severity == "critical"]
    causes = critical or [f for f in findings if f.severity == "warning" and f.kind in kinds]
    changed = [pair for pair in pairs if pair.status == "changed"]
    farthest = max(changed, key=lambda pair: pair.beyond_rounding or 0.0, default=None)
    faint = sum(pair.movement is None for pair in changed)
    if causes:
        noun = "more critical finding" if critical else "more warning"
        yield f"Different: {causes[0].message}"
        yield f"{text.counted(len(causes) - 1, noun)}." * (len(causes) > 1)
        yield f"In all, {counts}"
        return
    yield f"Different: {counts}"
    if overruled := sum(pair.overruled for pair in pairs):
        count = text.counted(overruled, "pair is", "pairs are")
        yield f"{count} only rounded, but by more than the tolerance that was given."
    if farthest and (farthest.beyond_rounding or faint):
        yield from _whole(pairs, pairing.unadapted_norm)
        if share := farthest.beyond_rounding:
            about = "about " * bool(farthest.rounding.usual)
            yield f"The largest change is {about}{text.percent(share)}, in {farthest.match.a}."
        if faint:
            count = text.counted(faint, "tensor")
            yield f"{count} changed, but by too little beside the rounding to say how much."
        yield from _frozen(pairs)
        yield from map(_about_rows, filter(None, [comparison.moved_rows]))
    else:
        yield from [finding.message for finding in findings if finding.kind == "resized"][:1]
        for side, which in enumerate("AB"):
            if names := pairing.unexcused(side):
                yield f"Only {which} has {text.listed(names, _NAMED)}."
    if changes:
        named = list(dict.fromkeys(f"the {change.what}" for change in changes))
        yield f"Also changed: {text.listed(named, _NAMED)}."


def _is_rounded(pair: Pair) -> bool:
    return pair.status == "rounding" or pair.overruled


def _hidden(pairs: Sequence[Pair]) -> Iterator[str]:
    """A fine-tune is often smaller than a quantization's error."""
    most = max((pair.could_hide for pair in pairs), default=0.0)
    if most > _NOTHING_HIDDEN:
        covered = [(p, d) for p in pairs if p.rounding.hidden and (d := p.difference)]
        hidden = math.hypot(*(pair.rounding.hidden for pair, _ in covered))
        whole = text.percent(hidden / math.hypot(*(d.norm_a for _, d in covered)))
        in_one = "" if whole == text.percent(most) else f", and {text.percent(most)} in one tensor"
        yield f"That rounding could hide a change of up to {whole}{in_one}."


def _conversion(
    pairing: Pairing, pairs: Sequence[Pair], findings: Sequence[Finding]
) -> Iterator[str]:
    matches = [pair.match for pair in pairs]
    kinds = Counter(
        k for m in matches if m.transforms for k in {step.kind for step in m.transforms}
    )
    plain_a, plain_b = pairing.stock_a.weights, pairing.stock_b.weights
    told = (m for m in matches if m.a != m.b or m.transforms or m.obstacle)
    if renamed := sum(plain_a[m.a].plain_name != plain_b[m.b].plain_name for m in told):
        yield f"{text.counted(renamed, 'tensor')} renamed"
    yield from (f"{kinds[kind]:,} {phrase}" for kind, phrase in _PHRASES.items() if kinds[kind])
    is_expected = any(map(is_known, pairing.models))
    for_llama_cpp = " as llama.cpp expects" * is_expected
    if kinds["rotary"] and all(finding.kind != "rotary" for finding in findings):
        yield f"Q and K reordered{for_llama_cpp}"
    if for_llama_cpp and any(
        step.kind == "offset" and step.is_undone for m in matches for step in m.transforms
    ):
        yield f"norms offset by 1{for_llama_cpp}"
    rounded = [(p.match, p.distance) for p in pairs if _is_rounded(p) and p.distance]
    quantized = [error for match, error in rounded if match.quantized]
    if quantized:
        ends = dict.fromkeys(f"{100 * error:.2g}" for error in (min(quantized), max(quantized)))
        yield f"quantization error {' to '.join(ends)} %"
    casts = Counter(match.types[1] for match, _ in rounded if not match.allowances)
    yield from (f"{text.counted(count, 'tensor')} cast to {name}" for name, count in casts.items())
    if close := sum(pair.status == "close" for pair in pairs):
        yield f"{close:,} within tolerance"
    if tied := sum(map(len, pairing.tied)):
        yield f"{text.counted(tied, 'tied duplicate')} on one side"


def _frozen(pairs: Sequence[Pair]) -> Iterator[str]:
    """What a fine-tune left alone, and what is too coarsely stored to tell."""
    if sum(pair.status == "changed" for pair in pairs) < 2:
        return
    same = [pair for pair in pairs if pair.status in ("identical", "rounding")]
    coarse = [pair for pair in same if pair.match.quantized and pair.distance]
    if still := [pair for pair in same if not (pair.match.quantized and pair.distance)]:
        yield f"Unchanged: {_in_layers(still, pairs)}."
    if coarse:
        yield f"Within the rounding: {text.counted(len(coarse), 'tensor')}."
        yield from _hidden(coarse)


def _in_layers(chosen: Sequence[Pair], pairs: Sequence[Pair]) -> str:
    """Their names, in whole layers where it can be put so."""
    names = dict.fromkeys(pair.match.a for pair in chosen)
    mixed = {layer_of(pair.match.a) for pair in pairs if pair.match.a not in names}
    groups = defaultdict(list)
    for name in names:
        groups[name if layer_of(name) in mixed else layer_of(name) or name].append(name)
    named = sorted(groups, key=lambda group: -len(groups[group]))[:_NAMED]
    more = len(names) - sum(len(groups[group]) for group in named)
    return f"{', '.join(named)}{f' and {more:,} more' if more else ''}"


def _whole(pairs: Sequence[Pair], unadapted: float | None) -> Iterator[str]:
    """How far the model is from A. Counters would swamp the weights, and are left out."""
    weights = [pair for pair in pairs if pair.difference and not is_integral(pair.match.left.dtype)]
    differences = [pair.difference for pair in weights if pair.difference]
    moves = [pair.movement or 0.0 for pair in weights]
    is_changed = [
        bool(move) and p.status == "changed" for p, move in zip(weights, moves, strict=True)
    ]
    if (changed := sum(is_changed)) < 2:
        return
    subject, counted = "The weights moved by {} in all.", [True] * len(weights)
    if any(pair.match.quantized and pair.distance for pair in weights):
        subject = f"Apart from rounding, {changed:,} tensors moved by about {{}}."
        counted = is_changed
    elif unadapted is None:
        subject = "The adapted weights moved by {} in all."
    distance = math.hypot(*compress(moves, counted))
    norm = math.hypot(unadapted or 0.0, *(d.norm_a for d in compress(differences, counted)))
    unrelated = sum(d.size for d in compress(differences, map(is_unrelated, weights)))
    if unadapted == 0 and 2 * unrelated > sum(d.size for d in differences):
        yield "Most values are unrelated, as in models that were trained apart."
    elif norm and 0 < distance / norm < math.inf:
        yield subject.format(text.percent(distance / norm))


def _about_rows(moved: MovedRows) -> str:
    named = (f"{row} “{token}”" if token else str(row) for row, token, _ in moved.leaders[:_NAMED])
    rows = f"{moved.changed:,} of {moved.match.left.shape[0]:,} rows"
    why = moved.trouble and f" {moved.trouble}"
    return f"In {moved.match.a}, {rows} changed, most of all {', '.join(named)}.{why}"
