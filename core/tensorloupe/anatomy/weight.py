"""A weight: the values that a model computes with, and what is known of how they were stored."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tensorloupe.anatomy.transforms import Transform
from tensorloupe.engine.cache.origins import Origin
from tensorloupe.system.records import record
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import DType

EVEN_ERRORS = 12**-0.5
"""The root mean square, in steps, of errors that are spread evenly over a step."""


class Allowance(NamedTuple):
    """The error that one way of storing values may make."""

    steps: LazyArray
    """For each value, the distance between the storable values around it."""
    worst: float = 0.501
    """The largest error of one value, in steps. Rounding to nearest gives a half."""
    typical: float = math.inf
    """The largest L2 norm of all errors, as a share of that of all steps."""
    usual: float = EVEN_ERRORS
    """What that share comes to as a rule."""


@record(eq=False)
class Weight:
    name: str
    """Of the stored tensor that holds its values or its codes."""
    plain_name: str
    """What it is called where it is not quantized, folded or adapted."""
    array: LazyArray
    """In the shape and axis order that it has there."""
    allowance: Allowance | None = None
    """How coarsely it is stored, if it is quantized and that is known."""
    made_by: tuple[Transform, ...] = ()
    """How `array` was computed from the stored tensors, if it was."""
    companions: tuple[str, ...] = ()
    """The other stored tensors that went into it, such as scales."""
    magnitudes: LazyArray | None = None
    """The size of the terms of that computation, on which its float error depends."""
    origin: Origin | None = None
    may_be_clamped: bool = False
    """Whether the tools of its format clamp values as they cast them to float16."""
    obstacle: str = ""
    """Why `array` is not the weight, and it cannot be had: a clause, to follow "In B,"."""
    guess: str = ""
    """Why its decoding is not sure, as a clause without a full stop."""
    leeway: Callable[[DType], LazyArray] | None = None
    """If an adapter was merged into it: the steps by which a merge in that type may be off."""
