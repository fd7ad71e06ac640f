from pathlib import Path

import numpy as np
import pytest
import torch

from tensorloupe.api.sources import open_source
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.history.run import Run


@pytest.fixture
def opened():
    return []


@pytest.fixture
def run(tmp_path, opened):
    def opener(source):
        opened.append(source.path.stem)
        return open_source(source)

    return Run([str(tmp_path)], opener)


def assert_same(history, expected):
    assert history.steps == expected.steps and history.findings == expected.findings
    for key, values in expected.figures.items():
        np.testing.assert_array_equal(history.figures[key], values)


def test_figures_are_numpys(run, write_step, weights_at):
    for step in (1, 2, 3):
        write_step(step)
    history = run.measure(Job())
    for row, name in enumerate(history.names):
        w = np.array([weights_at(step)[name].ravel() for step in (1, 2, 3)], np.float64)
        norms = np.linalg.norm(w, axis=1)
        expected = {
            "l2_norm": norms,
            "rel_change": [np.nan, *np.linalg.norm(np.diff(w, axis=0), axis=1) / norms[:-1]],
            "changed_count": [np.nan, *(w[1:] != w[:-1]).sum(1)],
            "max_abs": np.abs(w).max(1),
            "zero_count": (w == 0).sum(1),
            **{key: getattr(w, key)(1) for key in ("mean", "std", "min", "max")},
        }
        for key, values in expected.items():
            np.testing.assert_allclose(history.figures[key][row], values, rtol=1e-10)


def test_following_measures_only_what_is_new(run, opened, write_step, history_of, tmp_path):
    for step in (1, 2, 3):
        write_step(step)
    first, *_, last = run.updates(Job())
    assert all(step.pending for step in first.steps) and not any(s.pending for s in last.steps)
    assert opened == ["step_1", "step_2", "step_3"]
    assert list(run.updates(Job())) == [] and len(opened) == 3
    write_step(4)
    assert_same(list(run.updates(Job()))[-1], history_of(tmp_path))
    assert sorted(opened[3:]) == ["step_3", "step_4"]


@pytest.mark.parametrize("share", [0, 0.01, 0.7])
def test_a_half_written_step_is_marked_and_measured_once_whole(
    run, write_step, history_of, tmp_path, share
):
    paths = [write_step(step) for step in (1, 2, 3, 4)]
    whole = paths[1].read_bytes()
    paths[1].write_bytes(whole[: int(share * len(whole))])
    history = run.measure(Job())
    assert [bool(step.problem) for step in history.steps] == [False, True, False, False]
    assert [(f.kind, f.step) for f in history.findings] == [("unreadable", 2)]
    assert np.isfinite(history.figures["rel_change"][:, 2:]).all()
    paths[1].write_bytes(whole)
    assert_same(run.measure(Job()), history_of(tmp_path))
    assert not run.history.findings


def test_a_rewritten_step_is_measured_again(run, write_step, weights_at, history_of, tmp_path):
    for step in (1, 2, 3):
        write_step(step)
    run.measure(Job())
    write_step(2, {name: w.astype(np.float64) * np.nan for name, w in weights_at(2).items()})
    assert_same(run.measure(Job()), history_of(tmp_path))
    assert run.history.findings[0].kind == "nan"


def test_deleted_steps_keep_their_figures(run, write_step):
    paths = [write_step(step) for step in (1, 2)]
    before = run.measure(Job())
    for path in paths:
        path.unlink()
    assert [step.source for step in run.measure(Job()).steps] == [None, None]
    write_step(3)
    history = run.measure(Job())
    assert "deleted" in history.steps[0].problem and not history.findings
    np.testing.assert_array_equal(history.figures["l2_norm"][:, :2], before.figures["l2_norm"])
    assert np.isnan(history.figures["rel_change"][:, 2]).all()
    assert list(run.updates(Job())) == []


def test_a_step_deleted_while_the_run_is_measured_costs_only_itself(tmp_path, write_step):
    paths = [write_step(step) for step in (1, 2, 3, 4)]

    def opener(source):
        if source.path == paths[1]:
            paths[0].write_bytes(b"")
            paths[2].unlink()
        return open_source(source)

    history = Run([str(tmp_path)], opener).measure(Job())
    assert np.isfinite(history.figures["l2_norm"]).all(0).tolist() == [True, True, False, True]
    assert np.isfinite(history.figures["rel_change"]).all(0).tolist() == [False] * 3 + [True]


def test_a_file_that_is_saved_over_and_over_gives_a_step_each_time(run, tmp_path):
    for step in (10, 200, 3000):
        torch.save({"w": torch.ones(step), "step": step}, tmp_path / "last.pt")
        history = run.measure(Job())
    assert history.figures["count"].tolist() == [[10, 200, 3000]]
    assert [step.source is None for step in history.steps] == [True, True, False]


def test_a_cancelled_run_goes_on_where_it_was(run, opened, write_step, history_of, tmp_path):
    for step in (1, 2, 3):
        write_step(step)
    job = Job()
    with pytest.raises(Cancelled):
        for _ in run.updates(job):
            job.cancel()
    assert_same(run.measure(Job()), history_of(tmp_path))


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="Open files cannot be counted.")
def test_a_long_run_keeps_no_files_open(tmp_path, write_step):
    for step in range(300):
        write_step(step, {"w": np.full((2, 2), 1 + step / 1000)})
    counts, snapshots = [], []

    def opener(source):
        counts.append(len(list(Path("/dev/fd").iterdir())))
        snapshots.append(open_source(source))  # Kept, so that only `close` can free its file.
        return snapshots[-1]

    assert len(Run([str(tmp_path)], opener).measure(Job()).steps) == len(counts) == 300
    assert max(counts) <= counts[1] + 1
