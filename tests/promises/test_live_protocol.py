"""A training process and its viewer may be of different releases, which must name each other."""

import json
import math
from contextlib import closing

import pytest
import zmq

import tensorloupe
from tensorloupe.api.feeds import feed_of
from tensorloupe.engine.job import Job
from tensorloupe.live.rows.batch import Batch
from tensorloupe.live.wire import answers, protocol
from tensorloupe.live.wire.registry import processes
from tensorloupe.live.wire.sources import connect

ENTRY = {"format", "name", "pid", "host", "rank", "started", "command", "port"}


@pytest.fixture
def entry(tmp_path, monkeypatch):
    """The file by which a started process is found."""
    monkeypatch.setenv("TENSORLOUPE_LIVE_DIR", str(tmp_path))
    with tensorloupe.Inspector().start(name="run") as inspector:
        inspector.inspect_tensor([1.0], "w")
        (path,) = tmp_path.glob("*.json")
        yield path


def test_a_viewer_of_any_release_finds_a_process_and_learns_its_release(entry):
    fields = json.loads(entry.read_text())
    assert fields.keys() >= ENTRY
    request = b'{"version": 1000, "release": "99.0", "ask": "status"}'
    with zmq.Context() as context, context.socket(zmq.DEALER) as viewer:
        viewer.rcvtimeo = 30_000
        viewer.connect(f"tcp://127.0.0.1:{fields['port']}")
        viewer.send_multipart([entry.with_suffix(".token").read_bytes().strip(), request])
        header, data = viewer.recv_multipart()
    reply = json.loads(header)
    assert (type(reply["version"]), reply["release"], data) == (int, tensorloupe.__version__, b"")
    assert "The viewer runs tensorloupe 99.0, with version 1000" in reply["error"]


def test_a_process_of_a_later_release_is_listed_and_both_releases_are_named(entry, monkeypatch):
    entry.write_text(json.dumps(json.loads(entry.read_text()) | {"format": 1000, "new": []}))
    reply = b'{"version": 1000, "release": "99.0"}', b""
    monkeypatch.setattr(answers.Answers, "answer", lambda *_: reply)
    assert [process.name for process in processes()] == ["run"]
    with pytest.raises(tensorloupe.Error) as refusal:
        tensorloupe.open("live:run")
    assert str(refusal.value).startswith("live:run runs tensorloupe 99.0, with version 1000 of")
    assert f"this is tensorloupe {tensorloupe.__version__}," in str(refusal.value)


NAN = "w holds 1 NaN value, at [0]. NaN usually comes from a step that diverged."


@pytest.fixture
def broken(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLOUPE_LIVE_DIR", str(tmp_path))
    with tensorloupe.Inspector().start(name="run") as inspector:
        for value in 1.0, math.nan:
            inspector.inspect_tensor([value], "w")
        yield


def history_of(source):
    with closing(feed_of([source])) as feed:
        return feed.measure(Job())


def test_a_viewer_that_knows_of_no_facts_gets_the_six_fields_of_an_alert(broken):
    with connect("live:run") as viewer:
        reply, _ = viewer.ask({"ask": "since", "cursor": [0, 0]})
    assert reply["version"] == protocol.VERSION == 1
    assert reply["batch"]["alerts"] == [["nan", "critical", ["w"], NAN, 1, [0]]]


def test_a_process_that_sends_no_facts_has_the_same_history(broken, monkeypatch):
    with_facts, encoded = history_of("live:run"), Batch.encoded

    def without_facts(batch):
        fields, data = encoded(batch)
        del fields["facts"]
        return fields, data

    monkeypatch.setattr(Batch, "encoded", without_facts)
    history = history_of("live:run")
    assert history.findings == with_facts.findings
    assert history.story == with_facts.story == "From step 0 to 1, w holds 1 NaN value at step 1."
