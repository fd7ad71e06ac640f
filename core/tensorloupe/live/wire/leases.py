"""How a process keeps one step for each viewer that asks, and for how long.

For its own memory the trainer has to wait. Copies, such as gradients and all that was given to
`inspect_tensor`, need only be kept from being replaced.
"""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from tensorloupe.live.inspector.shelf import Shelf
from tensorloupe.live.process.exhibit import Catch, Exhibit, Item, step_of
from tensorloupe.live.process.gate import LONGEST_HOLD, Busy, Gate, Hold
from tensorloupe.live.wire import protocol
from tensorloupe.live.wire.protocol import Message
from tensorloupe.system.errors import Error

_MOST = 16
_NOTICE = 0.2
"""Seconds in which a viewer can tell another process which step to keep."""
_WITNESSES = 16
"""Values of each tensor, by which a change is noticed that no hook has told of."""


class Lapsed(Error):
    """The step is no longer kept."""


@dataclass(eq=False)
class Lease:
    exhibit: Exhibit
    hold: Hold
    """The gate knows of it only if there is no catch."""
    catch: Catch | None
    began: float = field(default_factory=time.monotonic)
    items: Mapping[str, Item] = field(default_factory=dict)
    """Once the step is kept."""
    witnesses: dict[str, bytes] = field(default_factory=dict)
    is_midway: bool = False
    """Whether it was taken inside a step."""

    def has_changed(self, name: str) -> bool:
        return name in self.witnesses and self.witnesses[name] != _witness(self.items[name])


class Leases:
    """For one thread."""

    def __init__(self, gate: Gate, shelf: Shelf) -> None:
        self._gate, self._shelf = gate, shelf
        self._leases: dict[str, Lease] = {}

    def ask(
        self,
        holder: str,
        exhibit: Exhibit,
        part: str,
        *,
        step: int,
        anywhere: bool,
        thread: int | None,
    ) -> Message:
        """For `step` or a later one. The answer has the step that is kept, or is going to be.

        `thread` is the viewer's, if that is in this process. It may be the program's very own.
        """
        clock = self._shelf if exhibit is self._shelf else self._gate
        is_idle = thread == clock.pace.thread or (clock.pace.is_idle and not self._gate.is_waiting)
        if holder not in self._leases:
            self._add(holder, exhibit, part)
        lease = self.renewed(holder)
        if lease.catch is None:
            is_kept, step = self._stop_trainer(lease, step, anywhere or is_idle)
        else:
            # Nothing stops it at a step, so one that it has passed is replaced by one well ahead.
            ahead = clock.step + 1 + math.ceil(_NOTICE / (clock.pace.seconds or math.inf))
            earliest = step if step > clock.step else ahead
            is_kept, step = _catch(lease, lease.catch, step, earliest, anywhere or is_idle)
        return {
            "held": is_kept,
            "step": step,
            "midway": lease.is_midway,
            "now": clock.step,
            "pace": float(clock.pace.seconds),
            "idle": is_idle,
        }

    def _add(self, holder: str, exhibit: Exhibit, part: str) -> None:
        if len(self._leases) >= _MOST:
            raise Busy
        catch = Catch(part) if part or exhibit is self._shelf else None
        self._leases[holder] = Lease(exhibit, Hold(math.inf), catch)
        exhibit.catches += (catch,) if catch else ()

    def _stop_trainer(self, lease: Lease, step: int, anywhere: bool) -> tuple[bool, int]:
        gate, hold = self._gate, lease.hold
        hold.step, hold.anywhere = step, anywhere
        if not gate.hold(hold):
            lease.items = {}
            return False, max(step, gate.step + (not gate.between_steps))
        if not lease.items:
            lease.items, lease.is_midway = dict(lease.exhibit.items("")), not gate.between_steps
            lease.witnesses = {name: _witness(item) for name, item in lease.items.items()}
        return True, gate.step

    def renewed(self, holder: str) -> Lease:
        if lease := self._leases.get(holder):
            until = min(time.monotonic() + protocol.LEASE, lease.began + LONGEST_HOLD)
            if self._gate.prolong(lease.hold, until):
                return lease
        raise Lapsed(
            f"The step could not be kept: the training went on, as it does after "
            f"{protocol.LEASE:g} seconds without a word from the viewer, or "
            f"{LONGEST_HOLD:g} in all."
        )

    def clear_lapsed(self) -> None:
        now = time.monotonic()
        for holder in [h for h, lease in self._leases.items() if lease.hold.until <= now]:
            self.release(holder)

    def release(self, holder: str) -> None:
        if lease := self._leases.pop(holder, None):
            self._gate.release(lease.hold)
            lease.exhibit.catches = tuple(c for c in lease.exhibit.catches if c is not lease.catch)


def _catch(
    lease: Lease, catch: Catch, step: int, earliest: int, anywhere: bool
) -> tuple[bool, int]:
    exhibit = lease.exhibit
    if catch.items is not None and step_of(catch.items) < step:
        catch.step, catch.items, lease.is_midway = earliest, None, False
    catch.step = max(catch.step, step)
    exhibit.offer_if_whole(catch.part)
    if catch.items is None and anywhere:
        exhibit.offer(catch.part)
        lease.is_midway = catch.items is not None
    if (items := catch.items) is None:
        return False, catch.step
    lease.items = items
    return True, step_of(items)


def _witness(item: Item) -> bytes:
    array = item.entry.array
    with suppress(Error):
        middle = array.size // 2
        return array.run(middle, min(middle + _WITNESSES, array.size)).tobytes()
    return b""
