"""Whether two sources are compared as runs of a model."""

from tensorloupe.formats.trace.lone_values import as_trace
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot, Trait


def as_traces(
    a: Snapshot, b: Snapshot, *, insist: bool = False
) -> tuple[Snapshot, Snapshot] | None:
    """Beside a trace, any other arrays count as values that were saved in the order of a run."""
    if not (a.trace or b.trace or insist):
        return None
    for side in (a, b):
        if side.trace is None and _is_model(side):
            raise Error(
                f"{side.name} holds a model's weights, and not the values of a run. "
                "Record a run of it with `tensorloupe trace` first."
            )
    return as_trace(a), as_trace(b)


def _is_model(snapshot: Snapshot) -> bool:
    weights = sum(name.endswith(("weight", "bias", "kernel")) for name in snapshot.entries)
    return bool(snapshot.traits & (Trait.GGUF | Trait.ONNX)) or 2 * weights > len(snapshot.entries)
