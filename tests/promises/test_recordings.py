"""Recordings that were written once, and that every later release must read in full.

`recording-N.json` says what `recording-N.loupe` was given: three starts of a job, every role,
sampled and undefined figures, counts past 32 bits, thinned steps, a write without points, and
alerts of every severity, with and without tensors, step and position. From format 2 on, alerts
have their facts.
"""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tensorloupe
from tensorloupe.api.feeds import feed_of
from tensorloupe.engine.job import Job
from tensorloupe.live.process.trouble import Trouble
from tensorloupe.live.recording import reader, schema, writer
from tensorloupe.live.recording.evidence import named_by
from tensorloupe.live.rows.batch import Batch
from tensorloupe.live.rows.series import ROW
from tensorloupe.tensor.findings import Facts, facts_of, stated
from tensorloupe_app.cli.main import run
from tests.promises.pinning import STORED
from tests.series import numbers, read

FORMATS = range(1, schema.VERSION + 1)
GIVEN = {n: json.loads((STORED / f"recording-{n}.json").read_text("utf-8")) for n in FORMATS}
FIELDS, ROLES = GIVEN[1]["fields"], GIVEN[1]["roles"]
ALERT = "kind", "severity", "tensors", "message", "step", "index"
FIGURES = [
    "count",
    "nan_count",
    "inf_count",
    "zero_count",
    "min",
    "max",
    "mean",
    "std",
    "l2_norm",
    "rel_change",
]
SHOWN_AS = [{0: 0, 32: 32, 64: 64, 65: 65}, {66: 66, 67: 67}, {0: 68, 1: 69, 2: 70}]
"""Each session's steps. The second repeats the first's last two, and the third counts anew."""


@pytest.fixture(params=FORMATS)
def version(request):
    return request.param


@pytest.fixture
def recording(version):
    return STORED / f"recording-{version}.loupe"


def given(version, what):
    """Points or alerts, each with the number of its session."""
    return [
        (number, each)
        for number, session in enumerate(GIVEN[version]["sessions"], 1)
        for stretch in session["stretches"]
        for each in stretch[what]
    ]


def plain(points, names):
    return [
        [sequence, names[series], *(None if np.isnan(figure) else figure for figure in rest)]
        for sequence, series, *rest in points[FIELDS].tolist()
    ]


def fields_of(alert, version):
    facts = {"facts": asdict(facts_of(alert))} if version > 1 else {}
    return {key: getattr(alert, key) for key in ALERT} | facts


@pytest.fixture
def history(capsys):
    def history(path):
        assert run(["history", str(path), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return history


@pytest.fixture
def copy(recording, tmp_path):
    return Path(shutil.copy(recording, tmp_path / "run.loupe"))


def test_every_field_of_every_point_and_alert_is_read(version, recording):
    piece = reader.read_piece(recording, reader.Place())
    assert not (piece.more or piece.is_damaged)
    points = [(n, point) for n, batch in piece.batches for point in plain(batch.rows, batch.names)]
    alerts = [
        [n, fields_of(alert, version)] for n, batch in piece.batches for alert in batch.alerts
    ]
    roles = {each for _, b in piece.batches for each in zip(b.names, b.regimes, strict=True)}
    assert points == given(version, "points")
    assert json.dumps(alerts) == json.dumps(given(version, "alerts"))
    assert roles == ROLES.items()


def test_its_history_has_each_figure_at_its_step(version, recording, history):
    document = history(recording)
    steps = [step for session in SHOWN_AS for step in session.values()]
    expected = {name: {figure: [None] * len(steps) for figure in FIGURES} for name in ROLES}
    for session, values in given(version, "points"):
        point = dict(zip(FIELDS, values, strict=True))
        if (step := SHOWN_AS[session - 1].get(point["step"])) is not None:
            for figure, series in expected[point["series"]].items():
                series[steps.index(step)] = point[figure]
    assert document["steps"] == steps
    assert {n: {f: each[f] for f in FIGURES} for n, each in document["tensors"].items()} == expected
    assert document["estimated"] == ["activations/模型.0"]


def test_its_history_tells_each_alert_and_restart(version, recording, history):
    findings = history(recording)["findings"]
    drift, inf, gradient, note, nan = (
        {key: alert[key] for key in ALERT} for _, alert in given(version, "alerts")
    )
    nan = nan | {"step": 69, "message": nan["message"].replace("step 1", "step 69")}
    for alert in drift, gradient, note, nan:
        assert alert in [{key: finding.get(key) for key in alert} for finding in findings]
    resumed, anew = (finding for finding in findings if finding["kind"] == "restart")
    assert (resumed["step"], anew["step"]) == (66, 68)
    assert inf["message"] in resumed["message"]


def test_the_first_recording_of_an_inspector_reads(history):
    """`fc.weight` was `np.arange(20.0).reshape(4, 5) * (step + 1)`, with a NaN at step 3."""
    document = history(STORED / "recording-1-first.loupe")
    assert document["tensors"]["fc.weight"]["max"] == [19, 38, 57, 76]
    assert document["tensors"]["fc.weight"]["mean"] == pytest.approx([9.5, 19, 28.5, 732 / 19])
    alert = document["findings"][0]
    assert (alert["kind"], alert["step"], alert["index"]) == ("nan", 3, [1, 2])


def test_the_manuals_recipe_reads_every_point(version, copy, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "recordings.md").read_text("utf-8")
    monkeypatch.chdir(copy.parent)
    exec(manual.split("```python")[-1].split("```")[0], scope := {})
    assert plain(scope["points"], scope["names"]) == [
        point for _, point in given(version, "points")
    ]


def test_a_job_adds_to_it_and_loses_nothing(recording, copy, history):
    with tensorloupe.Inspector().start(record=copy) as inspector:
        inspector.inspect_tensor([1.0, 3.0], "fc.weight")
    before, after = (history(path)["tensors"]["fc.weight"]["mean"] for path in (recording, copy))
    assert after == [*before, 2]


@pytest.fixture
def with_evidence(tmp_path):
    """Two starts of a watched `Linear(2, 2)`, each given `[[nan, start]]` at its step 0."""
    for file in STORED.glob("recording-1-fault.*"):
        shutil.copy(file, tmp_path)
    return tmp_path / "recording-1-fault.loupe"


def starts_in_evidence(history, path):
    starts = []
    for file in filter(None, (named_by(finding, path) for finding in history.findings)):
        with tensorloupe.open(file) as evidence:
            starts.append(evidence["batch.0"].numpy()[0, 1])
    return starts


def test_format_1_opens_with_its_evidence_and_is_left_as_it_is(with_evidence):
    before, history = with_evidence.read_bytes(), read(with_evidence)
    assert starts_in_evidence(history, with_evidence) == [0, 1]
    assert history.story == (
        "From step 0 to 1, the input of the model held the first NaN, in the forward pass of "
        "step 0."
    )
    assert "in the forward pass of step 1." in history.findings[1].message
    assert (schema.version_of(with_evidence), with_evidence.read_bytes()) == (1, before)


def test_a_job_upgrades_format_1_in_place_while_it_is_followed(with_evidence):
    feed = feed_of([str(with_evidence)])
    before = feed.measure(Job())
    with tensorloupe.Inspector().start(record=with_evidence) as inspector:
        inspector.inspect_tensor([np.inf], "step 0")
    after = feed.measure(Job())
    assert content(with_evidence)[:2] == content(STORED / f"recording-{schema.VERSION}.loupe")[:2]
    assert (numbers(after), after.findings) == ([0, 1, 2], read(with_evidence).findings)
    assert after.findings[: len(before.findings)] == before.findings
    (added,) = (finding for finding in after.findings if finding.kind == "inf")
    assert added.message.startswith("Step 2: step 0 holds 1 infinite value")
    assert starts_in_evidence(after, with_evidence) == [0, 1]


def test_an_upgrade_that_fails_leaves_format_1_as_it_is(with_evidence):
    with closing(sqlite3.connect(with_evidence)) as database:
        database.execute("DROP TABLE series")
    before = with_evidence.read_bytes()
    tensorloupe.Inspector().start(record=with_evidence).close()
    assert with_evidence.read_bytes() == before
    assert schema.version_of(with_evidence.with_stem("recording-1-fault-2")) == schema.VERSION


def test_a_newer_format_is_refused_in_a_sentence(copy, capsys):
    with closing(sqlite3.connect(copy)) as database:
        database.execute("PRAGMA user_version = 1000")
    assert run(["history", str(copy)]) == 2
    out, err = capsys.readouterr()
    assert not out and f"{copy} was recorded by a newer tensorloupe, in format 1000." in err
    assert tensorloupe.__version__ in err and "upgrade it" in err


def tupled(fields):
    return {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}


def alert_of(message, facts, **rest):
    alert = stated(facts=Facts(**tupled(facts)), **rest)
    assert alert.message == message
    return alert


def batch_of(stretch):
    names = list(dict.fromkeys(point[1] for point in stretch["points"]))
    rows = np.zeros(len(stretch["points"]), ROW)
    rows[FIELDS] = [
        (sequence, names.index(name), *(np.nan if each is None else each for each in rest))
        for sequence, name, *rest in stretch["points"]
    ] or 0
    alerts = [alert_of(**tupled(alert)) for alert in stretch["alerts"]]
    return Batch(names, [ROLES[name] for name in names], rows, alerts, more=True)


def write(path, monkeypatch):
    for session in GIVEN[schema.VERSION]["sessions"]:
        batches, end = map(batch_of, session["stretches"]), Batch((), (), np.empty(0, ROW))
        store = SimpleNamespace(since=lambda _, b=batches, e=end: next(b, e), expect_reader=bool)
        monkeypatch.setattr(writer, "time", SimpleNamespace(time=lambda s=session: s["started"]))
        writer.Recorder(store, path, Trouble(), None).close()


def content(path):
    """All of it, apart from how zlib and SQLite lay it out."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        tables = dict(database.execute("SELECT name, sql FROM sqlite_master"))
        rows = [row for name in tables for row in database.execute(f"SELECT * FROM {name}")]
    unpacked = [[zlib.decompress(x) if isinstance(x, bytes) else x for x in row] for row in rows]
    return schema.version_of(path), tables, unpacked


def test_what_is_written_changes_only_with_the_format(tmp_path, monkeypatch):
    write(tmp_path / "run.loupe", monkeypatch)
    assert content(tmp_path / "run.loupe") == content(STORED / f"recording-{schema.VERSION}.loupe")
