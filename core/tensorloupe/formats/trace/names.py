"""What the tensors of a trace are called, such as `pass0/model.layers.0.mlp/output`."""

from tensorloupe.tensor.calls import Phase

SKETCHES = "sketches/"
"""The prefix of all sums of weights and of their gradients."""
ROOT = "(model)"


def place_of(number: int, phase: Phase, module: str, repeat: int = 0) -> str:
    """Where the values of a call lie. `repeat` counts the module's earlier calls in the pass."""
    stage = f"pass{number}" if phase == "forward" else f"pass{number}-backward"
    return f"{stage}/{module or ROOT}" + (f"#{repeat + 1}" if repeat else "")


def weights_of(module: str) -> str:
    """The place that `TraceWriter.sketch` takes for a module's weights."""
    return f"weights/{module or ROOT}"
