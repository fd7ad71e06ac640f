"""What llama.cpp's conventions demand of a pair, between a GGUF file and something else."""

from tensorloupe.anatomy.families.family import Conversion
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.reading import role_of
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.anatomy.transforms import Transform, transform


def converted(a: Model, b: Model) -> Model | None:
    """The one that is GGUF, if only one is."""
    found = [model for model in (a, b) if model.settings.architecture]
    return found[0] if len(found) == 1 else None


def is_known(model: Model) -> bool:
    """Whether it is known how llama.cpp wants this GGUF's weights laid out."""
    family = model.family if model.settings.architecture else None
    return family is not None and family.conversions is not None


def expected_steps(a: Model, b: Model, name_a: str, name_b: str) -> dict[str, Transform | None]:
    """By kind, the transform that a pair must have, or None for one that it must not."""
    gguf = converted(a, b)
    if gguf is None or gguf.family is None or gguf.family.conversions is None:
        return {}
    name, conversions = name_a if gguf is b else name_b, gguf.family.conversions
    role = role_of(name) if name.endswith((".weight", ".bias")) else None
    if role in (Role.QUERY, Role.KEY) and gguf.family.is_rotary:
        if Conversion.PERMUTED not in conversions:
            return {"rotary": None}
        count = gguf.settings.count
        heads = (role is Role.KEY and count(Term.KEY_HEADS)) or count(Term.HEADS)
        # Meta's own files are in that order already.
        if heads and "_proj." in name:
            return {"rotary": transform("rotary", heads=heads, axis=0, inverse=gguf is a)}
    if Conversion.NORMS_PLUS_ONE in conversions and role is Role.NORM and name.endswith("weight"):
        return {"offset": transform("offset", value=1.0 if gguf is b else -1.0)}
    return {}
