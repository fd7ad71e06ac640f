"""A survey as strict JSON. Every field here is a promise to other programs."""

import math
from collections.abc import Callable

from tensorloupe.kinship.mixtures import Mixture
from tensorloupe.kinship.recipes import Recipe
from tensorloupe.kinship.result import Survey
from tensorloupe.kinship.slots import Slot
from tensorloupe.report.json.listing import Document, document
from tensorloupe.report.view.survey import headline, sentences
from tensorloupe.tensor.dtypes import Array


def survey_document(survey: Survey) -> Document:
    told = dict(sentences(survey))
    layers = [
        {"layer": layer, "distances": _table(own.distances()), "cosines": _table(own.cosines())}
        for layer, own in survey.by_layer.items()
    ]
    fields = {
        "summary": " ".join([headline(survey), *told.values()]),
        "models": [_model(survey, n, told.get(n)) for n in range(len(survey.members))],
        "distances": _table(survey.distances),
        "cosines": _table(survey.cosines),
        "recipes": list(map(_recipe, survey.recipes)),
        "layers": layers,
        "mixtures": list(map(_mixture, survey.mixtures)),
    }
    return document(fields, survey.findings)


def _model(survey: Survey, number: int, remark: str | None) -> Document:
    member, whole = survey.members[number], survey.whole(number)

    def shares(name: str, key: Callable[[Slot], object]) -> list[Document]:
        return [
            {name: value, **{field: _figure(figure) for field, figure in share._asdict().items()}}
            for value, share in survey.shares(number, key).items()
        ]

    origins = sorted((member.layers_from or {}).items())
    return {
        "source": member.source,
        "bytes": member.nbytes,
        "relation": member.relation,
        "remark": remark,
        "rel_l2": _figure(float(survey.distances[0, number])),
        "weighted_rel_l2": whole and _figure(whole.weighted_rel_l2),
        "bits": whole and whole.bits,
        "by_layer": shares("layer", lambda slot: slot.part.layer),
        "by_role": shares("role", lambda slot: str(slot.part.role or "other")),
        "by_type": shares("type", lambda slot: slot.held[number].type_name),
        "copied_layers": [{"layer": n, "model": of, "from_layer": at} for n, (of, at) in origins],
    }


def _recipe(recipe: Recipe) -> Document:
    blocks = [
        {"layer": block.layer, "part": block.kind, "coefficients": each.tolist()}
        for block, each in recipe.by_block.items()
    ]
    return {
        "model": recipe.model,
        "coefficients": recipe.coefficients.tolist(),
        "residual": recipe.residual,
        "linear": bool(recipe.is_exact_by_block),
        "by_layer": blocks,
        "residual_by_layer": recipe.residual_by_block,
    }


def _mixture(mixture: Mixture) -> Document:
    return {
        "model": mixture.model,
        "error_share": mixture.share,
        "more_bits": [{"tensor": n, "from": was, "to": now} for n, was, now in mixture.raised],
        "arguments": list(mixture.arguments),
    }


def _table(figures: Array) -> list[list[float | None]]:
    return [list(map(_figure, row)) for row in figures.tolist()]


def _figure(value: float) -> float | None:
    return value if math.isfinite(value) else None
