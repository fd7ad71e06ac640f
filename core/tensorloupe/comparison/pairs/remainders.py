"""Rows of a paired tensor that its pairs leave out: added, dropped, or mere padding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tensorloupe.anatomy.weight import Weight
from tensorloupe.comparison.pairs.pairing import Match, Pairing
from tensorloupe.engine.cache.origins import derived
from tensorloupe.engine.job import Job
from tensorloupe.measure.packing import recalled_summary
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding

SPOILING_KINDS = ("resized", "labels", "replicas")
"""Findings of these kinds make the verdict "different"."""


def remainders(pairing: Pairing, job: Job) -> Iterator[Finding]:
    for side, stock in enumerate(pairing.stocks):
        parts = defaultdict(list)
        for match in pairing.matches:
            if match.step("slice", "index", "overlap") and match.how != "rule":
                if match.planned and match.planned.source.name == (match.a, match.b)[side]:
                    continue  # The converter drops the rest.
                parts[(match.a, match.b)[side]].append(match)
        for name, matches in parts.items():
            yield from _remainder(stock.weights[name], matches, side, job)
    for match in pairing.matches:
        if (step := match.step("labels")) and (step.get("only_a") or step.get("only_b")):
            counts = f"{step.get('only_a'):,} only in A and {step.get('only_b'):,} only in B"
            message = f"Of the labels of {match.a}, there are {counts}. The others are compared."
            yield Finding("labels", "warning", (match.a,), message)


def _remainder(weight: Weight, matches: Sequence[Match], side: int, job: Job) -> Iterator[Finding]:
    name, whole = weight.name, weight.array
    pieces = [(match.left, match.right)[side] for match in matches]
    extra = whole.size - sum(piece.size for piece in pieces)
    if extra <= 0:
        return
    job.total += 2 * whole.size - extra
    origins = [weight.origin, *(derived(("side", side), match.origin) for match in matches)]
    stats = [
        recalled_summary(array, origin, job).stats
        for array, origin in zip((whole, *pieces), origins, strict=True)
    ]
    zeros, finite = [s.zero_count for s in stats], [s.finite_count for s in stats]
    step = matches[0].step("overlap", "slice")
    axis = step.get("axis", 0) if step and step.kind == "slice" else None
    if step and len(matches) == 1:
        length = step.get("ab"[side]) if axis is None else whole.shape[axis]
        amount = text.counted(extra * length // whole.size, "row")
    else:
        amount = text.counted(extra, "value")
    where = f"{name} has {amount} in {'AB'[side]} that {'BA'[side]} lacks"
    if side and (bad := extra - finite[0] + sum(finite[1:])):
        yield Finding(
            "nan",
            "critical",
            (matches[0].a,),
            f"{where}, and {bad:,} of their values are not finite.",
        )
    elif zeros[0] - sum(zeros[1:]) == extra:
        yield Finding("padding", "info", (matches[0].a,), f"{where}. They are zeros: padding.")
    else:
        yield Finding("resized", "warning", (matches[0].a,), f"{where}. The rest is compared.")
