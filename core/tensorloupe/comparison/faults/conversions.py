"""A tensor that is not what llama.cpp's converter must make of its weight."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from tensorloupe.anatomy.conversion.plan import Planned
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.anatomy.transforms import Transform, transform, undo_all
from tensorloupe.comparison.by_value.layouts import ALIKE
from tensorloupe.comparison.faults.dossier import SAME, Dossier, critical
from tensorloupe.comparison.pairs.conventions import converted
from tensorloupe.comparison.pairs.fingerprints import probe
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Match, float_precision
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding, FindingKind, blamed_by

_SUSPECT_VECTOR, _SUSPECT_MATRIX = 0.02, 0.2
"""In a fine-tune, a pair that is nearer than this is not searched for a wrong step."""
_BETTER = 0.35
"""Another way explains a pair if it leaves at most this share of the distance, and of the norm."""
_FAR = 0.5
_MOST_TRIED = 2000
_LAYOUTS = ("transpose", "rotary", "regroup")
_LACKS: dict[str, tuple[FindingKind, str]] = {
    "offset": ("offset", "{target} lacks the 1 that llama.cpp's {kind} adds to {source}."),
    "scale": ("scale", "{target} lacks the factor that llama.cpp's {kind} folds into {source}."),
    "scale_rows": ("scale", "{target} lacks the factors that llama.cpp's {kind} gives {source}."),
    "minus_exp": ("converted", "{target} holds {source} itself, but llama.cpp needs −exp of it."),
    "transpose": (
        "untransposed",
        "{source} was left untransposed in {target}, but llama.cpp's {kind} needs it transposed.",
    ),
    "regroup": (
        "reordered",
        "The heads of {source} keep their order in {target}, but llama.cpp's {kind} needs them "
        "regrouped.",
    ),
}
_OTHER_SIGN = "{target} has the wrong sign, for what llama.cpp's {kind} makes of {source}."
_UNDUE_ONE = "{target} is {source} plus 1, but llama.cpp's {kind} needs it as it is."
_UNDUE_TURN = "{source} is transposed in {target}, but llama.cpp's {kind} needs it as it is."
_OTHER_ROWS = "{target} holds other rows of {source} than llama.cpp's {kind} needs."
_NOT_MADE = "{target} is not what llama.cpp's {kind} must make of {source}."
_SHUFFLED = "{target} holds the values of {source} in another order than llama.cpp's {kind} needs."


def misconverted(dossier: Dossier) -> Iterator[Finding]:
    planned = {_key(match): match for match in dossier.first.matches if match.planned}
    suspects = []
    for pair in dossier.pairs if planned else ():
        if (expected := planned.get(_key(pair.match))) is None or pair.is_open:
            continue
        if pair.match.planned is None:  # The values have overruled the plan.
            yield from _laid_out_otherwise(pair, expected, dossier)
        elif pair.status not in SAME and _is_suspect(pair, dossier):
            suspects.append(pair)
    suspects = suspects[:_MOST_TRIED]
    found = dict(_misplaced(suspects))
    for pair in suspects:
        if pair.match not in found and (finding := _by_another_way(pair.match, dossier)):
            found[pair.match] = finding
    yield from dict.fromkeys(found.values())
    rest = [pair for pair in suspects if pair.match not in found]
    shuffled = list(_shuffled(rest, dossier))
    yield from shuffled
    blamed = blamed_by(shuffled)
    for pair in rest if dossier.is_conversion else ():
        # Where there was something to do, that is likelier than a weight that was never loaded.
        has_steps = pair.match.planned and pair.match.planned.steps
        if has_steps and pair.distance > _FAR and pair.match.a not in blamed:
            yield _finding("converted", _NOT_MADE, pair.match, dossier)


def _is_suspect(pair: Pair, dossier: Dossier) -> bool:
    least = _SUSPECT_MATRIX if len(pair.match.left.shape) > 1 else _SUSPECT_VECTOR
    return dossier.is_conversion or not pair.difference or pair.distance > least


def _key(match: Match) -> tuple[str, str, tuple[Transform, ...]]:
    return match.a, match.b, tuple(step for step in match.transforms if step.is_cut)


def _finding(kind: FindingKind, sentence: str, match: Match, dossier: Dossier) -> Finding:
    gguf = converted(*dossier.pairing.models)
    assert gguf is not None
    names = (match.b, match.a) if gguf is dossier.pairing.models[0] else (match.a, match.b)
    told = sentence.format(source=names[0], target=names[1], kind=gguf.settings.architecture)
    return critical(kind, match.a, told)


def _laid_out_otherwise(pair: Pair, expected: Match, dossier: Dossier) -> Iterator[Finding]:
    match = pair.match
    if not pair.difference or abs(pair.difference.cosine or 0.0) < ALIKE:
        return
    found, wanted = (
        {kind: [step for step in each.transforms if step.kind == kind] for kind in _LAYOUTS}
        for each in (match, expected)
    )
    if found["rotary"] != wanted["rotary"]:
        is_turned_round = converted(*dossier.pairing.models) is dossier.pairing.models[0]
        ways = (_told(each["rotary"], is_turned_round) for each in (found, wanted))
        yield _finding("rotary", _rotary_sentence(*ways), match, dossier)
    elif bool(found["transpose"]) != bool(wanted["transpose"]):
        fault = _LACKS["transpose"] if wanted["transpose"] else ("transposed", _UNDUE_TURN)
        yield _finding(*fault, match, dossier)
    else:
        lost = (s for s in expected.transforms if s.is_converting and not match.step(s.kind))
        yield from (_finding(*_LACKS[step.kind], match, dossier) for step in islice(lost, 1))


def _rotary_sentence(found: str, wanted: str) -> str:
    return (
        f"The rows of {{source}} are {found} in {{target}}, but llama.cpp's {{kind}} needs them "
        f"{wanted}."
    )


def told(rotaries: Sequence[Transform]) -> str:
    return _told(rotaries, is_turned_round=False)


def _told(rotaries: Sequence[Transform], is_turned_round: bool) -> str:
    if len(rotaries) != 1:
        return "reordered twice" if rotaries else "in their original order"
    order = "from" if rotaries[0].get("inverse") != is_turned_round else "into"
    return f"put {order} rotary order for {text.counted(rotaries[0].get('heads'), 'head')}"


def _misplaced(suspects: Sequence[Pair]) -> Iterator[tuple[Match, Finding]]:
    """Pieces that have each other's places, as experts do that were sorted as text."""
    groups = defaultdict(list)
    for pair in suspects:
        if pair.difference and pair.match.step("slice", "index"):
            groups[pair.match.left.shape].append(pair.match)
    for matches in groups.values():
        lefts, rights = (
            np.array([_sample(side) for side in sides])
            for sides in ([m.left for m in matches], [m.right for m in matches])
        )
        for match, left in zip(matches, lefts, strict=True):
            distances = np.linalg.norm(rights - left, axis=1)
            other = matches[int(np.nan_to_num(distances, nan=np.inf).argmin())]
            if other is not match and np.nanmin(distances) < _BETTER * np.linalg.norm(left):
                message = (
                    f"{match.label} was swapped: B holds its values in the place of {other.label}."
                )
                yield match, critical("swapped", match.a, message)


def _by_another_way(match: Match, dossier: Dossier) -> Finding | None:
    assert match.planned is not None
    source, held = (
        match.planned.source.array,
        undo_all(match.planned.place, match.planned.target.array),
    )
    stored = _sample(held)

    def distance(steps: Sequence[Transform]) -> float:
        with suppress(Error):
            made = _sample(reshape(undo_all(steps, source), held.shape))
            if math.isfinite(apart := float(np.linalg.norm(made - stored))):
                return apart
        return math.inf

    limit = _BETTER * min(distance(match.planned.steps), float(np.linalg.norm(stored)))
    ways = [(distance(steps), fault) for steps, fault in _other_ways(match.planned, dossier)]
    apart, fault = min(ways, key=lambda way: way[0], default=(math.inf, None))
    return _finding(*fault, match, dossier) if fault and apart < limit else None


def _other_ways(
    planned: Planned, dossier: Dossier
) -> Iterator[tuple[Sequence[Transform], tuple[FindingKind, str]]]:
    """The steps with one left out, changed or added, and what to say if that is what was done."""
    steps = planned.steps
    rotaries = [step for step in steps if step.kind == "rotary"]
    wanted = _told(rotaries, is_turned_round=True)
    for at, step in enumerate(steps):
        before, after = steps[:at], steps[at + 1 :]
        if step.kind in _LACKS:
            yield (*before, *after), _LACKS[step.kind]
        elif step.kind == "rotary":
            yield (*before, *after), ("rotary", _rotary_sentence(told(()), wanted))
        elif step.kind == "slice":
            for cut in _other_cuts(step, undo_all(before, planned.source.array)):
                yield (*before, cut, *after), ("reordered", _OTHER_ROWS)
        if step.kind == "minus_exp":
            yield (*steps, transform("scale", factor=-1.0)), ("converted", _OTHER_SIGN)
    if len(steps) > 1:
        yield (), ("converted", "{target} holds {source} without the steps of llama.cpp's {kind}.")
    if len(planned.source.array.shape) == 1:
        yield (*steps, transform("offset", value=-1.0)), ("offset", _UNDUE_ONE)
    others = [step for step in steps if step.kind != "rotary"]
    counts = {
        m.settings.count(t) for m in dossier.pairing.models for t in (Term.HEADS, Term.KEY_HEADS)
    }
    for heads in sorted(counts - {0}):
        for times in (1, 2):
            added = [transform("rotary", heads=heads, axis=0, inverse=True)] * times
            sentence = _rotary_sentence(_told(added, is_turned_round=True), wanted)
            yield (*added, *others), ("rotary", sentence)


def _other_cuts(cut: Transform, whole: LazyArray) -> Iterator[Transform]:
    total = whole.shape[cut.get("axis")]
    length = (cut.get("stop") - cut.get("start")) * cut.get("groups")
    for start in (0, total - length):
        yield cut.changed(start=start, stop=start + length, groups=1)
    for start in (0, 1) if total == 2 * length else ():
        yield cut.changed(start=start, stop=start + 1, groups=length)


def _shuffled(suspects: Sequence[Pair], dossier: Dossier) -> Iterator[Finding]:
    """Far away, with just the norm that it had. Other random values would not come so close."""
    groups = defaultdict(list)
    for pair in suspects:
        if pair.difference and pair.match.planned:
            whole = (
                pair.match.planned.target if pair.match.planned.place else pair.match.planned.source
            )
            groups[whole.name].append((pair.match, pair.difference))
    for group in groups.values():
        match, size = group[0][0], sum(d.size for _, d in group)
        a, b = (
            math.hypot(*norms)
            for norms in zip(*((d.norm_a, d.norm_b) for _, d in group), strict=True)
        )
        precision = float_precision(match.left.dtype, match.right.dtype)
        is_kept = math.isclose(a, b, rel_tol=precision * (precision + 2 / math.sqrt(size)) + 1e-7)
        if a and is_kept and not match.quantized and all((d.cosine or 0) > -0.9 for _, d in group):
            yield _finding("reordered", _SHUFFLED, match, dossier)


def _sample(array: LazyArray) -> Array:
    try:
        return probe(array)
    except SourceChanged:
        raise
    except Error:  # Measuring the pair has said what cannot be read.
        return np.full(1, np.nan)
