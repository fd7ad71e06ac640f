"""The verdict, and the reasons that can leave it open. What is not known is never a difference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from tensorloupe.anatomy.names.patterns import layer_of
from tensorloupe.comparison.behaviour.rules import Behaviour
from tensorloupe.comparison.faults.dossier import SAME
from tensorloupe.comparison.pairs.conventions import converted, is_known
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.comparison.pairs.remainders import SPOILING_KINDS
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, blamed_by
from tensorloupe.tensor.names import natural_key

Verdict: TypeAlias = Literal["identical", "equivalent", "different", "undecided"]

_TRAINED = 0.1
"""A tensor that is nearer than this has been through no step of a converter."""


def uncompared(pairing: Pairing, pairs: Sequence[Pair]) -> list[Finding]:
    """One finding for all the weights that have one obstacle."""
    groups = defaultdict(list)
    for pair in pairs:
        if pair.match.obstacle:
            groups[pair.match.obstacle].append(pair.match.a)
    for side, which in enumerate("AB"):
        for weight in pairing.undecoded(side):
            groups[f"In {which}, {weight.obstacle}"].append(weight.name)
    findings = []
    for why, names in groups.items():
        names.sort(key=natural_key)
        more = f" and {text.counted(len(names) - 1, 'more tensor')}" if names[1:] else ""
        message = f"{names[0]}{more} cannot be compared. {why}"
        findings.append(Finding("incomparable", "warning", tuple(names), message))
    return findings


def verdict_on(
    pairing: Pairing, pairs: Sequence[Pair], findings: Sequence[Finding], behaviour: Behaviour
) -> tuple[Verdict, tuple[str, ...]]:
    """With a sentence for each reason, if it is `undecided`."""
    if behaviour.changes:
        return "different", ()
    if _differ(pairing, pairs, findings):
        excuses = (*_other_causes(pairing, findings), *_unknown_steps(pairing, pairs, findings))
        return "undecided" if excuses else "different", excuses
    unread = (pair.reason for pair in pairs if pair.unreadable)
    reasons = [*(pairing.a.damage + pairing.b.damage or unread)]
    reasons += (finding.message for finding in uncompared(pairing, pairs))
    reasons += (f.message for f in findings if (f.kind, f.severity) == ("left_out", "warning"))
    reasons += behaviour.unreadable
    if reasons:
        return "undecided", tuple(dict.fromkeys(reasons))
    as_named = all(pair.match.a == pair.match.b and not pair.match.transforms for pair in pairs)
    is_all = as_named and not (pairing.only_a or pairing.only_b)
    is_exact = is_all and all(pair.status == "identical" for pair in pairs)
    return "identical" if is_exact else "equivalent", ()


def _differ(pairing: Pairing, pairs: Sequence[Pair], findings: Sequence[Finding]) -> bool:
    for side, stock in enumerate(pairing.stocks):
        alone = pairing.unexcused(side)
        if stock.snapshot.damage:  # A head that cannot be read may be the tied embedding.
            sizes = {(each.left, each.right)[side].size for each in pairing.matches}
            heads = (n for n in alone if n in stock.weights and not layer_of(n))
            tied = {name for name in heads if stock.weights[name].array.size in sizes}
            alone = [name for name in alone if name not in tied]
        is_known = not (pairing.may_hold_more(1 - side) or pairing.undecoded(side))
        # What cannot be read cannot be found under another name.
        is_known &= not (pairing.unexcused(1 - side) and stock.snapshot.damage)
        if alone and is_known and any(name in stock.weights for name in alone):
            return True
    if (pairing.only_a or pairing.only_b) and not pairs:
        return not any(map(pairing.may_hold_more, (0, 1)))
    faults = (f for f in findings if f.severity == "critical" or f.kind in SPOILING_KINDS)
    return any(fault.kind != "unreadable" for fault in faults) or any(
        pair.status in ("changed", "incomparable") and not pair.is_open for pair in pairs
    )


def _unknown_steps(
    pairing: Pairing, pairs: Sequence[Pair], findings: Sequence[Finding]
) -> Iterator[str]:
    """A conversion that is mostly the same, of an architecture whose recipes are not known."""
    gguf = converted(*pairing.models)
    if gguf is None or is_known(gguf) or not pairing.inferring or blamed_by(findings):
        return
    others = [pair.match.a for pair in pairs if pair.status not in SAME]
    is_far = all(pair.status in SAME or not 0 < pair.distance < _TRAINED for pair in pairs)
    if is_far and 2 * len(others) < len(pairs) and not any(pair.overruled for pair in pairs):
        named = text.listed([*others, *pairing.unexcused(0), *pairing.unexcused(1)], 3)
        yield (
            f"What llama.cpp's converter does for “{gguf.settings.architecture}” is not known, so "
            f"it cannot be confirmed that it is meant to change, add or drop {named}."
        )


def _other_causes(pairing: Pairing, findings: Sequence[Finding]) -> Iterator[str]:
    """Why two copies of one model would differ too."""
    pieces = [any(f.kind == "piece" for f in side.findings) for side in (pairing.a, pairing.b)]
    for finding in findings:
        is_lone_piece = finding.kind == "piece" and pieces[0] != pieces[1]
        if is_lone_piece or (finding.kind, finding.severity) == ("several_steps", "warning"):
            yield finding.message
