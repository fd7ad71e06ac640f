"""Writes the manual's table of architectures from the rows of data."""

import re
from collections import defaultdict
from pathlib import Path

from tensorloupe.anatomy.families.table import FAMILIES

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "gguf.md"
_HEADING = "| Architectures | What the converter must do |\n|---|---|\n"
_PHRASES = {
    "permute Q and K": "permuted",
    "permute Q and K in models for images": "halved_for_images",
    "add 1 to norms": "plus_one",
    "turn `A_log` into −exp": "minus_exp",
    "fold in multipliers": "times mamba_multipliers",
    "regroup heads": "by_kind delta_by_kind delta_tiled",
    "split fused tensors": "piece alternate first_rows last_rows as_stack",
    "transpose": "turned",
    "drop RoBERTa's padding positions": "without_padding_positions",
}


def table() -> str:
    phrase_of = {step: phrase for phrase, steps in _PHRASES.items() for step in steps.split()}
    rows = defaultdict(list)
    for family in (each for each in FAMILIES if each.recipes is not None):
        steps = (step for recipe in family.recipes or () for step in recipe.steps)
        used = {phrase_of[step.__qualname__.partition(".")[0]] for step in steps}
        told = ", ".join(phrase for phrase in _PHRASES if phrase in used) or "nothing more"
        rows[told[0].upper() + told[1:]] += family.architectures.split()
    lines = (f"| {', '.join(sorted(names))} | {told} |\n" for told, names in rows.items())
    return _HEADING + "".join(lines)


if __name__ == "__main__":
    old = re.escape(_HEADING) + r"(\|.*\n)*"
    PAGE.write_text(re.sub(old, table(), PAGE.read_text("utf-8")), "utf-8")
