"""The transforms that a user may ask for: reading their text, and turning them round."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tensorloupe.anatomy.transforms import Option, Transform, transform
from tensorloupe.system.errors import Error


class _Type(NamedTuple):
    wanted: str
    read: Callable[[str], Option]


def _finite(written: str) -> float:
    if not math.isfinite(value := float(written)):
        raise ValueError(written)
    return value


_INTEGER = _Type("a whole number", int)
_INTEGERS = _Type(
    "whole numbers with commas between them",
    lambda written: tuple(map(int, written.split(","))) if written else (),
)
_NUMBER = _Type("a finite number", _finite)
_FLAG = _Type("true or false", lambda written: {"true": True, "false": False}[written.lower()])
_SIDE = _Type("a or b", lambda written: {"a": "a", "b": "b"}[written.lower()])

_OPTIONS: dict[str, dict[str, _Type]] = {
    "transpose": {"axes": _INTEGERS, "side": _SIDE},
    "reshape": {"shape": _INTEGERS, "side": _SIDE},
    "rotary": {
        **dict.fromkeys(("heads", "axis", "width"), _INTEGER),
        "inverse": _FLAG,
        "side": _SIDE,
    },
    "slice": {**dict.fromkeys(("axis", "start", "stop", "groups"), _INTEGER), "side": _SIDE},
    "index": {"at": _INTEGER, "side": _SIDE},
    "scale": {"factor": _NUMBER},
    "offset": {"value": _NUMBER},
    "overlap": {},
}
_REQUIRED = {
    "reshape": "shape",
    "rotary": "heads",
    "slice": "stop",
    "index": "at",
    "scale": "factor",
    "offset": "value",
}


def parse_transform(written: str) -> Transform:
    """The inverse of `str`. Raises `Error`."""
    kind, *words = re.sub(" ?([,=]) ?", r"\1", " ".join(written.split())).split(" ")
    if (types := _OPTIONS.get(kind)) is None:
        raise Error(f"{kind!r} is no transform; there are {', '.join(_OPTIONS)}.")
    options: dict[str, Option] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if name not in types or not equals:
            known = ", ".join(f"{each}=" for each in types) or "no options"
            raise Error(f"{kind} takes {known}, not {word!r}.")
        if name in options:
            raise Error(f"{kind} is given {name} twice.")
        try:
            options[name] = types[name].read(value)
        except (KeyError, ValueError):
            raise Error(f"{kind}'s {name} must be {types[name].wanted}, not {value!r}.") from None
    if (needed := _REQUIRED.get(kind)) and needed not in options:
        raise Error(f"{kind} needs {needed}=, {types[needed].wanted}.")
    if options.get("factor") == 0:
        raise Error("scale's factor cannot be 0.")
    return transform(kind, **options)


def askable(steps: Iterable[Transform]) -> tuple[Transform, ...]:
    """Without those that only describe a pair, such as how it was decoded."""
    kept = (step for step in steps if step.kind in _OPTIONS and step.is_undone)
    return tuple(step if _OPTIONS[step.kind] else Transform(step.kind) for step in kept)


def reversed_steps(steps: Sequence[Transform]) -> tuple[Transform, ...]:
    """What lines the same two tensors up once A and B have changed places."""
    arithmetic = [_inverse(step) for step in reversed(steps) if step.is_arithmetic]
    layout = [step for step in steps if not step.is_arithmetic]
    if all(step.kind in ("transpose", "rotary") and step.side == "b" for step in layout):
        return (*map(_inverse, reversed(layout)), *arithmetic)
    # A slice or a reshape has no inverse that is known without the tensor, so it stays with it.
    return (*map(_on_other_side, layout), *arithmetic)


def _inverse(step: Transform) -> Transform:
    options: dict[str, Any] = dict(step.options)
    if step.kind == "scale":
        options["factor"] = 1 / options["factor"]
    elif step.kind == "offset":
        options["value"] = -options["value"]
    elif step.kind == "rotary" and not options.pop("inverse", False):
        options["inverse"] = True
    elif axes := options.get("axes"):
        options["axes"] = tuple(sorted(range(len(axes)), key=lambda at: axes[at] % len(axes)))
    return transform(step.kind, **options)


def _on_other_side(step: Transform) -> Transform:
    if step.kind == "overlap":
        return step
    options = {name: value for name, value in step.options if name != "side"}
    return transform(step.kind, **options, **({"side": "a"} if step.side == "b" else {}))
