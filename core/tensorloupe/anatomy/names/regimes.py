"""What may be expected of a tensor during training."""

from typing import Literal, TypeAlias, get_args

from tensorloupe.anatomy.names.parts import Part, purpose_by_shape
from tensorloupe.anatomy.names.reading import reading_of
from tensorloupe.anatomy.names.vocabulary import LEARNED, MATRICES, Bookkeeping, Hint, Purpose
from tensorloupe.tensor.dtypes import is_integral, is_numeric
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry

Regime: TypeAlias = Literal["weight", "offset", "state", "gradient", "activation", "other"]
"""A weight learns, and keeps about its size. An offset learns, and may grow out of nothing. State,
such as Adam's moments or a buffer, may do anything finite. Gradients and activations differ from
batch to batch, and only a running program has them. The rules pass over any other.

Recordings store these words."""

REGIMES: tuple[Regime, ...] = get_args(Regime)
LEARNING: tuple[Regime, ...] = ("weight", "offset")

GRADIENTS, ACTIVATIONS = "gradients/", "activations/"
"""The starts of the names of such series."""

_STATE = (Purpose.MOMENT, Purpose.GRADIENT, Purpose.FIXED)


def regime_of(part: Part, entry: Entry) -> Regime:
    array, purpose = entry.array, part.purpose
    is_float = is_numeric(array.dtype) and not is_integral(array.dtype) and not entry.packed
    if not (is_float and array.size):
        return "other"
    is_trainers = part.reading.bookkeeping is Bookkeeping.TRAINING
    # A layer may be named for steps or counts, and still learn.
    if part.suggests(Hint.COUNTER) and (is_trainers or purpose not in LEARNED):
        return "other"
    if purpose in _STATE or is_trainers or part.suggests(Hint.STATE):
        return "state"
    return _learning(purpose, array.shape)


def regime_of_parameter(name: str, shape: Shape) -> Regime:
    """Where the framework has said that it is trained."""
    purpose = purpose_by_shape(reading_of(name), shape)
    return _learning(Purpose.DATA if purpose in _STATE else purpose, shape)


def regime_of_buffer(name: str) -> Regime:
    """Where the framework has said that it holds floats, and is not trained."""
    return "other" if Hint.MASK in reading_of(name).hints else "state"


def _learning(purpose: Purpose, shape: Shape) -> Regime:
    is_matrix = purpose is Purpose.DATA and sum(length > 1 for length in shape) > 1
    return "weight" if is_matrix or purpose in MATRICES else "offset"
