"""An adapter that would load nothing, or change nothing."""

from collections.abc import Iterator, Sequence

from tensorloupe.anatomy.adapters.factors import modules_of
from tensorloupe.anatomy.adapters.flaws import flaws_of
from tensorloupe.anatomy.model import Model
from tensorloupe.checks.measurement import Measured
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Trait

_STARTS_AT_ZERO = ("lora_E", "hada_w2_b", "lokr_w1", "lokr_w1_a", "up")
"""The first of these that a module has."""


def adapter_findings(measured: Sequence[Measured], model: Model) -> Iterator[Finding]:
    snapshot = model.snapshot
    if snapshot.stored_names or snapshot.traits & Trait.LIVE or not model.is_adapter:
        return
    yield from (flaw.finding for flaw in flaws_of(snapshot))
    stats = {tensor.name: tensor.summary.stats for tensor in measured if tensor.summary}
    names = []
    for module in modules_of(snapshot):
        if module.label:  # A trainer's own state, which may be that of its first step.
            return
        roles = ("down",) if module.is_embedding else _STARTS_AT_ZERO
        if not any(role in module.parts for role in ("up", "down", *roles)):
            return
        own = [module.parts[role] for role in roles if role in module.parts]
        if own and (own[0] not in stats or stats[own[0]].zero_count < stats[own[0]].count):
            return
        names += [name for name in own[:1] if stats[name].count]
    if len(names) > 1:
        message = (
            f"The adapter's update is zero: all {len(names):,} factors that start at zero, such as "
            f"{names[0]}, still are. It was saved before training, or without what was trained."
        )
        yield Finding("adapter", "warning", tuple(names), message)
