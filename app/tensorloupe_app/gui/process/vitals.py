"""How a process is doing, as last heard."""

from typing import Literal, NamedTuple

from tensorloupe.live.wire.client import Status

Health = Literal["attaching", "training", "held", "idle", "stuck", "silent", "ended"]
"""The gravest last."""


class Vitals(NamedTuple):
    name: str
    health: Health = "attaching"
    status: Status | None = None
    """The last that was heard."""
    step_seconds: float | None = None
