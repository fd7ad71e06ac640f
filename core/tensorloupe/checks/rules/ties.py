"""An output head that the config ties to the embedding, but that holds other values."""

import math
from collections.abc import Iterator

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.vocabulary import Purpose, Role
from tensorloupe.checks.subject import Subject, Subjects
from tensorloupe.tensor.findings import Finding

_ROUNDING = 0.05
"""How far the norms of one table may lie apart, where it is stored in two ways."""


def untied(tensors: Subjects, model: Model) -> Iterator[Finding]:
    tables = tensors.where(tensors.are(Purpose.TABLE) & tensors.is_finite) if model.is_tied else []
    for head in (table for table in tables if table.part.role is Role.HEAD):
        others = [t for t in tables if t.part.role is Role.EMBEDDING and t.shape == head.shape]
        if others and not any(_are_alike(head, other) for other in others):
            message = (
                f"{head.name} differs from {others[0].name}, but the config ties them. Loaders "
                "then disagree on which head to use. That usually comes from a merge or a "
                "fine-tune that changed only one."
            )
            yield Finding("untied", "warning", (head.name, others[0].name), message)


def _are_alike(a: Subject, b: Subject) -> bool:
    kinds = {each.measured.entry.array.type_name for each in (a, b)}
    is_exact = len(kinds) == 1 and not (
        a.measured.entry.decoded_from or b.measured.entry.decoded_from
    )
    return math.isclose(a.rms, b.rms, rel_tol=1e-12 if is_exact else _ROUNDING)
