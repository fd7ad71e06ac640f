"""The heads of attention: how many there are, and which lines each has."""

import re
from typing import NamedTuple

from tensorloupe.anatomy.divisions.division import Division
from tensorloupe.anatomy.families import layouts
from tensorloupe.anatomy.names.vocabulary import FUSED, Role
from tensorloupe.anatomy.settings.settings import Given, Settings
from tensorloupe.anatomy.settings.terms import Term

ATTENTION = (Role.QUERY, Role.KEY, Role.VALUE, Role.OUTPUT, Role.QUERY_KEY_VALUE)


class Heads(NamedTuple):
    """0 stands for what is not known."""

    queries: int = 0
    width: int = 0
    keys: int = 0
    channels: int = 0


def heads_in(settings: Settings, template: str) -> Heads:
    """A tower for images or sound has sizes of its own, and so may an encoder and a decoder."""

    def count(term: Term, prefix: str, more: tuple[str, ...] = ()) -> int:
        keys = (prefix + key for key in (*term.in_config, *more))
        return next(filter(None, (Given(key, settings[key]).whole for key in keys)), 0)

    for pattern, prefix in layouts.TOWERS.items():
        if re.search(pattern, template) and any(key.startswith(prefix) for key in settings.stated):
            heads = count(Term.HEADS, prefix, ("encoder_attention_heads",))
            channels = count(Term.CHANNELS, prefix)
            return Heads(
                heads, count(Term.HEAD_WIDTH, prefix) or _share(channels, heads), 0, channels
            )
    side = "decoder" if "decoder" in template else "encoder"
    heads = Given("", settings[f"{side}_attention_heads"]).whole or settings.count(Term.HEADS)
    channels = settings.count(Term.CHANNELS)
    width = settings.count(Term.HEAD_WIDTH) or _share(channels, heads)
    return Heads(heads, width, settings.count(Term.KEY_HEADS), channels)


def divided_by_head(
    role: Role, axis: int, length: int, heads: Heads, template: str, model_type: str
) -> tuple[Division, ...]:
    """Nothing unless the axis is just as long as the heads make it."""
    queries, width, keys, _ = heads
    if not (queries and width) or length % width:
        return ()
    count = length // width
    if role is Role.QUERY_KEY_VALUE:
        return _fused(axis, count, heads, template, model_type)
    if role is Role.QUERY and count == 2 * queries and model_type in layouts.GATED_QUERIES:
        return (Division(role, axis, range(0, length, 2 * width), width),)
    is_shared = role in (Role.KEY, Role.VALUE) and not queries % count and keys in (0, count)
    fits = count == queries or is_shared
    return (Division(role, axis, range(0, length, width), width),) if fits else ()


def _fused(
    axis: int, count: int, heads: Heads, template: str, model_type: str
) -> tuple[Division, ...]:
    queries, (keys, odd) = heads.queries, divmod(count - heads.queries, 2)
    if odd or keys < 1 or queries % keys:
        return ()
    if model_type in layouts.FUSED_BY_HEAD:
        each = queries // keys
        groups = range(0, count, each + 2)
        places = [
            [start + at for start in groups for at in range(each)],
            [start + each for start in groups],
            [start + each + 1 for start in groups],
        ]
    elif model_type not in layouts.FUSED_OTHERWISE and (
        model_type in layouts.FUSED_IN_ORDER or not re.search(layouts.FUSED_EITHER_WAY, template)
    ):
        edges = 0, queries, queries + keys, count
        places = [list(range(*edges[at : at + 2])) for at in range(3)]
    else:
        return ()
    return tuple(
        Division(role, axis, [at * heads.width for at in own], heads.width)
        for role, own in zip(FUSED[Role.QUERY_KEY_VALUE], places, strict=True)
    )


def _share(channels: int, heads: int) -> int:
    return channels // heads if heads and not channels % heads else 0
