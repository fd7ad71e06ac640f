"""The rules about a whole comparison: what sets a tensor apart from its like, or from its target.

A new rule is one function, named in `_RULES`. Each yields findings that name A's tensor.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from tensorloupe.anatomy.names.patterns import layer_of, pattern_of
from tensorloupe.anatomy.transforms import Transform
from tensorloupe.comparison.faults import layouts, merges, moved_lines, strays, swaps
from tensorloupe.comparison.faults.common_factor import common_factors
from tensorloupe.comparison.faults.conversions import misconverted
from tensorloupe.comparison.faults.dossier import Dossier, critical
from tensorloupe.comparison.faults.scales import wrong_scales
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, FindingKind, Severity, blamed_by
from tensorloupe.tensor.names import natural_key

_MANY_LAYERS = 3
_DECAY = 0.25
"""How far weight decay may take a tensor whose shape training leaves nearly as it was."""


def faults_of(dossier: Dossier, known: Sequence[Finding]) -> list[Finding]:
    """`known` are the findings about single pairs."""
    wrong = list(misconverted(dossier))
    blamed = blamed_by(wrong)  # What the recipe has explained needs no guess.
    by_rule = [
        wrong,
        *([f for f in rule(dossier) if not blamed >= {*f.tensors}] for rule in _RULES),
    ]
    found = [finding for each in by_rule for finding in _across_layers(each)]
    explained = {name for f in (*known, *found) if f.severity != "info" for name in f.tensors}
    scales = list(wrong_scales(dossier, blamed_by([*known, *found])))
    scales += _across_layers(list(common_factors(dossier, blamed_by([*known, *found, *scales]))))
    explained |= blamed_by(scales)
    return [*found, *scales, *strays.strays(dossier, explained), *strays.coarse(dossier)]


def _across_layers(findings: Sequence[Finding]) -> Iterator[Finding]:
    """One mistake that was made in many layers is one finding."""
    groups: dict[Hashable, list[Finding]] = defaultdict(list)
    for each in findings:
        is_single = len(each.tensors) == 1
        groups[
            (each.kind, each.severity, pattern_of(each.tensors[0])) if is_single else each
        ].append(each)
    for group in groups.values():
        if len(group) < _MANY_LAYERS:
            yield from group
            continue
        names = sorted({finding.tensors[0] for finding in group}, key=natural_key)
        first = next(finding for finding in group if finding.tensors[0] == names[0])
        more = f" The same kind of fault is in {len(group) - 1:,} more of {pattern_of(names[0])}."
        yield replace(first, tensors=tuple(names), message=first.message + more)


def _scaled(dossier: Dossier) -> Iterator[Finding]:
    by_step: dict[Transform, list[str]] = defaultdict(list)
    for pair in dossier.pairs:
        for step in pair.match.transforms:
            if not step.is_undone:
                by_step[step].append(pair.match.a)
    drifted = _among_trained(dossier) if by_step else set()
    for step, names in by_step.items():
        what = (
            f"scaled by {step.get('factor'):g}"
            if step.kind == "scale"
            else f"offset by {step.get('value'):g}"
        )
        kind: FindingKind = "scale" if step.kind == "scale" else "offset"
        counts = Counter(map(pattern_of, names))
        usual = {
            pattern
            for pattern, n in counts.items()
            if n > max(len(dossier.patterns[pattern]) / 2, 1)
        }
        if usual:  # What all norms of the layers have, the final one has by right.
            usual |= {pattern for pattern in counts if len(dossier.patterns[pattern]) == 1}
        # Weight decay alone scales a tensor, so in a trained model this is no sign.
        trained = drifted if dossier.is_conversion else {*names}
        rest = [name for name in names if pattern_of(name) in usual or name in trained]
        for name in sorted({*names} - {*rest}, key=natural_key):
            yield critical(kind, name, f"{name} is {what} in B, unlike the tensors around it.")
        if rest:
            patterns = text.listed(list(dict.fromkeys(map(pattern_of, rest))), 3)
            subject = f"{len(rest):,} tensors ({patterns}) are" if rest[1:] else f"{rest[0]} is"
            severity: Severity = "info" if trained.issuperset(rest) else "warning"
            yield Finding(kind, severity, tuple(rest), f"{subject} {what} in B.")


def _among_trained(dossier: Dossier) -> set[str]:
    """The tensors that changed a little, in a layer or a pattern where another just changed."""
    changed = [pair for pair in dossier.pairs if pair.status == "changed"]
    plain = (p.match for p in changed if all(step.is_undone for step in p.match.transforms))
    places = {place for match in plain for place in (layer_of(match.a), pattern_of(match.a))}
    near = (pair.match.a for pair in changed if pair.distance < _DECAY)
    return {name for name in near if layer_of(name) in places or pattern_of(name) in places}


def _missing(dossier: Dossier) -> Iterator[Finding]:
    absent = dossier.pairing.unexcused(0)
    if not absent or dossier.pairing.may_hold_more(1):
        return

    def place(name: str) -> tuple[str, str]:
        layer = layer_of(name)
        return pattern_of(layer), name[len(layer) :]

    pairing = dossier.pairing
    unexplained = [pairing.stock_b.weights[name].array for name in pairing.unexcused(1)]
    sizes = set() if dossier.is_conversion else {array.size for array in unexplained}
    longest = max((array.size for array in unexplained if len(array.shape) == 1), default=0)
    paired = dict.fromkeys(pair.match.a for pair in dossier.pairs)
    kept, lost = (Counter(map(layer_of, names)) for names in (paired, absent))
    present, lacking = (Counter(map(place, names)) for names in (paired, absent))
    for name in absent:
        # A whole layer that is gone was pruned; one tensor gone from a layer was lost.
        layer, count = layer_of(name), present[place(name)]
        array = pairing.stock_a.weights[name].array
        if array.size in sizes or (len(array.shape) == 1 and array.size <= longest):
            continue  # It may be there, under a name and with values that did not give it away.
        if layer and kept[layer] >= lost[layer] and count >= lacking[place(name)]:
            others = text.counted(count, "other layer has it", "other layers have it")
            yield critical("missing", name, f"{name} is missing from B, although {others}.")


def _missing_piece(dossier: Dossier) -> Iterator[Finding]:
    covered: Counter[str] = Counter()
    for pair in dossier.pairs:
        step = pair.match.step("index", "slice")
        if step and step.side == "a" and pair.match.how != "rule" and not pair.match.planned:
            covered[pair.match.a] += pair.match.left.size
    weights = dossier.pairing.stock_a.weights
    lacking = {name: weights[name].array.size - size for name, size in covered.items()}
    whole = Counter(pattern_of(name) for name, size in lacking.items() if not size)
    partial = Counter(pattern_of(name) for name, size in lacking.items() if size)
    for name, size in lacking.items() if dossier.is_conversion else ():
        if size > 0 and whole[pattern_of(name)] >= partial[pattern_of(name)]:
            message = f"A part of {name} is missing from B, although other layers have it."
            yield critical("missing", name, message)


def _ambiguous(dossier: Dossier) -> Iterator[Finding]:
    if names := tuple(pair.match.a for pair in dossier.pairs if pair.match.how == "order"):
        message = (
            f"Neither values nor neighbours tell {text.counted(len(names), 'tensor')} from equal "
            f"ones, such as {names[0]}. They are paired in the order of their names."
        )
        yield Finding("ambiguous", "info", names, message)


_RULES = (
    merges.wrong_strength,
    swaps.swapped,
    strays.copied_over,
    layouts.transposition,
    layouts.reshaped_for_transposed,
    layouts.unlike_other_layers,
    moved_lines.reordered,
    _scaled,
    _missing,
    _missing_piece,
    _ambiguous,
)
