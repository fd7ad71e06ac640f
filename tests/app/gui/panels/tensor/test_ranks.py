"""What the side pane says of a tensor that several ranks hold."""

from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[4] / "fixtures"
TIED = {"embed.weight", "head.weight"}


@pytest.mark.parametrize("folder", ["megatron/stages", "deepspeed/zero3"])
def test_each_part_and_its_rank_can_be_read_in_full(user, folder):
    page = user.workspace.opener.open_plain([FIXTURES / folder])
    user.settle()
    sheet, table = page.session.sheet, page.tensor.facts
    entries = sheet.snapshots[0].entries
    name = max(entries, key=lambda name: (len(entries[name].pieces), entries[name].array.size))
    page.session.choose(sheet.row_of[name])
    user.settle()
    labels = [fact.label for fact in table.facts]
    rows = range(labels.index("Held by") + 1, labels.index("First values"))
    texts = [table.cells.cell(row, 0).text for row in rows]
    assert {piece.rank for piece in entries[name].pieces} <= {each.strip() for each in texts}
    for row, text in zip(rows, texts, strict=True):
        room = table.visualRect(table.cells.index(row, 0)).width() - 10
        assert table.fontMetrics().horizontalAdvance(text) <= room, text
    facts = (fact for row in range(len(sheet.names)) for fact in sheet.facts(row))
    assert {fact.target for fact in facts if fact.label == "tied to"} <= TIED
