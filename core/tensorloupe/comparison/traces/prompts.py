"""What two passes were given: their tokens, masks and positions, and which tokens to compare."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorloupe.comparison.traces.flow import Flow, is_mask
from tensorloupe.tensor.calls import Port
from tensorloupe.tensor.dtypes import Array, Kind, as_reals, is_integral, kind_of
from tensorloupe.tensor.text import counted

_POSITIONS = re.compile(r"^pos|position")
_TYPES = re.compile(r"type|segment")
_NO_IDS = re.compile(r"^pos|position|type|segment|mask|label|target|length|keep")
_LARGEST = 1 << 24
"""Larger masks are not read."""


class Rows(NamedTuple):
    """Where one side's values have their tokens."""

    batch: int
    length: int
    kept: Array
    """The places, among all tokens of the batch, of those that are compared."""


@dataclass(frozen=True, eq=False)
class Prompts:
    rows: tuple[Rows, Rows] | None = None
    """None if neither pass was given tokens."""
    tokens: tuple[int, ...] = ()
    """Those that are compared."""
    other_tokens: str = ""
    """If the two have no common text, a sentence on where they differ."""
    unequal: str = ""
    """A sentence on what else was given otherwise. It may or may not matter."""


class _Prompt(NamedTuple):
    port: Port
    ids: Array
    """A row for each sequence."""
    is_real: Array
    """False for padding."""


def prompts_of(a: Flow, b: Flow) -> Prompts:
    x, y = _prompt(a), _prompt(b)
    if not (x and y):
        if known := x or y:
            rows = Rows(len(known.ids), known.ids.shape[1], np.flatnonzero(known.is_real))
            return Prompts((rows, rows), tuple(known.ids[known.is_real].tolist()))
        return Prompts()
    unequal = other_inputs(a, b, a.tops[0], b.tops[0], but=(x.port, y.port))
    both = x.is_real & y.is_real if x.ids.shape == y.ids.shape else None
    if both is not None and both.any() and np.array_equal(x.ids[both], y.ids[both]):
        if not np.array_equal(x.is_real, y.is_real):
            hidden = (np.count_nonzero(~each.is_real) for each in (x, y))
            unequal = "The mask hides {:,} of A's tokens, and {:,} of B's.".format(*hidden)
        return _of(x, y, [np.flatnonzero(both)] * 2, unequal=unequal)
    if aligned := _aligned(x, y):
        kept, extra = aligned
        # With a cache, a later pass is given only the new tokens.
        return _of(x, y, kept, unequal=unequal or ("" if a.run.number else extra))
    count = min(x.ids.size, y.ids.size)
    return _of(x, y, [np.arange(count)] * 2, other_tokens=_difference(a, b, x, y))


def first_taker(flow: Flow) -> int | None:
    """The first innermost call that was given the tokens."""
    prompt = _prompt(flow)
    takers = (
        place
        for place, call in enumerate(flow.calls)
        if flow.is_leaf(place) and prompt and prompt.port.tensor in (p.tensor for p in call.inputs)
    )
    return next(takers, None)


def newest_tokens(flow: Flow) -> Array | None:
    """The last of each sequence."""
    prompt = _prompt(flow)
    return prompt and prompt.ids[:, -1]


def _of(x: _Prompt, y: _Prompt, kept: Sequence[Array], **words: str) -> Prompts:
    one, other = (Rows(len(p.ids), p.ids.shape[1], at) for p, at in zip((x, y), kept, strict=True))
    return Prompts((one, other), tuple(x.ids.reshape(-1)[kept[0]].tolist()), **words)


def _prompt(flow: Flow) -> _Prompt | None:
    given = dict(_discrete(flow, flow.tops[0])) if flow.tops else {}
    named = sorted(given, key=lambda port: "decoder" not in port.slot)
    port = next(
        (
            port
            for port in named
            if kind_of(given[port].dtype) is Kind.INTEGER
            and 0 < given[port].ndim < 3
            and not _NO_IDS.search(port.slot)
        ),
        None,
    )
    if port is None:
        return None
    ids = np.atleast_2d(given[port])
    is_real = np.ones(ids.shape, bool)
    for other in named:
        mask = np.atleast_2d(given[other])
        is_its = ("decoder" in other.slot) == ("decoder" in port.slot)
        fits = mask.ndim == 2 and len(mask) == len(ids) and mask.shape[1] >= ids.shape[1]
        if is_its and fits and (is_mask(other) or mask.dtype == bool):
            seen = _allowed(mask)[:, -ids.shape[1] :]
            is_real = ~seen if "pad" in other.slot or not seen.any() else seen
            break
    return _Prompt(port, ids, is_real if is_real.any() else ~is_real)


def _discrete(flow: Flow, call: int) -> Iterator[tuple[Port, Array]]:
    for port in flow.calls[call].inputs:
        entry = flow.snapshot.entries.get(port.tensor)
        array = entry.array if entry and not flow.snapshot.damage else None
        if array is None or not 0 < array.size <= _LARGEST:
            continue
        if is_mask(port) or is_integral(array.dtype):
            yield port, array.values()


def _allowed(mask: Array) -> Array:
    """A mask is a factor, or is added to the scores."""
    values = as_reals(mask)
    return np.asarray(values > -1 if values.min() < 0 else values != 0)


def _aligned(x: _Prompt, y: _Prompt) -> tuple[list[Array], str] | None:
    """Where each sequence of one side begins or ends a sequence of the other."""
    kept: tuple[list[Array], list[Array]] = [], []
    extra = ""
    is_level = len(x.ids) == len(y.ids)
    for i in range(len(x.ids)):
        for j in [i] if is_level else range(len(y.ids)):
            at = np.flatnonzero(x.is_real[i]), np.flatnonzero(y.is_real[j])
            count = min(map(len, at))
            for part, rest in (
                (slice(-count, None), slice(-count)),
                (slice(count), slice(count, None)),
            ):
                if count and np.array_equal(x.ids[i, at[0][part]], y.ids[j, at[1][part]]):
                    kept[0].append(i * x.ids.shape[1] + at[0][part])
                    kept[1].append(j * y.ids.shape[1] + at[1][part])
                    more = np.concatenate([x.ids[i, at[0][rest]], y.ids[j, at[1][rest]]])
                    if more.size and (rest.start is None or len(set(more.tolist())) > 1):
                        side = "AB"[len(at[1]) > count]
                        where = "before" if rest.start is None else "after"
                        tokens = counted(more.size, "more token")
                        extra = f"{side} was given {tokens} {where} those that both have."
                    break
            else:
                continue
            break
    if len(kept[0]) < min(len(x.ids), len(y.ids)):
        return None
    return [np.concatenate(each) for each in kept], extra


def _difference(a: Flow, b: Flow, x: _Prompt, y: _Prompt) -> str:
    one, other = x.ids[x.is_real], y.ids[y.is_real]
    count = min(len(one), len(other))
    unequal = np.flatnonzero(one[:count] != other[:count])
    if not unequal.size:
        return "Their tokens are split into other sequences."

    def spelled(flow: Flow, token: int) -> str:
        return (
            f"{token} ({flow.trace.tokens[token]!r})" if token in flow.trace.tokens else str(token)
        )

    at = int(unequal[0])
    return f"Token {at:,} is {spelled(a, int(one[at]))} in A and {spelled(b, int(other[at]))} in B."


def other_inputs(a: Flow, b: Flow, x: int, y: int, but: Sequence[Port] = ()) -> str:
    """A sentence if two calls were given other positions, token types, ids or masks."""
    one, other = (
        {port: values.squeeze() for port, values in _discrete(flow, call) if port not in but}
        for flow, call in ((a, x), (b, y))
    )
    for role, pattern in (("positions", _POSITIONS), ("token types", _TYPES)):
        u, v = (
            next((side[port] for port in side if pattern.search(port.slot)), None)
            for side in (one, other)
        )
        if but and (u is None) != (v is None) and not a.run.number:  # The other takes the usual.
            given = u if v is None else v
            assert given is not None
            usual = np.arange(given.shape[-1] if given.ndim else 1) * (pattern is _POSITIONS)
            u, v = (given, usual) if v is None else (usual, given)
        if u is not None and v is not None and (sentence := _unequal(role, u, v)):
            return sentence
    masks = [[_allowed(v) for p, v in side.items() if is_mask(p)] for side in (one, other)]
    if all(masks) and masks[0][0].shape == masks[1][0].shape and masks[0][0].ndim >= 2 and not but:
        differing = int(np.count_nonzero(masks[0][0] != masks[1][0]))
        if 0 < differing < masks[0][0].size:  # Some count the hidden places, and some the others.
            return f"The masks differ in {counted(differing, 'place')}."
    if len(one) == len(other) == 1 and a.is_leaf(x) and b.is_leaf(y) and not any(masks):
        return _unequal("ids", *one.values(), *other.values())
    return ""


def _unequal(role: str, *sides: Array) -> str:
    u, v = sides
    if u.shape[-1:] != v.shape[-1:] or (u.ndim == v.ndim and u.shape != v.shape):
        return ""
    if max(u.ndim, v.ndim) > 2:
        return ""
    u, v = (each.reshape(-1) for each in np.broadcast_arrays(u, v))
    unequal = np.flatnonzero(u != v)
    if not unequal.size:
        return ""
    at = unequal[0]
    return f"The {role} differ: at token {at:,}, A has {u[at]:,} and B has {v[at]:,}."
