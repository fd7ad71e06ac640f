"""Open model checkpoints, measure their tensors and compare them.

The public API is what `__all__` names. Everything else may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorloupe.api.block import Block
    from tensorloupe.api.inspector import Inspector
    from tensorloupe.api.jobs import compare, scan
    from tensorloupe.api.probe import watch
    from tensorloupe.api.snapshot import Snapshot, open
    from tensorloupe.api.surveys import survey
    from tensorloupe.api.tensor import Tensor
    from tensorloupe.api.tracer import trace
    from tensorloupe.api.window import view
    from tensorloupe.comparison.pairs.tolerance import Tolerance
    from tensorloupe.live.inspector.config import InspectorConfig
    from tensorloupe.measure.statistics.inspection import TensorInspection
    from tensorloupe.measure.statistics.stats import TensorStats
    from tensorloupe.system.errors import Error

__version__ = "0.1.0"

__all__ = [
    "Block",
    "Error",
    "Inspector",
    "InspectorConfig",
    "Snapshot",
    "Tensor",
    "TensorInspection",
    "TensorStats",
    "Tolerance",
    "compare",
    "open",
    "scan",
    "survey",
    "trace",
    "view",
    "watch",
]

# Names load on first use, so that `--help` does not wait for numpy, nor `ls` for numba.
_HOMES = {
    "Block": "api.block",
    "Error": "system.errors",
    "Inspector": "api.inspector",
    "InspectorConfig": "live.inspector.config",
    "Snapshot": "api.snapshot",
    "Tensor": "api.tensor",
    "TensorInspection": "measure.statistics.inspection",
    "TensorStats": "measure.statistics.stats",
    "Tolerance": "comparison.pairs.tolerance",
    "compare": "api.jobs",
    "open": "api.snapshot",
    "scan": "api.jobs",
    "survey": "api.surveys",
    "trace": "api.tracer",
    "view": "api.window",
    "watch": "api.probe",
}


if not TYPE_CHECKING:  # A type checker would let every misspelt name pass.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tensorloupe' has no attribute {name!r}")
        return getattr(import_module(f"tensorloupe.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
