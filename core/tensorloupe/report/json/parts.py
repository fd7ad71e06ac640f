"""The `parts` that `--by` adds to a document."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from tensorloupe.anatomy.divisions.divider import site_of
from tensorloupe.measure.by_line import end_to_end
from tensorloupe.report.json.listing import Document
from tensorloupe.report.view.wholes import Divided

_OF_ONE = ("l2_norm", "std", "max_abs")
_OF_PAIR = ("rel_l2", "l2_distance", "max_abs", "cosine", "changed_count")


def part_documents(divided: Sequence[Divided]) -> Iterator[Document]:
    if not divided:
        return
    names = _OF_PAIR if divided[0].whole.arrays[1:] else _OF_ONE
    every = end_to_end([each.figures for each in divided])
    rows = zip(*(every.figure(name).tolist() for name in names), strict=True)
    for whole, division, lines in divided:
        numbers = site_of(whole.name).numbers
        for at, figures in enumerate(islice(rows, lines.norm.size)):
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
