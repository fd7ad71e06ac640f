"""What the user may set about an Inspector."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real

from tensorloupe.checks.thresholds import KINDS, Thresholds
from tensorloupe.live.inspector import anomalies
from tensorloupe.system.errors import Error

_LEAST = {"max_tracked_tensors": 1, "max_series_length": 1, "max_kept_bytes": 0, "sample_limit": 1}


@dataclass(frozen=True, slots=True, kw_only=True)
class InspectorConfig:
    max_tracked_tensors: int = 1000
    """It also bounds the number of names that have a series."""
    max_series_length: int = 1000
    max_kept_bytes: int = 64 * 1024 * 1024
    """For whole copies. Every tracked tensor has its sample besides."""
    sample_limit: int = 4096
    sampling_rate: float = 1.0
    """The share of each name's calls that are recorded, evenly spaced from the first."""
    time_budget: float = 0.005
    """The share of the time that `watch` spends on statistics, doubled while a viewer follows.

    At 1 it measures every step.
    """
    thresholds: Mapping[str, float] | None = None
    ignore: Collection[str] = ()
    """Kinds of finding."""

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise Error(f"{name} is {value!r}, but must be an integer from {least} up.")
            object.__setattr__(self, name, int(value))
        for name in "sampling_rate", "time_budget":
            share: object = getattr(self, name)
            if not isinstance(share, Real) or not 0 <= float(share) <= 1:
                raise Error(f"{name} is {share!r}, but must be a number from 0 to 1.")
            object.__setattr__(self, name, float(share))
        Thresholds.of(self.thresholds)
        object.__setattr__(self, "ignore", _kinds(self.ignore))


def _kinds(given: object) -> frozenset[str]:
    kinds = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    known = (*KINDS, *anomalies.KINDS)
    for kind in kinds:
        if not (isinstance(kind, str) and kind in known):
            raise Error(f"{kind!r} is not a kind of finding. There are: {', '.join(known)}.")
    return frozenset(map(str, kinds))
