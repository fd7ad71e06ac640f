"""Everything but the weights, held against the other side. A new rule is named in `_rules`."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.anatomy.tokenizer.description import InGguf, Tokenizer, UnknownForm, tokenizer_of
from tensorloupe.comparison.behaviour import settings, side_files, special_tokens, vocabularies
from tensorloupe.comparison.behaviour.adapter_scales import adapter_scales
from tensorloupe.comparison.behaviour.changes import Change, Outcome, Unchecked
from tensorloupe.comparison.behaviour.configs import configs
from tensorloupe.comparison.behaviour.pre_tokenizers import options, splitting
from tensorloupe.comparison.behaviour.templates import templates
from tensorloupe.system.errors import Disconnected, Error

_ABOUT_FOLDERS = (side_files.generation, side_files.preprocessing, side_files.pooling)
_ABOUT_TOKENIZERS = (
    special_tokens.end_token,
    special_tokens.ends_of_turns,
    special_tokens.start_token,
    special_tokens.added_to_every_text,
    templates,
    vocabularies.tokens,
    vocabularies.kept_whole,
    vocabularies.merges,
    splitting,
    options,
)


class Behaviour(NamedTuple):
    changes: tuple[Change, ...] = ()
    unchecked: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()
    """Those of `unchecked` that are about a broken file, which leaves the verdict open."""


def compare_behaviour(a: Model, b: Model) -> Behaviour:
    """It reads the files beside the weights. A part of a model has no behaviour."""
    if a.snapshot.stored_names or b.snapshot.stored_names:
        return Behaviour()
    outcomes: list[Outcome] = []
    unreadable = []
    for rule in _rules(a, b):
        try:
            outcomes.extend(rule)
        except Disconnected:
            raise
        except Error as error:
            outcomes.append(Unchecked(message := f"{error} It was not compared."))
            unreadable += [message] * (not isinstance(error, UnknownForm))
    return Behaviour(
        tuple(each for each in outcomes if isinstance(each, Change)),
        tuple(dict.fromkeys(each.message for each in outcomes if isinstance(each, Unchecked))),
        tuple(dict.fromkeys(unreadable)),
    )


def _rules(a: Model, b: Model) -> Iterator[Iterator[Outcome]]:
    """Each one unstarted, so that a file which cannot be read stops only those that need it."""
    if a.settings.architecture or b.settings.architecture:
        yield settings.contradicted(a, b)
    else:
        yield configs(a, b)
        if a.settings.stated and b.settings.stated:
            yield from (rule(a, b) for rule in _ABOUT_FOLDERS)
    yield adapter_scales(a.snapshot, b.snapshot)
    first, second = tokenizer_of(a.snapshot), tokenizer_of(b.snapshot)
    if first and second:
        yield special_tokens.stops(first, second)
        yield from (_of_both(rule(first, second), first, second) for rule in _ABOUT_TOKENIZERS)
    if first:
        yield _lost(first, second, b)


def _of_both(rule: Iterator[Outcome], a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    if a.exists and b.exists:
        yield from rule


def _lost(first: Tokenizer, second: Tokenizer | None, b: Model) -> Iterator[Outcome]:
    """GGUF is meant to carry it, but not for an adapter, a projector or a diffusion model."""
    is_meant = b.snapshot.metadata.get("general.type", "model") == "model"
    is_meant &= isinstance(second, InGguf) and Term.LAYERS in b.settings.known
    if is_meant and second and not second.exists and first.exists:
        message = "B has no tokenizer, although A has one and GGUF is meant to carry it."
        yield Change("tokenizer", "tokenizer", "present", "", message)
