"""What a quantization scheme says about one weight."""

from typing import NamedTuple

from tensorloupe.measure.difference.excess import Allowance
from tensorloupe.tensor.arrays.lazy import LazyArray


class Decoded(NamedTuple):
    name: str
    """Of the entry that holds the codes."""
    plain_name: str
    """What the weight was called before it was quantized."""
    array: LazyArray
    """The values, in the shape and axis order that they had then."""
    allowance: Allowance | None
    """None if nothing is known about the error."""
    scheme: str = ""
    """Such as "GPTQ". Empty where the reader has decoded the values already."""
    companions: tuple[str, ...] = ()
    """The entries with its scales, zero points and the like."""
    obstacle: str = ""
    """Why `array` holds the codes, and not the values."""
    guess: str = ""
    """What may be wrong, if the values turn out not to be the weight's."""
