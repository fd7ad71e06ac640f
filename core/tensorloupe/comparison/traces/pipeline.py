"""The steps of a comparison of two traces."""

from collections.abc import Sequence

from tensorloupe.comparison.rule_files.rules import FaultyRule, Rules
from tensorloupe.comparison.traces import gradients
from tensorloupe.comparison.traces.bands import Judged, judged
from tensorloupe.comparison.traces.blame import blame
from tensorloupe.comparison.traces.flow import Flow
from tensorloupe.comparison.traces.pairing import Pairing
from tensorloupe.comparison.traces.prompts import first_taker, newest_tokens, prompts_of
from tensorloupe.comparison.traces.result import Divergence, Link, TraceComparison
from tensorloupe.comparison.traces.signs import signs_of
from tensorloupe.comparison.traces.verdict import Compared, concluded
from tensorloupe.engine.job import Job
from tensorloupe.tensor.calls import Pass, Phase
from tensorloupe.tensor.dtypes import as_reals
from tensorloupe.tensor.snapshot import Snapshot

_FEWEST_WORDS = 32


def compare_traces(a: Snapshot, b: Snapshot, rules: Rules, job: Job) -> TraceComparison:
    """Both have a `trace`."""
    assert a.trace and b.trace
    theirs = {(run.number, run.phase): run for run in b.trace.passes}
    common = [(run, its) for run in a.trace.passes if (its := theirs.get((run.number, run.phase)))]
    job.total += len(common)
    done: dict[tuple[int, Phase], Compared] = {}
    parted_at = None
    for runs in common:
        number, phase = runs[0].number, runs[0].phase
        x, y = (_flow(side, run, rules) for side, run in zip((a, b), runs, strict=True))
        forward = done.get((number, "forward")) if phase == "backward" else None
        prompts = forward.pairing.prompts if forward else prompts_of(x, y)
        is_whole = not any(each.divergence for each in done.values())
        if (
            is_whole
            and prompts.other_tokens
            and _chose_its_own(done.get((number - 1, "forward")), x, y)
        ):
            parted_at = number
            break
        pairing = Pairing(x, y, prompts, rules, job, forward and forward.pairing)
        floors = gradients.carried_errors(forward.pairing, forward.found) if forward else [{}, {}]
        found = judged(pairing, floors, job)
        if not is_whole:
            found = [j._replace(standing="changed") if j.tie.worst else j for j in found]
        links = [_link(pairing, each) for each in found]
        divergence = _divergence(pairing, found, links, forward) if is_whole else None
        done[number, phase] = Compared(pairing, found, links, divergence)
        job.done += 1
    for rule in rules.pairs:
        if not any(rule in each.pairing.used_rules for each in done.values()):
            raise FaultyRule(rule, f"no module or tensor {rule.a!r} of A has {rule.b!r} in B.")
    return concluded(a, b, list(done.values()), parted_at)


def _flow(snapshot: Snapshot, run: Pass, rules: Rules) -> Flow:
    assert snapshot.trace
    return Flow(snapshot, snapshot.trace, run, rules.ignores)


def _chose_its_own(before: Compared | None, *flows: Flow) -> bool:
    """Whether each side went on with its own likeliest token. Rounding decides a near tie."""
    logits = before and next((link for link in reversed(before.links) if link.is_logits), None)
    if not logits:
        return False
    for flow, array in zip(flows, (logits.left, logits.right), strict=True):
        rows, width = array.shape
        best = {
            int(as_reals(array.values((range(n, n + 1), range(width)))).argmax())
            for n in range(rows)
        }
        newest = newest_tokens(flow)
        if newest is None or not best >= set(newest.tolist()):
            return False
    return True


def _link(pairing: Pairing, each: Judged) -> Link:
    tie, (a, b) = each.tie, pairing.flows
    tokens = pairing.prompts.tokens
    layouts = (
        f"{side}'s {f.channels.words}"
        for side, f in (("A", tie.left), ("B", tie.right))
        if f.channels
    )
    return Link(
        tie.a.name,
        tie.b.name,
        (a.module(tie.a.maker), b.module(tie.b.maker)),
        a.run.number,
        a.run.phase,
        tie.left,
        tie.right,
        tokens if tie.left.has_tokens and len(tokens) == tie.left.shape[0] else (),
        tie.how,
        "; ".join(layouts),
        tie.error,
        tie.worst,
        each.band.expected,
        each.band.limit,
        each.standing,
        _is_logits(pairing, each),
    )


def _is_logits(pairing: Pairing, each: Judged) -> bool:
    """A result that has a channel for each token, and is not as wide as the stream."""
    tie, prompts = each.tie, pairing.prompts
    width = tie.left.shape[1]
    if pairing.a.run.phase != "forward" or width < _FEWEST_WORDS:
        return False
    for side, flow in enumerate(pairing.flows):
        for port in (port for call in flow.tops for port in flow.calls[call].outputs):
            if port.tensor == tie.value(side).name and "logit" in port.slot + port.tensor:
                return True
    is_last = tie.a in pairing.a.results or tie.b in pairing.b.results
    stream = pairing.ties[0].left.shape[1]
    return is_last and bool(prompts.tokens) and width > max(prompts.tokens) and width != stream


def _divergence(
    pairing: Pairing, found: Sequence[Judged], links: Sequence[Link], forward: Compared | None
) -> Divergence | None:
    a, b = pairing.flows
    place = next((n for n, each in enumerate(found) if each.standing == "apart"), None)
    floors = gradients.carried_errors(forward.pairing, forward.found)[0] if forward else {}
    when = a.run.number, a.run.phase
    for fault in gradients.faults(forward.pairing, pairing, found, floors) if forward else ():
        if place is None or fault.order < found[place].tie.a.order:
            figures = fault.error, fault.expected
            return Divergence(fault.a, fault.b, *when, "operation", *figures, None, (fault.sign,))
    if place is None:
        if forward or not (reason := pairing.prompts.other_tokens):
            return None
        takers = a.module(first_taker(a)), b.module(first_taker(b))
        return Divergence(*takers, *when, "inputs", 1.0, 0.0, None, reason=reason)
    at, (tie, band, _) = blame(pairing, found, place), found[place]
    figures = (tie.worst, band.worst) if tie.error <= band.limit else (tie.error, band.expected)
    signs = signs_of(pairing, found[place]) if at.cause == "operation" else ()
    signs = (at.sign,) if at.sign else signs
    where = a.module(at.a), b.module(at.b)
    return Divergence(
        *where, *when, at.cause, *figures, links[place], signs, at.reason, at.weights_known
    )
