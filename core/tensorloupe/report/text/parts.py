"""The table that `--by` adds."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorloupe.report.json.parts import part_documents
from tensorloupe.report.text.page import Column, Page, Row, table
from tensorloupe.report.view.wholes import Divided
from tensorloupe.tensor import text
from tensorloupe.tensor.names import natural_key

_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "rel_l2": ("Change", text.percent),
    "l2_norm": ("L2 norm", text.number),
    "std": ("Std", text.number),
    "max_abs": ("Max abs", text.number),
    "cosine": ("Cosine", text.cosine),
    "changed_count": ("Values changed", text.number),
}


def part_lines(divided: Sequence[Divided], by: str, page: Page) -> Iterator[str]:
    """A pair's parts come by their change, the largest first."""
    parts: list[dict[str, Any]] = list(
        part_documents(sorted(divided, key=lambda each: natural_key(each.whole.label)))
    )
    if not parts:
        return
    parts.sort(key=lambda part: -(part.get("rel_l2") or 0))
    shown = {name: column for name, column in _COLUMNS.items() if name in parts[0]}
    columns = [
        Column("Name"),
        Column("Layer", spare=1),
        Column("Role", right=False),
        Column("Head" if by == "head" else "Expert"),
        *(Column(title) for title, _ in shown.values()),
    ]
    rows = [
        Row(
            [
                *(
                    "" if part[k] is None else str(part[k])
                    for k in ("tensor", "layer", "role", "index")
                ),
                *(write(part[name]) for name, (_, write) in shown.items()),
            ]
        )
        for part in parts
    ]
    yield ""
    yield from table(columns, rows, page)
