"""The lines of the Rules tab: the user's rules, then the patterns that were inferred."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tensorloupe.anatomy.transforms import Transform
from tensorloupe.comparison.pairs.pairing import Match
from tensorloupe.comparison.rule_files.patterns import Pattern
from tensorloupe.comparison.rule_files.rules import FaultyRule, PairRule, Rules
from tensorloupe.comparison.rule_files.transform_text import askable
from tensorloupe_app.gui.sheets.cells import Cell, Heading, figure
from tensorloupe_app.gui.sheets.compare import CompareSheet

HEADINGS = (
    Heading("in A", 0),
    Heading("in B", 0),
    Heading("transforms", 0),
    Heading("tensors", 7, True),
    Heading("paired by", 11),
)
_DEFAULTS = (("axis", 0), ("inverse", False), ("groups", 1), ("side", "b"))


class RuleLine(NamedTuple):
    subject: PairRule | str | Pattern
    """A string is a pattern to ignore."""
    cells: tuple[Cell, ...]
    matches: Sequence[Match] = ()


def spelled(steps: Sequence[Transform]) -> str:
    """As they would be typed."""
    short = (Transform(s.kind, tuple(o for o in s.options if o not in _DEFAULTS)) for s in steps)
    return "; ".join(map(str, short))


def _steps_cell(steps: Sequence[Transform]) -> Cell:
    brief = [step if askable([step]) else Transform(step.kind) for step in steps]
    return Cell(spelled(brief), "; ".join(map(str, steps)))


def rule_lines(
    rules: Rules, faults: Mapping[PairRule, FaultyRule], sheet: CompareSheet | None
) -> Iterator[RuleLine]:
    """Without a sheet, only the user's."""
    mine = Cell("your rule", tone="accent")
    ruled = {m.a: m for m in (sheet.pairing.matches if sheet else ()) if m.how == "rule"}
    for rule in rules.pairs:
        names = Cell(rule.a), Cell(rule.b)
        if fault := faults.get(rule):
            cause = Cell(fault.cause, str(fault), "critical")
            yield RuleLine(rule, (*names, cause, Cell(), Cell("✖ faulty", "faulty", "critical")))
            continue
        candidates = [ruled[rule.a]] if rule.a in ruled else ruled.values()
        matches = [match for match in candidates if rule.counterpart(match.a) == match.b]
        steps = _steps_cell(rule.transforms)
        yield RuleLine(
            rule, (*names, steps, figure(len(matches) if sheet else None), mine), matches
        )
    for name in rules.ignore:
        yield RuleLine(name, (Cell(name), Cell(name), Cell("ignored", tone="muted"), Cell(), mine))
    for each in sheet.patterns if sheet else ():
        aside = "" if each.is_regular or "#" not in each.b else "renumbered"
        cells = Cell(each.a), Cell(each.b, aside=aside), _steps_cell(each.transforms)
        how = Cell(each.how, tone="muted")
        yield RuleLine(each, (*cells, figure(len(each.matches)), how), each.matches)
