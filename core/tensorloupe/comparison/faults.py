"""The rules about a whole comparison: what sets a tensor apart from its like, or from its target.

A new rule is one function, named in `_RULES`. Each yields findings that name A's tensor.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from tensorloupe.comparison import layout_faults, swaps
from tensorloupe.comparison.evidence import Evidence, critical
from tensorloupe.comparison.naming import layer_of, role_of
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding


def faults_of(evidence: Evidence) -> list[Finding]:
    return [finding for rule in _RULES for finding in rule(evidence)]


def _scaled(evidence: Evidence) -> Iterator[Finding]:
    alike: dict[Hashable, list[str]] = defaultdict(list)
    for pair in evidence.pairs:
        for step in pair.match.transforms:
            if step.get("undone") is False:
                alike[role_of(pair.match.a), step].append(pair.match.a)
    for pair in evidence.pairs if alike else ():
        for step in (step for step in pair.match.transforms if step.get("undone") is False):
            name, role = pair.match.a, role_of(pair.match.a)
            what = (
                f"scaled by {step.get('factor'):g}"
                if step.kind == "scale"
                else f"offset by {step.get('value'):g}"
            )
            group = alike[role, step]
            # Weight decay alone scales a tensor, so in a trained model this is no sign.
            if evidence.is_conversion and (
                len(group) == 1 or 2 * len(group) <= len(evidence.roles[role])
            ):
                yield critical(
                    step.kind, name, f"{name} is {what} in B, unlike the tensors around it."
                )
            elif name == group[0]:
                subject = name if len(group) == 1 else f"Each of {len(group):,} tensors {role}"
                yield Finding(
                    step.kind,
                    "warning" if evidence.is_conversion else "info",
                    tuple(group),
                    f"{subject} is {what} in B.",
                )


def _missing(evidence: Evidence) -> Iterator[Finding]:
    absent = evidence.pairing.unexcused(0)
    if not absent:
        return

    def place(name: str) -> tuple[str, str]:
        layer = layer_of(name)
        return role_of(layer), name[len(layer) :]

    pairing = evidence.pairing
    unexplained = [pairing.stock_b.weights[name].array for name in pairing.unexcused(1)]
    sizes = set() if evidence.is_conversion else {array.size for array in unexplained}
    longest = max((array.size for array in unexplained if len(array.shape) == 1), default=0)
    paired = dict.fromkeys(pair.match.a for pair in evidence.pairs)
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


def _missing_piece(evidence: Evidence) -> Iterator[Finding]:
    covered: Counter[str] = Counter()
    for pair in evidence.pairs:
        step = pair.match.step("index", "slice")
        if step and step.side == "a" and pair.match.how != "rule":
            covered[pair.match.a] += pair.match.left.size
    weights = evidence.pairing.stock_a.weights
    lacking = {name: weights[name].array.size - size for name, size in covered.items()}
    whole = Counter(role_of(name) for name, size in lacking.items() if not size)
    partial = Counter(role_of(name) for name, size in lacking.items() if size)
    for name, size in lacking.items() if evidence.is_conversion else ():
        if size > 0 and whole[role_of(name)] >= partial[role_of(name)]:
            message = f"A part of {name} is missing from B, although other layers have it."
            yield critical("missing", name, message)


def _ambiguous(evidence: Evidence) -> Iterator[Finding]:
    if names := tuple(pair.match.a for pair in evidence.pairs if pair.match.how == "order"):
        message = (
            f"Neither values nor neighbours tell {text.counted(len(names), 'tensor')} from equal "
            f"ones, such as {names[0]}. They are paired in the order of their names."
        )
        yield Finding("ambiguous", "info", names, message)


_RULES = (
    swaps.swapped,
    layout_faults.transposition,
    layout_faults.reshaped_for_transposed,
    layout_faults.against_convention,
    _scaled,
    _missing,
    _missing_piece,
    _ambiguous,
)
