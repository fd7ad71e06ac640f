"""The viewer's side of keeping a step: of one process, or the same step of two."""

import os
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from types import NoneType

from tensorloupe.engine.job import Job
from tensorloupe.live.wire import protocol
from tensorloupe.live.wire.client import PATIENCE, Client
from tensorloupe.live.wire.protocol import field
from tensorloupe.system.errors import Error

MEETING = 20.0
"""The most seconds that one process waits for another to come to its step."""
_LEEWAY = 1.5
"""One that needs up to so many times as long, at its present pace, is still given the chance."""
_POLL = 0.01


class Claim:
    """On one part of a process, with what the process last said of it."""

    def __init__(self, client: Client, part: str) -> None:
        self.client, self.part = client, part
        self.holder = secrets.token_hex(8)
        self.is_held = self.is_idle = False
        self.is_midway = False
        """Whether the process rests inside a step."""
        self.step: int | None = None
        """The one that is kept, or is going to be."""
        self.seconds_away = 0.0
        self._held_from: float | None = None
        self._seconds_before = 0.0

    @property
    def seconds(self) -> float:
        """For which it has been held."""
        since = self._held_from
        return self._seconds_before + (0.0 if since is None else time.monotonic() - since)

    def ask(self, step: int = 0, *, anywhere: bool = False) -> None:
        caller = [os.getpid(), threading.get_ident()]
        terms = {"part": self.part, "step": step, "anywhere": anywhere, "caller": caller}
        reply, _ = self.client.ask({"ask": "hold", "holder": self.holder, **terms})
        self.is_held, self.is_idle = bool(reply.get("held")), bool(reply.get("idle"))
        self.is_midway = bool(reply.get("midway"))
        with self.client.decoding():
            self.step, now = (field(reply, key, int, NoneType) for key in ("step", "now"))
            pace = field(reply, "pace", float, NoneType) or 0.0
            self.seconds_away = ((self.step or 0) - (now or 0)) * pace
        if self.is_held and self._held_from is None:
            self._held_from = time.monotonic()

    def renew(self) -> None:
        with suppress(Error):  # Whoever reads next is told.
            self.client.ask({"ask": "renew", "holder": self.holder}, protocol.LEASE)

    def release(self) -> None:
        with suppress(Error), self.client.another() as client:  # Its own may be closed by now.
            client.ask({"ask": "release", "holder": self.holder}, protocol.LEASE)
        self._seconds_before = self.seconds
        self.holder, self.is_held, self._held_from = secrets.token_hex(8), False, None


def are_alike(parts: Sequence[str]) -> bool:
    """Whether there are two, and "now" means the same step of both. Evidence has its own."""
    return len(parts) == 2 and parts[0] == parts[1] != "evidence"


class Holding:
    """Claims that are kept up by a thread, since compiling a kernel may outlast a lease."""

    def __init__(self) -> None:
        self._claims: Sequence[Claim] = ()
        self._done = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="tensorloupe holder", daemon=True)

    def take(
        self, claims: Sequence[Claim], job: Job, *, anywhere: bool = False, insist: bool = False
    ) -> None:
        """Once. A process that is stuck while it changes its values stays unheld."""
        self._claims = claims
        try:
            if not (are_alike([claim.part for claim in claims]) and _meet(claims, job)):
                _hold_each(claims, job, anywhere, insist)
        finally:
            self._keeper.start()

    def let_go(self) -> None:
        """From any thread, at any time. It does not wait."""
        self._done.set()

    def close(self) -> None:
        self.let_go()
        if self._keeper.is_alive():
            self._keeper.join()

    @property
    def seconds(self) -> float:
        """For which a process has been held."""
        return max((claim.seconds for claim in self._claims), default=0.0)

    def _keep(self) -> None:
        while not self._done.wait(protocol.LEASE / 4):
            for claim in self._claims:
                claim.renew()
        for claim in self._claims:
            claim.release()


def _meet(claims: Sequence[Claim], job: Job) -> bool:
    """The one that is ahead waits for the other. A rank that has begun the next step needs its
    peers to finish that, so they are let go on to it."""
    step, deadline = 0, time.monotonic() + MEETING
    while time.monotonic() < deadline:
        for claim in claims:
            claim.ask(step)
        latest = max(claim.step or 0 for claim in claims)
        awaited = [claim for claim in claims if not claim.is_held or (claim.step or 0) < latest]
        if not awaited:
            return True
        if latest == step:
            if any(c.is_idle or c.seconds_away > _LEEWAY * MEETING for c in awaited):
                break
            time.sleep(_POLL)
        step = latest
        job.check()
    for claim in claims:
        claim.release()
    return False


def _hold_each(claims: Sequence[Claim], job: Job, anywhere: bool, insist: bool) -> None:
    began = time.monotonic()
    while (waited := time.monotonic() - began) < PATIENCE:
        is_late = waited > PATIENCE / 4
        for claim in claims:
            # A process that rests inside a step, as after a last forward, never reaches its end.
            claim.ask(anywhere=anywhere or is_late)
        if all(c.is_held or (c.is_idle and is_late and not insist) for c in claims):
            return
        job.check()
        time.sleep(_POLL)
