"""The public `watch`. It imports what `Inspector` does, and never torch."""

import os
import sys
from numbers import Integral

from tensorloupe.api.inspector import Inspector
from tensorloupe.live.inspector.config import InspectorConfig
from tensorloupe.live.probe.steps import Probe
from tensorloupe.live.probe.trainers import unwrapped
from tensorloupe.system.errors import Error


def watch(
    model: object,
    optimizer: object = None,
    *,
    name: str | None = None,
    record: str | os.PathLike[str] | None = None,
    step: int | None = None,
    config: InspectorConfig | None = None,
) -> Inspector:
    """Follows a torch module as it trains, for `tensorloupe attach NAME`. `close()` ends it.

    `step` is how many steps a resumed job has behind it. By default the optimizer's state tells.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise Error(
            f"watch takes a torch module, not a {type(model).__name__}. Other programs use "
            "Inspector().start() and inspect_tensor."
        )
    optimizer = unwrapped(optimizer)
    if optimizer is not None and not isinstance(optimizer, torch.optim.Optimizer):
        raise Error(f"The optimizer must be one of torch's, not a {type(optimizer).__name__}.")
    if step is not None and not (isinstance(step, Integral) and 0 <= int(step) < 2**62):
        raise Error(f"step is {step!r}, but must be an integer from 0 up.")
    inspector = Inspector(config)
    probe = Probe(
        model,
        optimizer,
        None if step is None else int(step),
        config or InspectorConfig(),
        inspector._store,
        inspector._gate,
        inspector._trouble,
        inspector._records,
    )
    inspector._attach(probe.exhibit, probe.close)
    try:
        return inspector.start(name=name, record=record)
    except BaseException:
        inspector.close()
        raise
