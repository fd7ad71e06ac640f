import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.api.jobs import opened
from tensorloupe.comparison.by_name.first_pairing import first_pairing
from tensorloupe.comparison.pipeline import compare
from tensorloupe.engine.job import Job
from tensorloupe.report.html import write_html
from tensorloupe.system.errors import Error
from tensorloupe_app.cli.main import run
from tests import browser

NAMES = "#pairs tbody td:first-child"


def write(a, b, path):
    with opened(a) as first, opened(b) as second:
        write_html(compare(first_pairing(first, second), None, Job()), path, Job())
    return path


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if not browser.PROGRAM and not os.environ.get("CI"):
        pytest.skip("No chromium is on PATH.")
    with browser.new_tab(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report, and at the end checks that it caused no request and no complaint."""
    path = tmp_path / "report.html"
    yield lambda a, b: tab.open(write(a, b, path))
    assert [e["request"]["url"] for e in tab.heard("Network.requestWillBeSent")] == [path.as_uri()]
    assert tab.heard("Log.entryAdded") + tab.heard("Runtime.exceptionThrown") == []


def fine_tune(layers):
    random = np.random.default_rng(0)
    names = [f"h.{layer}.{role}.weight" for layer in range(layers) for role in ("attn", "mlp")]
    a = {name: random.normal(size=(4, 8)) for name in names}
    b = {n: w + random.uniform(1e-3, 0.1) * random.normal(size=w.shape) for n, w in a.items()}
    return a, b


def sort_by(tab, title):
    at = tab.all("#pairs th button").index(title)
    tab.run(f"document.querySelectorAll('#pairs th button')[{at}].click()")


def type_filter(tab, words):
    tab.run("document.querySelector('#pairs input').focus()")
    tab.call("Input.insertText", text=words)


def test_a_column_sorts_by_its_values_in_both_directions(tab, show):
    a, b = fine_tune(12)
    show(a, b)
    rising = sorted(a, key=lambda name: np.abs(a[name] - b[name]).max())
    sort_by(tab, "Max abs")
    assert tab.all(NAMES) == rising[::-1]
    sort_by(tab, "Max abs")
    assert tab.all(NAMES) == rising
    sort_by(tab, "Name in A")
    assert tab.all(NAMES) == list(a)


def test_a_pair_without_figures_sorts_last_and_is_marked(tab, show):
    a, b = fine_tune(3)
    show(a | {"odd": np.ones(3)}, b | {"odd": np.array(["x", "y", "z"])})
    for _ in range(2):
        sort_by(tab, "Change")
        assert tab.all(NAMES)[-1] == "odd"
    assert tab.all(".loose a") == ["≠"]


def test_a_change_from_all_zeros_is_not_drawn_as_none(tab, show):
    show({"bias": np.zeros(3)}, {"bias": np.array([0.1, 0.0, 0.3])})
    assert tab.all(".loose a") == ["?"]


def test_figures_have_four_digits_and_hovering_gives_them_all(tab, show):
    a, b = {"w": np.array([3.0, 4.0])}, {"w": np.array([3.0, 4.123456789])}
    show(a | {"i": np.array([0])}, b | {"i": np.array([2**60 + 1])})
    hovers = dict(zip(tab.all("td.figure"), tab.all("td.figure", "title"), strict=True))
    assert hovers["0.1235"] == f"{4.123456789 - 4} at [1]"
    assert float(hovers["2.469 %"]) == pytest.approx(0.123456789 / 5)
    assert hovers[f"{2**60 + 1:,}"] == f"{2**60 + 1} at [0]"


def test_the_filter_keeps_rows_with_every_word(tab, show):
    show(*fine_tune(12))
    type_filter(tab, "MLP h.1")
    assert set(tab.all(NAMES)) == {f"h.{layer}.mlp.weight" for layer in (1, 10, 11)}


def test_a_square_leads_to_its_row_on_any_page_and_past_a_filter(tab, show):
    a, b = fine_tune(70)
    b["h.33.mlp.weight"] = a["h.33.mlp.weight"]
    show(a, b)
    assert len(tab.all(NAMES)) == 100
    type_filter(tab, "attn")
    square = "document.querySelector('.grid').rows[34].cells[2].firstChild"
    assert tab.run(f"{square}.textContent") == "="
    tab.run(f"new Promise(done => {{ onhashchange = () => done(); {square}.click() }})")
    assert tab.all(".chosen td:first-child") == ["h.33.mlp.weight"]


def test_a_map_too_tall_keeps_the_notable_layers_and_says_so(tab, show):
    a, _ = fine_tune(200)
    show(a, a | {"h.199.mlp.weight": a["h.199.mlp.weight"] + np.eye(4, 8) / 10})
    assert tab.all(".grid tbody th")[-1] == "199"
    assert tab.all("#map h3") == ["h.# the 128 most notable of 200 layers"]


def test_the_page_tells_the_verdict_the_findings_and_what_is_unpaired(tab, show):
    a, b = fine_tune(3)
    b["h.1.mlp.weight"][0, 0] = np.nan
    show(a | {"pooler": np.arange(5.0)}, b | {"head": np.ones((2, 3))})
    assert tab.all("h1") == ["Different"]
    assert "h.1.mlp.weight" in tab.all("#findings li")[0]
    assert tab.all("#findings .badge")[0] == "critical"
    assert tab.all("#unpaired tbody td") == [
        *("pooler", "only in A", "float64", "5"),
        *("head", "only in B", "float64", "2 × 3"),
    ]


def test_a_conversion_shows_the_name_in_b_and_the_transform(tab, show):
    weight = np.random.default_rng(0).normal(size=(32, 48))
    show({"fc.weight": weight}, {"dense/kernel": weight.T.copy()})
    assert tab.all("h1") == ["Equivalent"]
    name_a, name_b, _, transforms, *_ = tab.all("#pairs tbody td")
    assert (name_a, name_b, transforms) == ("fc.weight", "dense/kernel", "transpose")


def test_names_stay_text(tab, show, tmp_path):
    odd = ["<img src=x>", "</script><i>", "<!--<script>", '"><i title="', "{{ 6 * 7 }}"]
    names = [*odd, *(f"{name}.{layer}.{name}" for name in odd for layer in range(2))]
    a = {name: np.arange(4.0) + at for at, name in enumerate(names)}
    b = {name: np.array([np.nan, *values[1:]]) for name, values in a.items()}
    save_file(a | {"<i>gone": np.ones(7)}, tmp_path / "a&amp;.safetensors")
    show(tmp_path / "a&amp;.safetensors", b)
    assert tab.all("img, i") == []
    assert sorted(tab.all(NAMES)) == sorted(names)
    assert tab.all("#unpaired td.name") == ["<i>gone"]
    assert tab.all(".sources b")[0].endswith("a&amp;.safetensors")


def test_control_characters_and_lone_surrogates_are_spelled_out(tab, show):
    tensors = {"a\u202e\udc80": np.ones(2)}
    show(tensors, tensors)
    assert tab.all(NAMES) == tab.all(".loose th") == ["a\\u202e\\udc80"]


def test_the_policy_stops_any_other_script(tab, tmp_path):
    path = write(*fine_tune(2), tmp_path / "report.html")
    page = path.read_text(encoding="utf-8")
    path.write_text(page + "<script>window.ran = true</script>", encoding="utf-8")
    tab.open(path)
    assert tab.run("window.ran") is None
    assert len(tab.all(NAMES)) == 4


@pytest.mark.parametrize("command", ["survey", "diff"], ids=["survey", "traces"])
def test_a_page_without_a_script_has_its_style_and_may_run_none(tab, tmp_path, command):
    sources = [tmp_path / name for name in "abc"[: 3 if command == "survey" else 2]]
    for source in sources:
        if command == "survey":
            save_file(fine_tune(2)[0], source)
        else:
            with tensorloupe.trace(None, source) as trace:
                trace.add("x", np.arange(12.0).reshape(3, 4))
    run([command, *map(str, sources), "--html", str(path := tmp_path / "report.html")])
    page = path.read_text("utf-8")
    path.write_text(page + "<script>window.ran = true</script>", encoding="utf-8")
    tab.open(path)
    assert "<script" not in page
    assert "script-src" not in page
    assert tab.run("window.ran") is None
    assert tab.run("document.styleSheets.length") == 1
    assert tab.run("document.title").startswith(tab.all("h1")[0])


def test_a_source_is_never_written_over(tmp_path):
    path = tmp_path / "a.safetensors"
    save_file({"w": np.ones(2)}, path)
    before = path.read_bytes()
    with pytest.raises(Error, match="never written over"):
        write({"w": np.ones(2)}, path, path)
    assert path.read_bytes() == before


def test_jinja_is_not_imported_before_a_page_is_written():
    code = "import sys, tensorloupe.report.html; print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
