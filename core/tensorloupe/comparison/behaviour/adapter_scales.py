"""Two adapters with equal factors are one only if their products are scaled and used alike."""

import math
from collections.abc import Iterator

from tensorloupe.anatomy.adapters.factors import factors_of
from tensorloupe.anatomy.adapters.options import method_of, scale_of
from tensorloupe.comparison.behaviour.changes import Change, Outcome, Unchecked
from tensorloupe.tensor.snapshot import Snapshot


def adapter_scales(a: Snapshot, b: Snapshot) -> Iterator[Outcome]:
    first, second = ({f.module: scale_of(side, f) for f in factors_of(side)} for side in (a, b))
    if not (first and second):
        return
    known = [[scale for scale in side.values() if scale is not None] for side in (first, second)]
    if bool(known[0]) != bool(known[1]):
        lacks = "B" if known[0] else "A"
        yield Unchecked(f"{lacks} gives no alpha, so the adapters' scales were not compared.")
    if first.keys() == second.keys():
        pairs = [(first[module], second[module]) for module in first]
    else:  # Another format has other names.
        pairs = (
            list(zip(*map(sorted, known), strict=True)) if len(known[0]) == len(known[1]) else []
        )
    for x, y in pairs:
        if x is not None and y is not None and not math.isclose(x, y, rel_tol=1e-6):
            message = (
                f"The adapter's scale, from its alpha and rank, is {y:g} in B, but {x:g} in A. "
                "Equal factors then change the base model by other amounts."
            )
            yield Change("setting", "scale of the adapter", f"{x:g}", f"{y:g}", message)
            break
    if all(known) and (mine := method_of(a)) != (theirs := method_of(b)):
        mine, theirs = mine or "plain LoRA", theirs or "plain LoRA"
        message = f"The adapter is loaded as {theirs} in B, but as {mine} in A."
        yield Change("setting", "method of the adapter", mine, theirs, message)
