"""Finding the first non-finite value of every step, at the least cost.

A value that is not finite stays so through torch's stock layers. So only what other code made is
checked, and every few tensors besides. On a CPU the last few that were passed over are kept, and
looked at once a check fails. On an accelerator the checks are queued, and read together.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tensorloupe.live.probe import tensors
from tensorloupe.live.probe.tensors import Flaw, Sweep, Tensor

_MOST_PASSED_OVER = 4
_MOST_KEPT = 8
_MOST_QUEUED = 4096
_HUGE = 1e8


@dataclass(slots=True)
class Origin:
    """What is known about a tensor of the forward pass, for when its gradient comes."""

    maker: str | None
    """The module whose output it is."""
    scope: str | None
    """The module whose own code held it last. None outside the model."""
    stock_users: list[str] = field(default_factory=list)
    other_users: list[str] = field(default_factory=list)
    is_hooked: bool = False


class Site(NamedTuple):
    kind: Literal["input", "output", "gradient"]
    module: str
    """The module that took or gave the tensor."""
    origin: Origin


class Sighting(NamedTuple):
    site: Site
    flaw: Flaw
    values: Tensor | None = None
    inputs: Sequence[Tensor] = ()
    unchecked: tuple[Site, ...] = ()
    """On an accelerator, what was passed over just before."""


class _Kept(NamedTuple):
    site: Site
    values: Tensor
    version: int
    inputs: Sequence[Tensor]


class Trail:
    def __init__(self) -> None:
        self.first: Sighting | None = None
        self._suspect: Sighting | None = None
        self._kept: deque[_Kept] = deque(maxlen=_MOST_KEPT)
        self._last: _Kept | None = None
        self._passed_over: list[Site] = []
        self._queue: list[tuple[Site, tuple[Site, ...], tuple[Tensor, Tensor]]] = []
        self._masks: set[tuple[str, str]] = set()
        self._new_masks: set[tuple[str, str]] = set()
        self._knows_masks = False
        self._is_wary = False

    def note(
        self, site: Site, values: Tensor, is_safe: bool, inputs: Sequence[Tensor] = ()
    ) -> None:
        """`is_safe` if a stock layer made it."""
        if self.first:
            return
        is_safe = is_safe and values.dtype is not tensors.torch().float16 and not self._is_wary
        if is_safe and len(self._passed_over) < _MOST_PASSED_OVER:
            self._passed_over.append(site)
            self._last = _Kept(site, values, values._version, inputs)
            if tensors.is_immediate(values):
                self._kept.append(self._last)
        else:
            self._check(site, values, inputs)

    def catch_up(self) -> None:
        """Checks the last tensor if it was passed over, before it is overwritten or let go."""
        last = self._last
        if last and not self.first and last.values._version == last.version:
            self._passed_over.pop()
            self._check(last.site, last.values, last.inputs)

    def end_pass(self) -> None:
        self.catch_up()
        self._kept.clear()
        self._passed_over.clear()
        self._last = None
        if len(self._queue) > _MOST_QUEUED:
            self.settle()

    def settle(self, *sweeps: Sweep) -> None:
        """Reads the queued checks, and those of `sweeps`, with one wait for the device."""
        queue, self._queue = self._queue, []
        scalars = [scalar for sweep in sweeps for scalar in sweep.pending.values()]
        numbers = tensors.fetched(scalars + [end for _, _, ends in queue for end in ends])
        if queue:  # A run that diverges will overflow in a stock layer soon.
            self._is_wary = any(number > _HUGE for number in numbers)
        for sweep in sweeps:
            count = len(sweep.pending)
            sweep.receive(numbers[:count])
            del numbers[:count]
        for (site, before, _), low, high in zip(queue, numbers[::2], numbers[1::2], strict=True):
            if not self.first and (flaw := tensors.flaw_between(low, high)):
                self._saw(Sighting(site, flaw, unchecked=before))

    def end_step(self) -> None:
        if not self.first:
            self._masks |= self._new_masks
            self._knows_masks = True
        self._new_masks.clear()
        self.first = self._suspect = None

    def _check(self, site: Site, values: Tensor, inputs: Sequence[Tensor]) -> None:
        if not tensors.is_immediate(values):
            self._queue.append((site, tuple(self._passed_over), tensors.extremes(values)))
        elif flaw := tensors.flaw_of(values):
            is_fault = flaw != "-inf" or site.kind == "gradient"
            self._saw((is_fault and self._earlier()) or Sighting(site, flaw, values, inputs))
        self._passed_over.clear()
        self._last = None

    def _earlier(self) -> Sighting | None:
        for site, values, version, inputs in self._kept:
            is_known_mask = site[:2] in self._masks or site[:2] in self._new_masks
            if values._version == version and (flaw := tensors.flaw_of(values)):
                if flaw != "-inf":
                    return Sighting(site, flaw, values, inputs)
                if not is_known_mask:
                    return Sighting(site, "inf", values, inputs)
        return None

    def _saw(self, sighting: Sighting) -> None:
        """−Inf is how masks are written. It is the fault only if it is new, and worse follows."""
        site = sighting.site
        if sighting.flaw != "-inf" or site.kind == "gradient":
            self.first = self._suspect or sighting
            self._suspect = None
        elif site[:2] not in self._masks:
            self._new_masks.add(site[:2])
            if self._knows_masks and not self._suspect:
                self._suspect = sighting
