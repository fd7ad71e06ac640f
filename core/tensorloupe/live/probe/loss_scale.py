"""Loss scaling, under which gradients overflow by design and their step is skipped."""

import gc
import weakref
from typing import Any

from tensorloupe.live.probe.tensors import torch


class Scaling:
    """A scaler leaves no mark on the model, and none on the optimizer whose step it skips.

    So it is looked for among the program's objects, when gradients first overflow.
    """

    def __init__(self) -> None:
        self._scalers: weakref.WeakSet[Any] | None = None
        self._scales: list[float] = []

    def overflow(self) -> bool:
        """Notes one. Whether a scaler is there to deal with it."""
        if self._scalers is None:
            kinds = tuple(_family(torch().amp.GradScaler))
            self._scalers = weakref.WeakSet(o for o in gc.get_referrers(*kinds) if type(o) in kinds)
        self._scales = self._current()
        return bool(self._scales)

    def has_backed_off(self) -> bool:
        """Whether the step of the last overflow has ended, rather than accumulating still."""
        return self._current() != self._scales

    def _current(self) -> list[float]:
        return sorted(each.get_scale() for each in self._scalers or () if _is_used(each))


def _is_used(scaler: Any) -> bool:
    return getattr(scaler, "_scale", None) is not None


def _family(kind: Any) -> list[type]:
    return [kind, *(each for child in kind.__subclasses__() for each in _family(child))]
