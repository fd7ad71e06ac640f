"""Every field of every JSON document, with its types, as real runs print them."""

import io
import json
import re
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from typing import get_args

import pytest

from tensorloupe import Inspector
from tensorloupe.checks.unjudged import Reason
from tensorloupe.comparison.behaviour import changes
from tensorloupe.comparison.pairs import pair, pairing
from tensorloupe.comparison.traces import result as traces
from tensorloupe.comparison.verdict import reasons
from tensorloupe.kinship.relations import Relation
from tensorloupe.live.wire.registry import State
from tensorloupe.measure.statistics import inspection
from tensorloupe.tensor.calls import Phase
from tensorloupe.tensor.findings import FindingKind, Severity
from tensorloupe_app.cli.main import run
from tests.promises import json_runs
from tests.promises.pinning import assert_promised

ROOT = Path(__file__).parents[2]
TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
TYPES |= {list: "list", dict: "object"}
MAPPINGS = ("history.tensors", "diff.bookkeeping_a", "diff.bookkeeping_b")
"""Objects whose keys are names of tensors."""
SHARED = {
    r".*\.findings\[\]": "FINDING",
    r".*\.unjudged\[\]": "UNJUDGED",
    r".*\.transforms\[\]": "TRANSFORM",
    r"show.*\.(preview|values)\[\]": "VALUE",
    r".*\.analysis": "ANALYSIS",
    r".*\.outlier_(rows|columns)": "LINES",
}
CHOICES = {
    "FINDING.kind": FindingKind,
    "FINDING.severity": Severity,
    "diff.verdict": reasons.Verdict,
    "diff.behaviour[].kind": changes.Kind,
    "UNJUDGED.reason": Reason,
    "diff.pairs[].paired_by": pairing.How,
    "diff.pairs[].status": pair.Status,
    "diff of traces.verdict": reasons.Verdict,
    "diff of traces.divergence.cause": traces.Cause,
    "diff of traces.divergence.phase": Phase,
    "diff of traces.pairs[].phase": Phase,
    "diff of traces.pairs[].paired_by": traces.How,
    "diff of traces.pairs[].status": traces.Standing,
    "survey.models[].relation": Relation,
    "show.statistics.status": inspection.Status,
    "attach.processes[].state": State,
}


def printed(line):
    """The document's name, and the document."""
    with redirect_stdout(io.StringIO()) as out:
        run([*line.split(), "--json"])
    assert out.getvalue().count("\n") == 1, f"{line} must print one document, on one line."
    title = re.match(r"\w+( --full| --analyze)?", line)[0]
    title += " --by" * ("--by " in line)
    title += " of traces" * (title == "diff" and ".trace" in line)
    document = json.loads(out.getvalue(), parse_constant=pytest.fail)
    if title.endswith("--by"):  # The rest is as without it.
        document = {key: document[key] for key in ("schema", "parts", "parts_left_out")}
    return title, document


def walk(path, value):
    """Each path with a value that stands there."""
    if shared := next((name for where, name in SHARED.items() if re.fullmatch(where, path)), None):
        yield path, "null" if value is None else shared, value
        if value is None:
            return
        path = f"TRANSFORM {value['kind']}" if shared == "TRANSFORM" else shared
    if not shared or shared == "VALUE":
        yield path, TYPES[type(value)], value
    if isinstance(value, dict):
        for key, item in value.items():
            yield from walk(f"{path}.{'*' if path in MAPPINGS else key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from walk(f"{path}[]", item)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("json"))
        documents = [printed(line) for line in (*json_runs.lines(), "cache")]
        for limit in json_runs.LIMITS_OF_EXACTNESS:
            patch.setattr(f"tensorloupe.measure.analysis.{limit}", 4)
        documents.append(printed("show --analyze odd.npz large"))
        with Inspector().start(name="alone"):
            patch.setenv("RANK", "1")
            patch.setenv("WORLD_SIZE", "2")
            with Inspector().start(name="one-of-two"):
                documents.append(printed("attach --list"))
    assert {document["schema"] for _, document in documents} == {1}
    return [each for title, document in documents for each in walk(title, document)]


def offered(seen):
    types = defaultdict(set)
    for path, name, _ in seen:
        types[path].add(name)

    def worded(path):
        names = sorted(types.get(path, ["nothing"]), key=lambda name: (name == "null", name))
        return " | ".join(f"[{worded(f'{path}[]')}]" if n == "list" else n for n in names)

    yield from (f"{path}: {worded(path)}" for path in types if not path.endswith("[]"))
    for path, choices in CHOICES.items():
        yield from (f"{path} = {choice}" for choice in get_args(choices))


def test_the_documents_hold_what_was_promised_and_nothing_else(seen):
    assert_promised(list(offered(seen)), "json.txt")


def test_a_field_with_choices_holds_one_of_them(seen):
    chosen = {(path, value) for path, _, value in seen if path in CHOICES and value is not None}
    assert {path for path, _ in chosen} == set(CHOICES)
    assert not {(path, value) for path, value in chosen if value not in get_args(CHOICES[path])}


def test_the_runs_bring_out_every_kind_of_transform(seen):
    files = (ROOT / "core").rglob("*.py")
    made = re.findall(r'\btransform\(\s*"(\w+)"', "".join(f.read_text("utf-8") for f in files))
    assert set(made) == {value["kind"] for _, name, value in seen if name == "TRANSFORM"}


def test_the_manual_has_every_field_and_choice(seen):
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").rglob("*.md"))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", manual))))
    named = (re.split(r"[. ]", line.partition(":")[0])[-1] for line in offered(seen))
    assert sorted({name for name in named if name.isidentifier() and name.islower()} - words) == []
