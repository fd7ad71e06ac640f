"""What may be expected of a tensor during training."""

import re
from typing import Literal, TypeAlias, get_args

from tensorloupe.anatomy.names.purposes import MATRICES, Purpose, purpose_of
from tensorloupe.tensor.dtypes import is_integral, is_numeric
from tensorloupe.tensor.names import split_name
from tensorloupe.tensor.snapshot import Entry

Role: TypeAlias = Literal["weight", "offset", "state", "gradient", "activation", "other"]
"""A weight learns, and keeps about its size. An offset learns, and may grow out of nothing. State,
such as Adam's moments or a buffer, may do anything finite. Gradients and activations differ from
batch to batch, and only a running program has them. The rules pass over any other."""

ROLES: tuple[Role, ...] = get_args(Role)
LEARNING: tuple[Role, ...] = ("weight", "offset")

GRADIENTS, ACTIVATIONS = "gradients/", "activations/"
"""The starts of the names of such series."""

_BOOKKEEPING = re.compile(
    r"(?i)^(callbacks|loops|lr_schedulers?|hyper_parameters)[./]"
    r"|(^|[./_])(steps?|count|scaler|scheduler|param_groups|best(_\w+)?|(min|max)_vals?)($|[./])"
)
_TRAINERS = re.compile(r"(?i)callbacks|loops|opt|(\w*_)?(optim|opt_state|scheduler|scaler|rng)\w*")
_BUFFER = re.compile(
    r"(?i)^opt[./]|(^|[./_])(pe|tril|freqs|cos|sin|window|mean|std|loss(es)?|weight_u"
    r"|betas|alphas(_cumprod\w*)?|encoder\.embed_positions\.weight)$"
)


def is_beside_model(name: str) -> bool:
    """Whether it lies in a part of a checkpoint that is the trainer's, such as the optimizer."""
    return _TRAINERS.fullmatch(split_name(name, 1)[0]) is not None


def role_of(name: str, entry: Entry) -> Role:
    array = entry.array
    is_float = is_numeric(array.dtype) and not is_integral(array.dtype) and not entry.packed
    if not (is_float and array.size):
        return "other"
    purpose = purpose_of(name, entry)
    # A layer may be named for steps or counts, and still learn.
    is_learned = purpose in (*MATRICES, Purpose.SCALE, Purpose.BIAS) and not is_beside_model(name)
    if _BOOKKEEPING.search(name) and not is_learned:
        return "other"
    if purpose in (Purpose.MOMENT, Purpose.GRADIENT, Purpose.FIXED) or _BUFFER.search(name):
        return "state"
    is_matrix = purpose is Purpose.DATA and array.size > max(array.shape, default=1)
    return "weight" if is_matrix or purpose in MATRICES else "offset"
