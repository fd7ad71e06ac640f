"""The tensors of a model that its GGUF is not meant to hold, and those that only GGUF has."""

import re
from collections.abc import Iterable, Iterator

from tensorloupe.anatomy.conversion.names import TEXT_MODEL
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.reading import role_of
from tensorloupe.anatomy.names.vocabulary import Bookkeeping, Role
from tensorloupe.anatomy.settings.terms import Term

_OTHER_SENSES = re.compile(
    r"(^|[._])(visual|vision|audio|talker|vit|vpm|siglip2?|conformer|connector|merger|resampler"
    r"|projector|mlp_AR|image_newline|patch_embed\w*|sound|perception|speech)[._]?"
)
_DRAFTS = re.compile(r"(^|\.)mtp[._]")


def leftovers(model: Model, gguf: Model, names: Iterable[str]) -> Iterator[tuple[str, Bookkeeping]]:
    """Among the names of `model`, which is the source or the GGUF itself."""
    family, is_source = gguf.family, model is not gguf
    layers = max(model.settings.count(Term.LAYERS), gguf.settings.count(Term.LAYERS))
    if Term.LAYERS not in gguf.settings.known:  # A projector, or an adapter.
        return
    drafts = is_source and model.settings.count(Term.DRAFT_LAYERS)
    is_nested = is_source and any(map(TEXT_MODEL.search, model.snapshot.entries))
    for name in names:
        if family and name.endswith(tuple(family.as_keys)):
            yield name, Bookkeeping.IN_METADATA
        elif (
            (family and family.unmatched and re.search(family.unmatched, name))
            or (is_source and (_OTHER_SENSES.search(name) or _DRAFTS.search(name)))
            or (is_nested and not TEXT_MODEL.search(name) and role_of(name) is not Role.HEAD)
            or (drafts and (model.part(name).layer or 0) >= layers)
        ):
            yield name, Bookkeeping.NOT_CONVERTED
