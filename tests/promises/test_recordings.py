"""Recordings that were written once, and that every later release must read in full.

`recording-1.json` says what `recording-1.loupe` was given: three starts of a job, every role,
sampled and undefined figures, counts past 32 bits, thinned steps, a write without points, and
alerts of every severity, with and without tensors, step and position.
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
from tensorloupe.live.process.trouble import Trouble
from tensorloupe.live.recording import reader, schema, writer
from tensorloupe.live.rows.batch import Batch
from tensorloupe.live.rows.series import ROW
from tensorloupe.tensor.findings import Finding
from tensorloupe_app.cli.main import run
from tests.promises.pinning import STORED

RECORDING = STORED / "recording-1.loupe"
GIVEN = json.loads((STORED / "recording-1.json").read_text("utf-8"))
FIELDS, ROLES, SESSIONS = GIVEN["fields"], GIVEN["roles"], GIVEN["sessions"]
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


def given(what):
    """Points or alerts, each with the number of its session."""
    return [
        (number, each)
        for number, session in enumerate(SESSIONS, 1)
        for stretch in session["stretches"]
        for each in stretch[what]
    ]


def plain(points, names):
    return [
        [sequence, names[series], *(None if np.isnan(figure) else figure for figure in rest)]
        for sequence, series, *rest in points[FIELDS].tolist()
    ]


@pytest.fixture
def history(capsys):
    def history(path):
        assert run(["history", str(path), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return history


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copy(RECORDING, tmp_path / "run.loupe"))


def test_every_field_of_every_point_and_alert_is_read():
    piece = reader.read_piece(RECORDING, reader.Place())
    assert not (piece.more or piece.is_damaged)
    points = [(n, point) for n, batch in piece.batches for point in plain(batch.rows, batch.names)]
    alerts = [[n, asdict(alert)] for n, batch in piece.batches for alert in batch.alerts]
    roles = {each for _, b in piece.batches for each in zip(b.names, b.regimes, strict=True)}
    assert points == given("points")
    assert json.dumps(alerts) == json.dumps(given("alerts"))
    assert roles == ROLES.items()


def test_its_history_has_each_figure_at_its_step(history):
    document = history(RECORDING)
    steps = [step for session in SHOWN_AS for step in session.values()]
    expected = {name: {figure: [None] * len(steps) for figure in FIGURES} for name in ROLES}
    for session, values in given("points"):
        point = dict(zip(FIELDS, values, strict=True))
        if (step := SHOWN_AS[session - 1].get(point["step"])) is not None:
            for figure, series in expected[point["series"]].items():
                series[steps.index(step)] = point[figure]
    assert document["steps"] == steps
    assert {n: {f: each[f] for f in FIGURES} for n, each in document["tensors"].items()} == expected
    assert document["estimated"] == ["activations/模型.0"]


def test_its_history_tells_each_alert_and_restart(history):
    findings = history(RECORDING)["findings"]
    drift, inf, gradient, note, nan = (alert for _, alert in given("alerts"))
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


def test_the_manuals_recipe_reads_every_point(copy, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "recordings.md").read_text("utf-8")
    monkeypatch.chdir(copy.parent)
    exec(manual.split("```python")[-1].split("```")[0], scope := {})
    assert plain(scope["points"], scope["names"]) == [point for _, point in given("points")]


def test_a_job_adds_to_it_and_loses_nothing(copy, history):
    with tensorloupe.Inspector().start(record=copy) as inspector:
        inspector.inspect_tensor([1.0, 3.0], "fc.weight")
    before, after = (history(path)["tensors"]["fc.weight"]["mean"] for path in (RECORDING, copy))
    assert after == [*before, 2]


def test_a_newer_format_is_refused_in_a_sentence(copy, capsys):
    with closing(sqlite3.connect(copy)) as database:
        database.execute("PRAGMA user_version = 1000")
    assert run(["history", str(copy)]) == 2
    out, err = capsys.readouterr()
    assert not out and f"{copy} was recorded by a newer tensorloupe, in format 1000." in err
    assert tensorloupe.__version__ in err and "upgrade it" in err


def batch_of(stretch):
    names = list(dict.fromkeys(point[1] for point in stretch["points"]))
    rows = np.zeros(len(stretch["points"]), ROW)
    rows[FIELDS] = [
        (sequence, names.index(name), *(np.nan if each is None else each for each in rest))
        for sequence, name, *rest in stretch["points"]
    ] or 0
    alerts = [
        Finding(**{key: tuple(x) if isinstance(x, list) else x for key, x in alert.items()})
        for alert in stretch["alerts"]
    ]
    return Batch(names, [ROLES[name] for name in names], rows, alerts, more=True)


def write(path, monkeypatch):
    for session in SESSIONS:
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
