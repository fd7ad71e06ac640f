"""What a name says by itself. All layers and experts share one reading."""

import re
from functools import cache, cached_property, lru_cache

from tensorloupe.anatomy.names import spellings
from tensorloupe.anatomy.names.patterns import split_at_counters
from tensorloupe.anatomy.names.vocabulary import EMBEDDINGS, Bookkeeping, Hint, Purpose, Role

_DOTTED = str.maketrans("/", ".", ":")
_PEFT_WRAPPER = ".base_layer"
_NO_DIGITS = str.maketrans("/", ".", "0123456789:")
_MODULE_PARTS = 4
_LONGEST_PART = 64
"""Only so much of a module's path is searched for its role, so that no name is slow to read."""


class Reading:
    """Each fact is worked out when it is first wanted."""

    def __init__(self, texts: tuple[str, ...]) -> None:
        """`texts` are what lies around the numbers that are whole parts of a name."""
        self.template = "#".join(texts)
        self.texts = texts
        self._plain = "".join(texts).replace(_PEFT_WRAPPER, "").lower().translate(_NO_DIGITS)
        self._dotted = (
            re.sub(":[0-9]+$", "", self.template.replace(_PEFT_WRAPPER, ""))
            .lower()
            .translate(_DOTTED)
        )

    @cached_property
    def role(self) -> Role | None:
        parts = self._dotted.split(".")
        while len(parts) > 1 and _is(spellings.LEAVES, parts[-1]):
            if parts.pop().startswith("embedding"):  # Flax and Keras give the module any name.
                found = _role_of_module(parts)
                return found if found in EMBEDDINGS else Role.EMBEDDING
        *outer, last = parts
        # `in_proj_weight` holds its module's name, and `weight_v` or `running_mean` does not.
        own = _role_of_module([*outer, re.sub("_(weight|bias)$", "", last)])
        is_leaf = _has("^(weight|running|moving)_|^qweight$", last) and outer
        return _role_of_module(outer) if is_leaf else own

    @cached_property
    def expert_at(self) -> int | None:
        """Which of the name's numbers is an expert's."""
        leads = enumerate(self.texts[:-1])
        return next((at for at, text in leads if _has(r"experts?[./]$", text.lower())), None)

    @cached_property
    def fixed_layer(self) -> int | None:
        """The layer, if its number is part of a word."""
        found = _compiled(spellings.LAYERS).search(self._dotted.partition("#")[0])
        return int(found[1]) if found else None

    @cached_property
    def bookkeeping(self) -> Bookkeeping | None:
        reasons = spellings.BOOKKEEPING.items()
        return next((why for why, pattern in reasons if _has(pattern, self._plain)), None)

    @cached_property
    def may_be_causal_mask(self) -> bool:
        return _has(spellings.CAUSAL_MASK, self._plain)

    @cached_property
    def hints(self) -> frozenset[Hint]:
        found = {hint for hint, pattern in spellings.HINTS.items() if _has(pattern, self._plain)}
        if _has(spellings.ENDS_BRANCH, self._dotted.partition("#")[2] or self._dotted):
            found.add(Hint.ENDS_BRANCH)
        return frozenset(found)

    @cached_property
    def as_matrix(self) -> Purpose:
        """The purpose of a matrix of this name."""
        return self._purpose(is_matrix=True)

    @cached_property
    def as_vector(self) -> Purpose:
        return self._purpose(is_matrix=False)

    def _purpose(self, *, is_matrix: bool) -> Purpose:
        name = self._plain
        *_, parent, leaf = ["", "", *filter(None, name.split("."))]
        if _has(spellings.MOMENT, name):
            return Purpose.MOMENT
        if _has(spellings.GRADIENT, name):
            return Purpose.GRADIENT
        # A module may be named for masks, as a mask decoder is, and still learn.
        is_learned = _is(spellings.LEARNED_LEAF, leaf)
        unmasked = _compiled(spellings.words("masks?")).sub("", name) if is_learned else name
        if _is(spellings.SUM_LEAF, leaf) or _has(spellings.FIXED, unmasked):
            return Purpose.FIXED
        if _has(spellings.UPDATE, name):
            return Purpose.UPDATE
        if _is(spellings.BIAS_LEAF, leaf):
            return Purpose.BIAS
        is_norm = self.role is Role.NORM
        if _is(spellings.SCALE_LEAF, leaf) and (is_norm or not is_matrix):
            return Purpose.SCALE
        if is_norm or not (is_matrix and _is(spellings.WEIGHT_LEAF, leaf)):
            return Purpose.SCALE if is_norm and leaf == "scale" else Purpose.DATA
        is_table = self.role in (*EMBEDDINGS, Role.HEAD) or _has(spellings.OTHER_TABLES, parent)
        return Purpose.TABLE if is_table else Purpose.WEIGHT


reading_between = lru_cache(maxsize=1 << 14)(Reading)


def reading_of(name: str) -> Reading:
    return reading_between(tuple(split_at_counters(name)[::2]))


def role_of(name: str) -> Role | None:
    return reading_of(name).role


def is_embedding(name: str) -> bool:
    return role_of(name) in EMBEDDINGS


def suggests(name: str, hint: Hint) -> bool:
    return hint in reading_of(name).hints


def is_training_state(name: str) -> bool:
    """Whether it lies in a part of a checkpoint that is the trainer's, such as the optimizer."""
    return reading_of(name).bookkeeping is Bookkeeping.TRAINING


def is_step_counter(name: str) -> bool:
    """An optimizer's, which may also be all that a file holds."""
    reading = reading_of(name)
    is_state = reading.bookkeeping is Bookkeeping.TRAINING or reading.as_vector is Purpose.MOMENT
    return is_state and Hint.STEP in reading.hints


def _role_of_module(parts: list[str]) -> Role | None:
    module = ".".join(part[-_LONGEST_PART:] for part in parts[-_MODULE_PARTS:])
    return next((role for role, found in _roles() if found.search(module)), None)


@cache
def _roles() -> list[tuple[Role, re.Pattern[str]]]:
    def whole(spelling: str) -> str:
        """A spelling of several parts may begin inside one, as `attn.` does in `self_attn.`."""
        return f"{spelling}$" if "\\." in spelling else rf"(?:^|\.){spelling}$"

    return [
        (role, re.compile("|".join(map(whole, each)))) for role, each in spellings.ROLES.items()
    ]


_compiled = cache(re.compile)


def _has(pattern: str, text: str) -> bool:
    return _compiled(pattern).search(text) is not None


def _is(pattern: str, text: str) -> bool:
    return _compiled(pattern).fullmatch(text) is not None
