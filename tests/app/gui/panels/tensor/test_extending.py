"""The format, rule and panel of docs/architecture.md, added as it says."""

import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np

from tensorloupe.checks.rules import single
from tensorloupe.formats import readers
from tensorloupe_app.gui.panels.tensor import panel as tensor

MANUAL = Path(__file__).parents[5] / "docs" / "architecture.md"


def module(name, source, **names):
    made = ModuleType(name)
    vars(made).update(names)
    exec(source, vars(made))
    return made


def test_the_manuals_format_rule_and_panel_work_together(user, tmp_path, monkeypatch):
    flat, rule, panel = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    name = "tensorloupe.formats.flat"
    monkeypatch.setitem(sys.modules, name, module(name, flat))
    reader = readers.Reader("flat", readers._starts(rb"FLAT"))
    monkeypatch.setattr(readers, "READERS", (reader, *readers.READERS))
    added = module("rule", rule, **vars(single))._negative_variance
    monkeypatch.setattr(single, "_RULES", (*single._RULES, added))
    view = module("panel", panel).ZerosView
    monkeypatch.setattr(tensor, "VIEWS", (view, *tensor.VIEWS))

    path = tmp_path / "model.flat"
    path.write_bytes(b"FLAT" + np.array([0, 1, 0, 0, 2], "<f4").tobytes())
    page = user.open(path, select="values")
    assert page.tensor.views[0].line.text() == "3 zeros"
    page = user.open({"bn.running_var": np.array([1.0, -0.5])})
    (finding,) = page.session.sheet.findings
    assert (finding.message, finding.index) == ("bn.running_var holds a negative variance.", (1,))
