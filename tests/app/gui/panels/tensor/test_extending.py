"""The examples of docs/architecture.md, added as it says."""

import re
import sys
from pathlib import Path
from types import ModuleType

import gguf
import numpy as np

import tensorloupe
from tensorloupe.anatomy.families import table
from tensorloupe.anatomy.quantization import schemes
from tensorloupe.checks.rules import single
from tensorloupe.formats import readers
from tensorloupe_app.gui.panels.tensor import panel
from tests.quantizers import write_folder, write_gguf

MANUAL = Path(__file__).parents[5] / "docs" / "architecture.md"
FAMILY, SCHEME, FLAT, RULE, PANEL = re.findall(
    r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.S
)


def module(name, source, **names):
    made = ModuleType(name)
    vars(made).update(names)
    exec(source, vars(made))
    return made


def test_the_manuals_format_rule_and_panel_work_together(user, tmp_path, monkeypatch):
    name = "tensorloupe.formats.flat"
    monkeypatch.setitem(sys.modules, name, module(name, FLAT))
    reader = readers.Reader("flat", readers._starts(rb"FLAT"))
    monkeypatch.setattr(readers, "READERS", (reader, *readers.READERS))
    added = module("rule", RULE, **vars(single))._negative_variance
    monkeypatch.setattr(single, "_RULES", (*single._RULES, added))
    view = module("panel", PANEL).ZerosView
    monkeypatch.setattr(panel, "VIEWS", (view, *panel.VIEWS))

    path = tmp_path / "model.flat"
    path.write_bytes(b"FLAT" + np.array([0, 1, 0, 0, 2], "<f4").tobytes())
    page = user.open(path, select="values")
    assert page.tensor.views[0].line.text() == "3 zeros"
    page = user.open({"bn.running_var": np.array([1.0, -0.5])})
    (finding,) = page.session.sheet.findings
    assert (finding.message, finding.index) == ("bn.running_var holds a negative variance.", (1,))


def kinds(result):
    return [finding["kind"] for finding in result.to_dict()["findings"]]


def test_the_manuals_family_is_one_row(user, tmp_path, monkeypatch):
    random, name = np.random.default_rng(0), "layers.0.mix.wq.weight"
    gain, queries = random.normal(1, 0.1, 16).astype("f4"), random.normal(size=(8, 16)).astype("f4")
    config = {"model_type": "novel", "hidden_size": 16, "num_attention_heads": 2, "head_dim": 4}
    write_folder(right := tmp_path / "right", {name: queries}, **config)
    write_folder(wrong := tmp_path / "wrong", {name: queries.T.copy()}, **config)
    write_folder(source := tmp_path / "source", {"model.norm.weight": gain}, **config)
    writer = gguf.GGUFWriter(converted := tmp_path / "model.gguf", "novel")
    writer.add_tensor("output_norm.weight", gain)
    write_gguf(writer)
    assert kinds(tensorloupe.scan(wrong)) == kinds(tensorloupe.compare(source, converted)) == []

    monkeypatch.setattr(table, "FAMILIES", (eval(FAMILY, vars(table)), *table.FAMILIES))
    assert kinds(tensorloupe.scan(wrong)) == ["config_shape"]
    assert kinds(tensorloupe.compare(source, converted)) == ["offset"]
    told = {
        fact.label: fact.value.text
        for fact in user.open(right).session.sheet.facts(0)
        if fact.value
    }
    assert (told["role"], told["axis 0"]) == ("query", "2 heads × 4")


def test_the_manuals_scheme_is_one_module_and_one_line(user, monkeypatch):
    name = "tensorloupe.anatomy.quantization.octets"
    monkeypatch.setitem(sys.modules, name, module(name, SCHEME))
    monkeypatch.setattr(
        schemes, "SCHEMES", (schemes.Scheme("octets", (".octets",)), *schemes.SCHEMES)
    )
    weight = np.random.default_rng(0).normal(size=(16, 32)).astype("f4")
    step = np.abs(weight).max(1, keepdims=True) / 127
    stored = {"fc.octets": np.round(weight / step).astype("i1"), "fc.step": step}
    assert tensorloupe.compare({"fc.weight": weight}, stored).verdict == "equivalent"
    dead = stored | {"fc.step": 0 * step}
    assert kinds(tensorloupe.scan(dead)) == ["zero", "packed"]
    assert [finding.kind for finding in user.open(dead).session.sheet.findings] == [
        "zero",
        "packed",
    ]
