"""The things that a converter does to a weight, as words for `recipes.py`.

A step is given the case at hand, and returns the transform that does it, or None where it is not
due. Like all transforms, one that computes is named for what it undoes.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from tensorloupe.anatomy.settings.settings import Settings
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.anatomy.transforms import Transform, transform
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Plain


class Unknown(Exception):
    """Neither side gives the setting that a step needs. Its argument is the config's key."""


class Case(NamedTuple):
    shape: Shape
    """Of the weight, after the steps before this one."""
    wanted: Shape
    """Of the tensor in GGUF."""
    source: Settings
    gguf: Settings

    def count(self, term: Term) -> int:
        if found := self.source.count(term) or self.gguf.count(term):
            return found
        if term is Term.KEY_HEADS:
            return self.count(Term.HEADS)
        raise Unknown(term.in_config[0])

    def setting(self, key: str, in_gguf: str = "") -> Plain:
        if given := self.source.stated.get(key) or self.gguf.stated.get(in_gguf):
            return given.value
        raise Unknown(key)

    def number(self, key: str, in_gguf: str = "", at: int | None = None) -> float:
        value = self.setting(key, in_gguf)
        if at is not None:
            value = value[at] if isinstance(value, list) and at < len(value) else None
        if not (found := number_in(value)):
            raise Unknown(key)
        return found

    def whole(self, key: str, in_gguf: str = "") -> int:
        return max(int(self.number(key, in_gguf)), 1)


Step: TypeAlias = Callable[[Case], Transform | None]


def permuted(heads: Term) -> Step:
    """The two halves of each head are interleaved, so that neighbours rotate together."""
    return lambda case: transform("rotary", heads=case.count(heads), axis=0, inverse=True)


def halved_for_images(heads: Term) -> Step:
    """The reverse, in the part of each head that rotates, if positions have several sections."""

    def step(case: Case) -> Transform | None:
        if "rope.mrope_section" not in case.source.stated and not case.gguf[_SECTIONS]:
            return None
        count = case.count(heads)
        width = case.gguf.count(Term.ROTARY_WIDTH) or case.shape[0] // count
        return transform("rotary", heads=count, axis=0, inverse=False, width=width)

    return step


_SECTIONS = "rope.dimension_sections"


def plus_one(case: Case) -> Transform:
    return transform("offset", value=-1.0)


def minus_exp(case: Case) -> Transform:
    return transform("minus_exp")


def times(*keys: str, at: int | None = None) -> Step:
    def step(case: Case) -> Transform | None:
        factor = 1.0
        for key in keys:
            factor *= case.number(key, at=at)
        return None if factor == 1 else transform("scale", factor=1 / factor)

    return step


def turned(case: Case) -> Transform:
    """The last two axes change places."""
    rank = len(case.shape)
    return transform("transpose", axes=(*range(rank - 2), rank - 1, rank - 2))


def as_stack(case: Case) -> Transform:
    """The first axis is divided among GGUF's experts or heads."""
    return transform("reshape", shape=(case.wanted[0], -1, case.shape[-1]))


def piece(number: int, of: int = 2, axis: int = -2) -> Step:
    """One of equal parts."""

    def step(case: Case) -> Transform:
        each = case.shape[axis] // of
        return _rows(axis % len(case.shape), number * each, (number + 1) * each)

    return step


def alternate(number: int, axis: int) -> Step:
    """Every second row."""
    return lambda case: _rows(axis % len(case.shape), number, number + 1, case.shape[axis] // 2)


def first_rows(axis: int = 0, like: int | None = None) -> Step:
    """As many as GGUF's tensor has, on its axis `like` if that is another."""
    return lambda case: _rows(axis, 0, case.wanted[axis if like is None else like])


def last_rows(axis: int = 0) -> Step:
    def step(case: Case) -> Transform | None:
        start = case.shape[axis] - case.wanted[axis]
        return _rows(axis, start, case.shape[axis]) if start else None

    return step


def without_padding_positions(case: Case) -> Transform | None:
    """RoBERTa counts positions from after its padding token's number."""
    if case.shape[0] <= case.wanted[0]:
        return None
    padding = case.source.stated.get("pad_token_id")
    return _rows(0, (padding.whole if padding else 1) + 1, case.shape[0])


def by_kind(key_heads: Term) -> Step:
    """A fused tensor goes from Q, K and V for each group of heads to all Q, all K, all V."""

    def step(case: Case) -> Transform | None:
        heads = case.count(Term.HEADS)
        groups = (key_heads is Term.KEY_HEADS and case.gguf.count(key_heads)) or heads
        width = case.shape[0] // (heads + 2 * groups)
        return _regrouped(0, groups, (heads // groups * width, width, width))

    return step


def delta_by_kind(case: Case) -> Transform | None:
    """A gated delta net's Q, K, V and Z go from each key head to all of a kind together."""
    groups, _, width = _delta_sizes(case)
    values = (case.shape[0] // groups - 2 * width) // 2
    return _regrouped(0, groups, (width, width, values, values))


def delta_tiled(axis: int = 0, *, after_keys: bool = False) -> Step:
    """Its value heads go from groups by key head to one of each group in turn."""

    def step(case: Case) -> Transform | None:
        groups, heads, width = _delta_sizes(case)
        start = 2 * groups * width * after_keys
        each = (case.shape[axis] - start) // heads
        return _regrouped(axis, groups, (each,) * (heads // groups), start)

    return step


def mamba_multipliers(case: Case) -> Transform:
    """Falcon-H1 has a factor for each part of the input projection."""
    inner = case.whole("mamba_d_ssm")
    states = case.whole("mamba_n_groups") * case.whole("mamba_d_state")
    parts = inner, inner, states, states, case.shape[0] - 2 * (inner + states)
    factors = tuple(1 / case.number("ssm_multipliers", at=at) for at in range(len(parts)))
    return transform("scale_rows", parts=parts, factors=factors)


def _delta_sizes(case: Case) -> tuple[int, int, int]:
    return (
        case.whole("linear_num_key_heads", "ssm.group_count"),
        case.whole("linear_num_value_heads", "ssm.time_step_rank"),
        case.whole("linear_key_head_dim", "ssm.state_size"),
    )


def _rows(axis: int, start: int, stop: int, groups: int = 1) -> Transform:
    return transform("slice", axis=axis, start=start, stop=stop, groups=groups)


def _regrouped(axis: int, groups: int, parts: tuple[int, ...], start: int = 0) -> Transform | None:
    if groups == 1 or len(parts) == 1:
        return None
    return transform("regroup", axis=axis, start=start, groups=groups, parts=parts, inverse=False)
