"""A history as strict JSON. Every field here is a promise to other programs."""

import math
from itertools import compress

from tensorloupe.history.figures import FIGURES, History
from tensorloupe.report.json.listing import Document, document


def history_document(history: History) -> Document:
    def series(key: str, row: int) -> list[float | None]:
        number = int if key.endswith("count") else float
        return [number(v) if math.isfinite(v) else None for v in history.figures[key][row].tolist()]

    fields = {
        "steps": [step.number for step in history.steps],
        "labels": [step.label for step in history.steps],
        "tensors": {
            name: {key: series(key, row) for key in FIGURES}
            for row, name in enumerate(history.names)
        },
        "estimated": list(compress(history.names, history.estimated)),
        "summary": history.story,
    }
    return document(fields, history.findings)
