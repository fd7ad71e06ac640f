"""The `parts` that `--by` adds to a document."""

import math
from collections.abc import Iterator, Sequence

from tensorloupe.anatomy.divisions.divider import site_of
from tensorloupe.report.json.listing import Document
from tensorloupe.report.view.wholes import Divided

_OF_ONE = ("l2_norm", "std", "max_abs")
_OF_PAIR = ("rel_l2", "l2_distance", "max_abs", "cosine", "changed_count")


def part_documents(divided: Sequence[Divided]) -> Iterator[Document]:
    for whole, division, lines in divided:
        names = _OF_PAIR if whole.arrays[1:] else _OF_ONE
        numbers = site_of(whole.name).numbers
        columns = (lines.figure(name).tolist() for name in names)
        for at, figures in enumerate(zip(*columns, strict=True)):
            yield {
                "tensor": whole.tensor,
                "layer": numbers[0] if numbers else None,
                "role": str(division.role) or None,
                "index": None if division.first is None else division.first + at,
                **{
                    name: None if math.isnan(value) else int(value) if "count" in name else value
                    for name, value in zip(names, figures, strict=True)
                },
            }
