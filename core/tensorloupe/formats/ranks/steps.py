"""Telling that the ranks' files were saved at different steps, which their values do not show."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from tensorloupe.formats.common.contents import Contents
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding

_OF_TRAINER = ("iteration", "global_steps", "global_step", "step")
_OF_OPTIMIZER = re.compile(r"(?:^|[._])(?:state|param_groups)\..+\.step$")


def mixed_steps(parts: Iterable[Contents]) -> list[Finding]:
    files: dict[str, dict[float, str]] = defaultdict(dict)
    for part in parts:
        if counter := _counter(part):
            files[counter[0]].setdefault(counter[1], part.source)
    for by_step in files.values():
        if len(by_step) > 1:
            first, last = min(by_step), max(by_step)
            message = (
                f"The ranks are of different steps, and make no one model: {by_step[first]} is of "
                f"step {first:,.0f}, and {by_step[last]} of step {last:,.0f}."
            )
            return [Finding("replicas", "warning", (), message)]
    return []


def _counter(part: Contents) -> tuple[str, float] | None:
    """Its name and value. Only one is read, since each may cost a request."""
    for key in (*_OF_TRAINER, *filter(_OF_OPTIMIZER.search, part.metadata)):
        if type(value := part.metadata.get(key)) is int and 0 <= value < 2**53:
            return key, value
    for name, entry in part.entries.items():
        if not entry.array.shape and (name in _OF_TRAINER or _OF_OPTIMIZER.search(name)):
            with suppress(Error):
                is_real = entry.array.dtype.kind in "iuf"
                if is_real and (step := float(entry.array.run(0, 1)[0])) >= 0:
                    return name, step
            break
    return None
