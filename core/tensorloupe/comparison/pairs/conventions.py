"""Pairs as llama.cpp's conventions demand them, between a GGUF file and something else."""

from dataclasses import replace

from tensorloupe.anatomy.conversion.plan import Planned
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.transforms import Transform, Which, inverse_of, undo
from tensorloupe.comparison.pairs.pairing import Match, matched


def converted(a: Model, b: Model) -> Model | None:
    """The one that is GGUF, if only one is."""
    found = [model for model in (a, b) if model.settings.architecture]
    return found[0] if len(found) == 1 else None


def is_known(model: Model) -> bool:
    """Whether it is known how llama.cpp wants this GGUF's weights laid out."""
    family = model.family if model.settings.architecture else None
    return family is not None and family.recipes is not None


def as_planned(planned: Planned, gguf: Which) -> Match:
    """In A's layout, as far as the steps can be turned round. Raises `Error`."""
    source, target = planned.source, planned.target
    if planned.needs:
        obstacle = f"the converter's steps depend on {planned.needs}, which no config.json gives."
        source = replace(source, obstacle=obstacle)
    place = [step.on(gguf) for step in planned.place]
    if gguf == "a":
        own = (step.on("b") if step.is_cut else step for step in planned.steps)
        match = matched(target, source, "convention", [*place, *own])
    else:
        forwards, backwards = _turned_round(planned)
        match = matched(source, target, "convention", [*forwards, *place, *backwards])
    return replace(match, planned=planned) if planned.is_known else match


def _turned_round(planned: Planned) -> tuple[list[Transform], list[Transform]]:
    """The steps that must be done to the source, and the inverses of the rest for the target."""
    array, inverses = planned.source.array, []
    for step in planned.steps:
        inverses.append(inverse_of(step, array.shape))
        array = undo(step, array)
    kept = max((at + 1 for at, each in enumerate(inverses) if each is None), default=0)
    backwards = [each for each in reversed(inverses[kept:]) if each]
    return [step.on("a") for step in planned.steps[:kept]], backwards
