import os
import shutil
import signal
import sqlite3
import zlib
from contextlib import closing

import numpy as np
import pytest

import tensorloupe
from tensorloupe import Error
from tensorloupe.api.feeds import feed_of, is_recording
from tensorloupe.engine.job import Job
from tensorloupe.live.recording import reader, writer
from tensorloupe.live.recording.evidence import named_by
from tensorloupe.storage.source import Source
from tensorloupe.tensor.findings import facts_of, restated
from tests.series import Session, alert_of, healthy, numbers, read, record, told
from tests.watched import Program, until


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "PERIOD", 0.002)
    monkeypatch.setattr(writer, "_LOCK_SECONDS", 0.01)
    monkeypatch.setattr(reader, "_WRITE_SECONDS", 0.002)
    return tmp_path / "a #1?%20 é.loupe"


@pytest.fixture
def program():
    with closing(Program()) as started:
        yield started


def nan_at(step):
    return alert_of("nan", "critical", "activations/m", step, "m made NaN in step ", step)


def in_stretches(path, count, steps=20):
    for first in range(0, count * steps, steps):
        record(path, range(first, first + steps))


def test_figures_are_numpys(path):
    values = np.random.default_rng(0).normal(size=(5, 20, 30))
    with tensorloupe.Inspector().start(record=path) as inspector:
        for each in values:
            inspector.inspect_gradients(inspector.inspect_tensor(each, "fc.weight"), 2 * each)
    history = read(path)
    assert (history.names, numbers(history)) == (("fc.weight", "gradients/fc.weight"), [*range(5)])
    flat = values.reshape(5, -1)
    norms = np.linalg.norm(flat, axis=1)
    np.testing.assert_allclose(history.figures["l2_norm"], [norms, 2 * norms])
    np.testing.assert_allclose(history.figures["max_abs"][0], abs(flat).max(1))
    changes = np.linalg.norm(np.diff(flat, axis=0), axis=1) / norms[:-1]
    np.testing.assert_allclose(history.figures["rel_change"][0], [np.nan, *changes])
    assert history.estimated == (False, False)


@pytest.mark.parametrize("name", ["'); DROP TABLE series; --", "a\0b", "<b>é\n", ""])
def test_a_name_is_data(path, name):
    alert = alert_of("nan", "critical", name, 1, f"{name} broke in step ", 1)
    Session(path).add(healthy(range(2), 1), alert, names=[name]).close()
    assert (read(path).names, read(path).findings) == ((name,), (alert,))


def test_a_name_that_is_no_unicode_is_escaped(path):
    assert not Session(path).add(healthy([0], 1), names=["a\udc80"]).close().trouble.sentences
    assert read(path).names == ("a\\udc80",)


def test_such_a_name_is_escaped_in_an_alert_too(path):
    record(path, [0], alert_of("nan", "critical", "a\udc80", 0, "a\udc80 broke in step ", 0))
    assert read(path).findings[0].message == "a\\udc80 broke in step 0."


def test_each_rank_has_a_file_and_folders_are_made(tmp_path):
    for rank in 0, 1:
        Session(tmp_path / "new" / "run.loupe", rank).add(healthy([rank])).close()
    assert [numbers(read(tmp_path / "new" / n)) for n in ("run.loupe", "run.1.loupe")] == [[0], [1]]


def test_a_killed_job_leaves_one_file_that_reads_anywhere(program, tmp_path):
    program.run(f"""
        import tensorloupe, threading, itertools, time
        inspector = tensorloupe.Inspector().start(record={str(tmp_path / "run.loupe")!r})
        def train():
            for step in itertools.count():
                inspector.inspect_tensor([float("nan") if step == 7 else step], "x")
                time.sleep(0.005)
        threading.Thread(target=train).start()
    """)
    until(lambda: len(read(tmp_path / "run.loupe").steps) > 20)
    seen = numbers(read(tmp_path / "run.loupe"))
    program.kill()
    (folder := tmp_path / "elsewhere").mkdir()
    shutil.copy(tmp_path / "run.loupe", copy := folder / "no-suffix")
    copy.chmod(0o444), folder.chmod(0o555)
    history = read(copy)
    assert numbers(history)[: len(seen)] == seen == [*range(len(seen))]
    assert told(history)[0] == ("nan", 7, "x")
    assert [*folder.iterdir()] == [copy]


def test_a_job_killed_inside_a_write_is_read_untouched_and_then_continued(path, program):
    record(path, range(50))
    program.run(f"""
        import sqlite3
        db = sqlite3.connect({str(path)!r})
        db.execute("PRAGMA cache_size = 1")
        db.execute("INSERT INTO stretches VALUES (NULL, 1, randomblob(1000000))")
    """)
    program.kill()
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    assert len(before) == 2
    assert (numbers(read(path)), told(read(path))) == ([*range(50)], [])
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
    assert not record(path, range(50, 60)).trouble.sentences
    assert numbers(read(path)) == [*range(60)]


def test_it_is_followed_while_it_is_written(path):
    session, feed = Session(path), feed_of([str(path)])
    assert numbers(feed.measure(Job())) == []
    for first in range(0, 1000, 10):
        session.add(healthy(range(first, first + 10)))
        assert not feed.measure(Job()).findings
    session.close()
    assert numbers(feed.measure(Job())) == [*range(1000)]
    assert list(feed.updates(Job())) == []


def test_another_programs_lock_only_delays_rows(path, monkeypatch):
    session, tries, write = Session(path), [], writer.Recorder._write
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN").execute("SELECT * FROM sessions").fetchall()
        monkeypatch.setattr(writer.Recorder, "_write", lambda *a: tries.append(1) or write(*a))
        session.add(healthy(range(10)), nan_at(3))
        until(lambda: len(tries) > 2)
    assert not session.close().trouble.sentences
    assert (numbers(read(path)), read(path).findings) == ([*range(10)], (nan_at(3),))


@pytest.mark.skipif(os.name != "posix", reason="It limits the size of files.")
def test_a_full_disk_warns_once_and_rows_follow_when_there_is_room(program, tmp_path):
    program.run(f"""
        import resource, time, numpy as np, tensorloupe
        inspector = tensorloupe.Inspector().start(record={str(tmp_path / "run.loupe")!r})
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (6 * 4096, usual[1]))
        for step in range(500):
            inspector.inspect_tensor(np.random.rand(4), "x")
        while not inspector._trouble.sentences:
            time.sleep(0.01)
    """)
    assert len(read(tmp_path / "run.loupe").steps) < 500
    program.run("resource.setrlimit(resource.RLIMIT_FSIZE, usual)")
    status, err = program.finish()
    assert (status, err.count("\n"), "run.loupe could not be written" in err) == (0, 1, True)
    assert numbers(read(tmp_path / "run.loupe")) == [*range(500)]


def test_a_job_that_counts_from_zero_again_follows_on(path):
    record(path, range(1000))
    record(path, range(10), nan_at(5))
    history = read(path)
    assert numbers(history) == [*range(1010)]
    assert history.figures["mean"][0, 998:1002] == pytest.approx([998e-9, 999e-9, 0, 1e-9])
    assert (told(history)[0], history.findings[1]) == (("restart", 1000), nan_at(1005))


def test_the_steps_in_an_alerts_words_follow_on_too(path):
    record(path, range(1000))
    record(
        path, range(10), alert_of("drift", "warning", "w", 2, "By 7 between steps ", 2, " and ", 9)
    )
    assert read(path).findings[1].message == "By 7 between steps 1,002 and 1,009."


def test_a_name_is_never_taken_for_a_step_a_sentence_or_evidence(path):
    name = "The step 3. Its evidence is in a.evidence-1.safetensors. b, c"
    record(path, range(10))
    with tensorloupe.Inspector().start(record=path) as inspector:
        inspector.inspect_tensor([np.nan], name)
    history = read(path)
    assert history.findings[0].message.startswith(f"Step 10: {name} holds 1 NaN value, at [0].")
    assert history.story == f"From step 0 to 10, {name} holds 1 NaN value at step 10."
    assert named_by(history.findings[0], path) is None


@pytest.mark.parametrize("name", ["../a.safetensors", "/a.safetensors", "..", "\0.safetensors"])
def test_evidence_is_only_looked_for_beside_the_recording(path, name):
    record(path, range(9), restated(nan_at(5), facts_of(nan_at(5)).with_evidence(name)))
    assert named_by(read(path).findings[0], path) is None


def test_the_evidence_of_a_fault_that_the_job_went_back_from_is_still_found(path):
    name = "run.evidence-90.safetensors"
    record(path, range(100), restated(nan_at(90), facts_of(nan_at(90)).with_evidence(name)))
    record(path, range(50, 70))
    (restart,) = read(path).findings
    assert named_by(restart, path) == path.with_name(name)


@pytest.mark.parametrize("facts", ["{", "{}", "[]", '{"headline": [[]], "detail": []}'])
def test_damaged_facts_cost_only_their_alert(path, facts):
    record(path, range(9), nan_at(3), nan_at(5))
    execute(path, f"UPDATE alerts SET facts = '{facts}' WHERE step = 3")
    assert told(read(path)) == [("nan", 5, "activations/m"), ("unreadable", None)]


def test_a_job_that_goes_back_keeps_its_numbers_and_tells_of_the_fault(path):
    record(path, range(100), nan_at(90))
    record(path, range(50, 70))
    history = read(path)
    assert (numbers(history), told(history)) == ([*range(70)], [("restart", 50)])
    assert "m made NaN in step 90." in history.findings[0].message
    assert history.story.endswith("went back to step 50 after a fault at step 90.")


def test_a_follower_starts_over_with_a_new_file(path):
    record(path, range(10))
    (feed := feed_of([str(path)])).measure(Job())
    path.unlink()
    assert (len(feed.measure(Job()).steps), "deleted" in feed.ended) == (10, True)
    record(path, range(3))
    assert (numbers(feed.measure(Job())), feed.ended) == ([0, 1, 2], "")


def execute(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for statement in statements:
            database.execute(statement)


OBSTACLES = {
    "text": lambda path: path.write_text("my notes"),
    "database": lambda path: execute(path, "CREATE TABLE mine (x)"),
    "newer": lambda path: (record(path, [0]), execute(path, "PRAGMA user_version = 1000")),
    "cut off": lambda path: (record(path, range(500)), os.truncate(path, 6 * 4096)),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_file_that_cannot_be_continued_is_left_alone(path, obstacle):
    OBSTACLES[obstacle](path)
    before = path.read_bytes()
    session = record(path, range(3))
    (sentence,) = session.trouble.sentences
    assert path.read_bytes() == before and str(session.recorder.path) in sentence
    assert numbers(read(path.with_stem(f"{path.stem}-2"))) == [0, 1, 2]


def test_jobs_that_run_at_once_get_a_file_each(path):
    first = Session(path).add(healthy(range(5)))
    for number in 2, 3:
        (sentence,) = record(path, range(10 * number)).trouble.sentences
        assert f"-{number}.loupe: Another job is writing {path}" in sentence
    first.add(healthy(range(5, 10))).close()
    files = [path, *(path.with_stem(f"{path.stem}-{number}") for number in (2, 3))]
    assert sorted(path.parent.iterdir()) == sorted(files)
    for file, steps in zip(files, (10, 20, 30), strict=True):
        assert (numbers(read(file)), told(read(file))) == ([*range(steps)], [])


@pytest.mark.skipif(os.name != "posix", reason="It forks, and makes a link.")
def test_a_job_owns_its_file_until_it_is_killed_whatever_its_workers_do(program, tmp_path):
    path, link = tmp_path / "run.loupe", tmp_path / "link.loupe"
    (worker,) = program.run(f"""
        import os, pathlib, signal, tensorloupe
        inspector = tensorloupe.Inspector().start(record={str(path)!r})
        [file.read_bytes() for file in pathlib.Path({str(tmp_path)!r}).glob(".*.lock")]
        ready, tell = os.pipe()
        if not (worker := os.fork()):
            os.write(tell, b".")
            signal.pause()
        os.read(ready, 1)
        print(worker)
    """)
    try:
        link.symlink_to(path)
        assert record(link, range(3)).recorder.path.name == "link-2.loupe"
        program.kill()
        assert record(path, range(3)).recorder.path == path
    finally:
        os.kill(int(worker), signal.SIGKILL)


def test_a_path_that_cannot_be_written_warns(path):
    path.write_text("a file, not a folder")
    (sentence,) = record(path / "run.loupe", range(3)).trouble.sentences
    assert sentence.startswith("Nothing is recorded")


def test_it_is_known_by_content(path):
    OBSTACLES["database"](path)
    assert not is_recording(Source.of(path))
    record(other := path.with_name("run.db"), [0])
    assert numbers(read(other)) == [0]
    with pytest.raises(Error, match=r"is a recording.*tensorloupe history"):
        tensorloupe.open(other)


def test_damage_loses_only_what_it_hits(path):
    in_stretches(path, 30)
    whole, outcomes = path.read_bytes(), set()
    starts = range(0, len(whole), 4096)
    holes = (whole[: at + 100 * (not at)] + b"\xff" * 3000 + whole[at + 3100 :] for at in starts)
    for data in [*holes, *(whole[: at + 1000] for at in starts)]:
        path.write_bytes(data.ljust(len(whole) * (len(data) > len(whole) - 200), b"\0"))
        try:
            history = read(path)
        except Error as error:
            assert "too damaged" in str(error)
            outcomes.add("refused")
            continue
        if history.names:
            means = history.figures["mean"]
            np.testing.assert_allclose(means[0], np.array(numbers(history)) * 1e-9)
        assert len(history.steps) == 600 or ("unreadable", None) in told(history)
        outcomes.add("partial" if 0 < len(history.steps) < 600 else "other")
    assert outcomes >= {"refused", "partial"}


def test_steps_after_a_damaged_stretch_are_read(path):
    in_stretches(path, 3)
    bomb = zlib.compress(bytes(136 << 16)).hex()
    execute(path, f"UPDATE stretches SET points = x'{bomb}' WHERE session = 2")
    assert numbers(read(path)) == [*range(20), *range(40, 60)]
    assert ("unreadable", None) in told(read(path))
