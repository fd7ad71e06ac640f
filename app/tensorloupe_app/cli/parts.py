"""`--by`: the figures of each head, expert or layer, for `stats` and `diff`."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import click

from tensorloupe.anatomy.divisions.division import By
from tensorloupe.report.json.listing import Document
from tensorloupe.report.json.parts import part_documents
from tensorloupe.report.text.page import Page
from tensorloupe.report.text.parts import part_lines
from tensorloupe.report.view.wholes import Divided, Wholes
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe_app.cli.scheduler import Runner

if TYPE_CHECKING:
    from tensorloupe.comparison.pairs.pairing import Pairing

_by = click.option(
    "--by",
    type=click.Choice(["head", "expert", "layer"]),
    help="Also give the figures of each head, expert or layer.",
)
_heads = click.option(
    "--heads",
    type=click.IntRange(1),
    metavar="N",
    help="With --by head, the number of query heads, where the model does not record it.",
)


def arguments(function: Callable[..., int]) -> Callable[..., int]:
    return _by(_heads(function))


class Parts(NamedTuple):
    by: By | None = None
    divided: Sequence[Divided] = ()
    left_out: str = ""
    trouble: Sequence[str] = ()

    @property
    def document(self) -> Document:
        if self.by is None:
            return {}
        return {
            "parts": list(part_documents(self.divided)),
            "parts_left_out": self.left_out or None,
        }

    def lines(self, page: Page) -> Iterator[str]:
        yield from part_lines(self.divided, self.by or "", page)
        if self.left_out:
            yield from ("", *page.paragraph(self.left_out, "info"))


def measured(
    by: By | None, heads: int | None, of: "tuple[Snapshot, Snapshot] | Pairing", run: Runner
) -> Parts:
    if heads and by != "head":
        raise Error("--heads only goes with --by head.")
    if by is None:
        return Parts()
    count = heads or 0
    wholes = (
        Wholes.of_weights(*of, count) if isinstance(of, tuple) else Wholes.of_pairing(of, count)
    )
    plan, left_out = wholes.plan(by), wholes.left_out(by)
    if by == "head" and wholes.attention and not (plan or wholes.counts_heads):
        left_out += " Give the number with --heads."
    try:
        return Parts(
            by, run(f"Measuring each {by}", lambda job: list(wholes.measured(plan, job))), left_out
        )
    except Error as error:
        return Parts(by, trouble=[str(error)])
