"""Finding the first non-finite value of every step, at the least cost.

A value that is not finite stays so through torch's stock layers. So only what goes in and out of
other modules is checked, and every few stock layers besides. On a CPU the last few that were
passed over are kept, and looked at once a check fails. On an accelerator the checks are queued,
and read together.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from tensorloupe.live.probe import tensors
from tensorloupe.live.probe.tensors import Flaw, Sweep, Tensor
from tensorloupe.live.thresholds import HUGE_VALUE, PEAK_FACTOR
from tensorloupe.measure.difference.casts import MASK_MAGNITUDE

_MOST_PASSED_OVER = 10
_MOST_KEPT = 12
_MOST_QUEUED = 4096


@dataclass(slots=True)
class Origin:
    """What is known about a tensor of the forward pass, for when its gradient comes."""

    maker: str | None
    """The module whose output it is."""
    scope: str | None
    """The module whose own code held it last. None outside the model."""
    users: list[str] = field(default_factory=list)
    """The modules that took it, stock layers apart."""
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
    layers: tuple[str, ...] = ()
    """On an accelerator, the stock layers that ran just before."""
    is_stock: bool = False
    """Whether it is the output of one of those, whose input was not seen."""


_Passed: TypeAlias = tuple[str, str | None, Tensor, int, Tensor, int]
"""A stock layer, its caller, and its input and output, each with its version."""


class Trail:
    def __init__(self, *, ignores_inf: bool) -> None:
        self._ignores_inf = ignores_inf
        self.first: Sighting | None = None
        self._suspect: Sighting | None = None
        self.has_half = False
        """Whether float16 has been seen, in which any layer may overflow."""
        self._half = tensors.torch().float16
        self._kept: deque[_Passed] = deque(maxlen=_MOST_KEPT)
        self._layers: deque[str] = deque(maxlen=_MOST_KEPT)
        self._passed_over = 0
        self._queue: list[tuple[Sighting, tuple[Tensor, Tensor]]] = []
        self._masks: set[tuple[str, str]] = set()
        self._new_masks: set[tuple[str, str]] = set()
        self._knows_masks = False
        self._is_wary = False
        self._peaks = {"output": 0.0, "gradient": 0.0}
        self.has_surged = False
        """Whether outputs or gradients have grown well past all before. The reader resets it."""

    def check(
        self, site: Site, values: Tensor, inputs: Sequence[Tensor] = (), *, is_stock: bool = False
    ) -> None:
        self._passed_over = 0
        self.has_half |= values.dtype is self._half
        if self.first:
            return
        if not tensors.is_immediate(values):
            unread = Sighting(site, "nan", layers=tuple(self._layers), is_stock=is_stock)
            self._queue.append((unread, tensors.extremes(values)))
        elif flaw := self._judged(site, *tensors.gauged(values)):
            earlier = self._earlier() if flaw != "-inf" and site.kind != "gradient" else None
            for sighting in earlier, Sighting(site, flaw, values, inputs):
                if sighting:
                    self._saw(sighting)

    def pass_over(self, layer: str, scope: str | None, given: Tensor, output: Tensor) -> bool:
        """Notes a stock layer's call. False if its output should be checked all the same."""
        self._passed_over += 1
        is_half = output.dtype is self._half
        self.has_half |= is_half
        if not tensors.is_immediate(output):
            self._layers.append(layer)
            if given is not output and (is_half or self._is_wary):
                return False
        elif given is output and self._kept and self._kept[-1][4] is output:
            # In place, or a container: the layer before is still the one to answer for it.
            self._kept[-1] = *self._kept[-1][:5], output._version
        else:
            self._kept.append((layer, scope, given, given._version, output, output._version))
        return self._passed_over < _MOST_PASSED_OVER

    @property
    def can_wait(self) -> bool:
        """Whether its checks may stay on the device. In float16, a scaler will act on them."""
        return bool(self._queue) and not self.has_half

    def end_pass(self) -> None:
        self._kept.clear()
        self._layers.clear()
        if len(self._queue) > _MOST_QUEUED:
            self.settle()

    def settle(self, *sweeps: Sweep) -> None:
        """Reads the queued checks, and those of `sweeps`, with one wait for the device."""
        queue, self._queue = self._queue, []
        scalars = [scalar for sweep in sweeps for scalar in sweep.pending.values()]
        numbers = tensors.fetched(scalars + [end for _, ends in queue for end in ends])
        if queue:  # A run that diverges will overflow in a stock layer soon.
            self._is_wary = any(number > HUGE_VALUE for number in numbers)
        for sweep in sweeps:
            count = len(sweep.pending)
            sweep.receive(numbers[:count])
            del numbers[:count]
        for (unread, _), low, high in zip(queue, numbers[::2], numbers[1::2], strict=True):
            if flaw := self._judged(unread.site, low, high):
                self._saw(unread._replace(flaw=flaw))

    def end_step(self) -> None:
        if not self.first:
            self._masks |= self._new_masks
            self._knows_masks = True
        self._new_masks.clear()
        self.first = self._suspect = None

    def _judged(self, site: Site, low: float, high: float) -> Flaw | None:
        if (
            site.kind != "input"
            and PEAK_FACTOR * self._peaks[site.kind] < max(-low, high) < MASK_MAGNITUDE
        ):
            self._peaks[site.kind], self.has_surged = max(-low, high), True
        return tensors.flaw_between(low, high)

    def _earlier(self) -> Sighting | None:
        for layer, scope, given, given_version, output, version in self._kept:
            if output._version != version or not (flaw := _flaw_of(output)):
                continue
            if given._version == given_version and (before := _flaw_of(given)):
                site = Site("input", layer, Origin(None, scope))
                return Sighting(site, "nan" if before == "nan" else "inf", given.detach())
            site = Site("output", layer, Origin(layer, scope))
            return Sighting(site, "nan" if flaw == "nan" else "inf", output.detach(), [given])
        return None

    def _saw(self, sighting: Sighting) -> None:
        """−Inf is how masks are written. It is the fault only if it is new, and worse follows."""
        site = sighting.site
        if self.first or (self._ignores_inf and sighting.flaw != "nan"):
            return
        if sighting.flaw != "-inf" or site.kind == "gradient":
            self.first = self._suspect or sighting
            self._suspect = None
        elif site[:2] not in self._masks:
            self._new_masks.add(site[:2])
            if self._knows_masks and not self._suspect:
                self._suspect = sighting


def _flaw_of(tensor: Tensor) -> Flaw | None:
    return None if (values := tensors.floats(tensor)) is None else tensors.flaw_of(values)
