"""The steps of a comparison, from the first pairing to the verdict."""

from collections.abc import Container, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from tensorloupe.anatomy.names.vocabulary import Bookkeeping
from tensorloupe.anatomy.quantization.contradictions import contradictions
from tensorloupe.checks.replicas import drifted
from tensorloupe.checks.rules import single
from tensorloupe.checks.scan import measure_tensors
from tensorloupe.comparison.behaviour.rules import Behaviour, compare_behaviour
from tensorloupe.comparison.by_name.first_pairing import with_matches
from tensorloupe.comparison.by_name.quantized import decoded_after_all
from tensorloupe.comparison.by_value.channel_factors import with_factors_cancelled
from tensorloupe.comparison.by_value.inference import infer
from tensorloupe.comparison.faults.arithmetic import is_offset, with_arithmetic
from tensorloupe.comparison.faults.dossier import SAME, Dossier
from tensorloupe.comparison.faults.merges import idle_adapter
from tensorloupe.comparison.faults.rules import faults_of
from tensorloupe.comparison.faults.single import findings_about
from tensorloupe.comparison.pairs.importance import Importance, weighted_errors
from tensorloupe.comparison.pairs.pair import Pair, held_to_tolerance, is_measurable, measure_pairs
from tensorloupe.comparison.pairs.pairing import Match, Pairing
from tensorloupe.comparison.pairs.remainders import remainders
from tensorloupe.comparison.pairs.tolerance import Tolerance, resolve
from tensorloupe.comparison.pairs.unadapted import with_unadapted_norm
from tensorloupe.comparison.verdict.calibration import without_calibration
from tensorloupe.comparison.verdict.doubts import with_doubts
from tensorloupe.comparison.verdict.graph_tables import computed_tables
from tensorloupe.comparison.verdict.neutral import NEUTRAL, neutral_tensors
from tensorloupe.comparison.verdict.reasons import uncompared, verdict_on
from tensorloupe.comparison.verdict.repeats import tied_duplicates
from tensorloupe.comparison.verdict.result import Comparison
from tensorloupe.engine.cache.recall import in_one_go
from tensorloupe.engine.job import Job
from tensorloupe.tensor.findings import Finding, blamed_by, gravest_first

# Fingerprints propose; below this cosine over all values, the two are unrelated after all.
_CONFIRMED = 0.5


@in_one_go()
def compare(first: Pairing, tolerance: Tolerance | str | None, job: Job) -> Comparison:
    """From the pairing that names and rules give."""
    if tolerance is not None:
        resolve(tolerance)  # A wrong name is an error even when nothing is paired.
    job.total += sum(m.right.size for m in first.matches if is_measurable(m))
    with closing(measure_pairs(first.matches, tolerance, job)) as measured:
        head = list(islice(measured, 1))  # The threads now read on, while this one looks around.
        behaviour = _behaviour_in(first)
        return conclude(first, chain(head, measured), tolerance, job, behaviour)


def _behaviour_in(pairing: Pairing) -> Behaviour:
    return compare_behaviour(*pairing.models) if pairing.is_whole else Behaviour()


@in_one_go()
def conclude(
    first: Pairing,
    measured: Iterable[Pair],
    tolerance: Tolerance | str | None,
    job: Job,
    behaviour: Behaviour | None = None,
) -> Comparison:
    """From the measured pairs of the first pairing, which the values may now overrule."""
    first, pairs = _with_decoded(first, list(measured), tolerance, job)
    first, pairs = without_calibration(first, pairs)
    pairing = first
    with np.errstate(all="ignore"):  # Sums that overflow are like nothing, and that is all.
        if first.inferring:
            pairs = with_factors_cancelled(first, pairs, partial(_measured, tolerance, job))
            pairs = with_arithmetic(_inferred(first, pairs, tolerance, job), job)
            pairs = with_doubts(first, pairs)
            matches = tuple(pair.match for pair in pairs)
            is_unchanged = first.is_whole and matches == first.matches
            pairing = _with_excuses(first if is_unchanged else with_matches(first, matches), job)
        findings = [finding for pair in pairs for finding in findings_about(pair)]
        if first.inferring:
            findings[:0] = faults_of(Dossier(first, pairing, pairs, job), findings)
    findings += uncompared(pairing, pairs)
    findings += idle_adapter(pairing, pairs)
    if pairing.base is not None and any(pair.status == "changed" for pair in pairs):
        pairing = with_unadapted_norm(pairing, job)
    behaviour = behaviour or _behaviour_in(pairing)
    if 2 * sum(pair.status == "changed" for pair in pairs) <= len(pairs):  # A fine-tune means it.
        findings += (Finding(each.kind, "warning", (), each.message) for each in behaviour.changes)
    if tolerance is not None:
        pairs = [held_to_tolerance(pair, tolerance) for pair in pairs]
    findings += remainders(pairing, job)
    findings += _findings_in_rest_of_b(pairing, pairs, job)
    for side, stock in zip("AB", pairing.stocks, strict=True):
        own = stock.snapshot.findings + stock.snapshot.late_findings()
        own += tuple(drifted(stock.model.snapshot, job))
        if pairing.is_whole:
            own += tuple(contradictions(stock.model.snapshot, stock.model.quantized.values()))
        findings += (replace(f, message=f"{side}: {f.message}") for f in own)
    ranked = _ranked(pairs, blamed_by(findings))
    ordered = gravest_first(dict.fromkeys(findings))
    verdict, reasons = verdict_on(pairing, ranked, ordered, behaviour)
    return Comparison(pairing, tuple(ranked), tuple(pairs), ordered, verdict, reasons, behaviour)


def _ranked(pairs: Sequence[Pair], blamed: Container[str]) -> list[Pair]:
    def rank(pair: Pair) -> tuple[int, float, bool, bool, bool, bool]:
        """With what counts most at the end."""
        d, is_fine = pair.difference, pair.match.a not in blamed
        changed, share = (d.changed.total, d.rel_l2) if d else (0, None)
        defined = d is not None and (share is not None or not changed)
        return -changed, -(share or 0.0), defined, pair.status in SAME, d is not None, is_fine

    keys = np.fromiter(chain.from_iterable(map(rank, pairs)), np.float64, 6 * len(pairs))
    order = np.lexsort(keys.reshape(-1, 6).T)
    return list(map(pairs.__getitem__, order.data))


def weighed(comparison: Comparison, importance: Importance, job: Job) -> Comparison:
    matches = [pair.match for pair in comparison.pairs if pair.difference]
    weighted = weighted_errors(comparison.pairing, matches, importance, job)
    return replace(comparison, weighted=weighted)


def _measured(tolerance: Tolerance | str | None, job: Job, matches: Sequence[Match]) -> list[Pair]:
    job.total += sum(match.right.size for match in matches if is_measurable(match))
    return list(measure_pairs(matches, tolerance, job))


def _with_decoded(
    first: Pairing, pairs: list[Pair], tolerance: Tolerance | str | None, job: Job
) -> tuple[Pairing, list[Pair]]:
    """Stored codes tell that two weights are the same, but not how they differ."""
    pairing, matches = decoded_after_all(
        first, (p.match.a for p in pairs if p.status != "identical")
    )
    if not matches:
        return first, pairs
    replaced = {name for match in matches for name in (match.a, *match.companions[0])}
    pairs = [pair for pair in pairs if pair.match.a not in replaced]
    pairs += _measured(tolerance, job, matches)
    return with_matches(pairing, [pair.match for pair in pairs]), pairs


def _inferred(
    first: Pairing, pairs: Sequence[Pair], tolerance: Tolerance | str | None, job: Job
) -> list[Pair]:
    matches = infer(first, pairs, job)
    if matches == [pair.match for pair in pairs]:
        return list(pairs)
    known = {pair.match.key: pair for pair in pairs}
    new = [match for match in matches if match.key not in known]
    job.total += sum(match.right.size for match in new)
    known |= {
        pair.match.key: pair for pair in measure_pairs(new, tolerance, job) if _is_confirmed(pair)
    }
    return [known[match.key] for match in matches if match.key in known]


def _is_confirmed(pair: Pair) -> bool:
    if pair.match.how not in ("value", "order") or pair.status != "changed" or not pair.difference:
        return True
    # An offset lowers the cosine too.
    return is_offset(pair.difference) or abs(pair.difference.cosine or 0.0) >= _CONFIRMED


def _with_excuses(pairing: Pairing, job: Job) -> Pairing:
    """For the unpaired tensors that take the values, or the final pairs, to be explained."""

    def excusing(pairing: Pairing, reasons: Iterable[dict[str, str]]) -> Pairing:
        sides = zip(pairing.excused, reasons, strict=True)
        a, b = ({**known, **more} if more else known for known, more in sides)
        return replace(pairing, excused=(a, b))

    tied = [{n: f"tied to {to}" for n, to in tied_duplicates(pairing, s, job)} for s in (0, 1)]
    pairing = replace(excusing(pairing, tied), tied=(tied[0], tied[1]))
    neutral = (dict.fromkeys(neutral_tensors(pairing, s), NEUTRAL) for s in (0, 1))
    pairing = excusing(pairing, list(neutral))
    why: str = Bookkeeping.GRAPH_CONSTANT
    return excusing(pairing, (dict.fromkeys(computed_tables(pairing, s), why) for s in (0, 1)))


def _findings_in_rest_of_b(pairing: Pairing, pairs: Sequence[Pair], job: Job) -> list[Finding]:
    """A NaN is found even in a tensor of B that has nothing to be compared with."""
    names = [p.match.b for p in pairs if p.difference is None and not is_measurable(p.match)]
    names += pairing.unexcused(1)
    stock = pairing.stock_b  # What codes hold says nothing of a weight.
    names = [n for n in names if n in stock.weights and not stock.weights[n].obstacle]
    job.total += sum(pairing.b.entries[name].array.size for name in names)
    return [
        replace(finding, message=f"In B, {finding.message}")
        for tensor in measure_tensors(pairing.b, names, job)
        for finding in single.findings_about(tensor)
        if finding.severity == "critical"
    ]
