"""What may be expected of a tensor during training, as far as its name and type tell."""

import re
from typing import Literal, TypeAlias

Role: TypeAlias = Literal["weight", "offset", "state", "other"]
"""A weight learns, and keeps about its size. An offset learns, and may grow out of nothing. State,
such as Adam's moments, may do anything but leave the finite. The rules pass over any other."""

_EDGE = r"(?i)(?:^|[./_])(?:{})(?:$|[./])"
_BOOKKEEPING = re.compile(
    r"(?i)^(callbacks|loops|lr_schedulers?|hyper_parameters)[./]|(^|[./_])rng(_|$|[./])|"
    + _EDGE[4:].format(
        r"steps?|iterations?|epoch|count|num_batches_tracked|n_averaged|(grad_|loss_)?scaler"
        r"|scheduler|param_groups|best(_\w+)?|learning_rate|lr|(min|max)_vals?|masked_bias"
    )
)
_STATE = re.compile(
    _EDGE.format(
        r"optim(izer)?s?(_\w+)?|opt(_state)?|exp_avg(_sq)?(_\w+)?|momentum(_buffer)?|square_avg"
        r"|(running|moving)_(mean|var|variance)|batch_stats|loss|amax(_history)?|weight_u"
        r"|\w*mask|inv_freq|freqs(_\w+)?|(cos|sin)(_cached)?|pe|position_ids|tril|attn\.bias"
        r"|attention\.bias|mel_filters|window|embed_positions\.weight|(alphas?|betas)(_cumprod\w*)"
    )
)
_OFFSET = re.compile(r"(?i)bias|norm|lora_(B|up|embedding_A)|gamma|beta|scale|token$")


def role_of(name: str, *, is_float: bool = True, is_vector: bool = False) -> Role:
    if not is_float or _BOOKKEEPING.search(name):
        return "other"
    if _STATE.search(name):
        return "state"
    return "offset" if is_vector or _OFFSET.search(name) else "weight"
