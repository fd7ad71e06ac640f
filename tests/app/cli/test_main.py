import os
import signal
import sys
import threading

import numpy as np
import pytest

import tensorloupe
from tensorloupe.engine.job import Cancelled

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs pipes and signals as on POSIX")


def lines_for(path):
    return [
        ["ls", path],
        ["stats", path],
        ["check", path],
        ["show", path, "embed"],
        ["diff", path, path],
    ]


def test_version_and_help(cli):
    assert cli("--version") == (0, f"tensorloupe {tensorloupe.__version__}\n", "")
    for command in ("ls", "stats", "check", "show", "diff", "attach", "demo"):
        assert f"\n  {command} " in cli("-h").out
        assert cli(command, "--help").out.startswith(f"Usage: tensorloupe {command} ")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("stat model.pt --json", "Did you mean 'stats'?"),
        ("compare a.pt b.pt", "'compare' is not a command"),
        ("diff a.pt", "Missing argument 'B'"),
        ("ls a.pt --jsn", "--json"),
        ("ls a.pt b.pt", "extra argument"),
    ],
)
def test_a_wrong_command_line_is_one_line_of_trouble(cli, arguments, cause):
    status, out, err = cli(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err


def test_a_missing_source_is_one_line_that_names_it(cli, tmp_path):
    for arguments in lines_for(tmp_path / "lost.pt"):
        status, out, err = cli(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1) and "lost.pt" in err


def test_a_cut_off_source_prints_what_is_whole_and_is_trouble(cli, model, weights):
    model.write_bytes(model.read_bytes()[:-10])
    for arguments in lines_for(model):
        status, out, err = cli(*arguments)
        assert (status, err.count("\n")) == (2, 1) and out and model.name in err
    tensors = {t["name"]: t for t in cli("stats", model, "--json").document["tensors"]}
    assert tensors["embed"]["max"] == weights["embed"].max()
    assert "3 of 4 tensors" in cli("check", model).out
    assert cli("ls", model).out.count("cannot be read") == 1


@pytest.mark.parametrize("command", ["ls", "stats", "check", "diff"])
def test_any_filter_that_matches_nothing_is_trouble(cli, model, command):
    sources = [model] * (2 if command == "diff" else 1)
    status, out, err = cli(command, *sources, "--filter", "embed", "--filter", "bias")
    assert (status, out) == (2, "") and "matches 'bias'. Did you mean '*bias*'?" in err


@pytest.mark.parametrize("error", [MemoryError(), ZeroDivisionError("a\nb"), OSError(5, "I/O")])
def test_an_unexpected_error_is_trouble_and_not_a_difference(cli, model, monkeypatch, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("tensorloupe_app.cli.diff.compare", fail)
    status, out, err = cli("diff", model, model)
    assert (status, out, err.count("\n")) == (2, "", 1)


@posix_only
def test_ctrl_c_cancels_the_job_without_waiting_for_it(cli, model, monkeypatch):
    jobs, release = [], threading.Event()

    def stuck(snapshot, job, **options):
        jobs.append(job)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait()

    monkeypatch.setattr("tensorloupe_app.cli.scan_options.scan_snapshot", stuck)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert cli("stats", model) == (130, "", "")
    finally:
        release.set()
        signal.signal(signal.SIGINT, previous)
    with pytest.raises(Cancelled):
        jobs[0].check()


@posix_only
def test_a_closed_pipe_ends_it_quietly(spawn, save):
    process = spawn("ls", save({f"w{n}": np.zeros(1) for n in range(10_000)}))
    process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_an_ascii_locale_gets_stand_ins(spawn, save):
    process = spawn("ls", save({"é": np.zeros((2, 3))}), env={"PYTHONIOENCODING": "ascii"})
    out, err = process.communicate()
    assert (process.returncode, err) == (0, b"") and b"\\xe9" in out and b"2 x 3" in out


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("--help", {"numpy", "rich"}),
        ("ls M", {"numba", "h5py", "rich"}),
        ("show M embed", {"numba"}),
        ("diff M M", {"torch"}),
        ("stats M", {"torch", "tensorloupe.comparison.pipeline"}),
    ],
)
def test_a_command_imports_only_what_it_needs(spawn, model, arguments, unwanted):
    words = [model if word == "M" else word for word in arguments.split()]
    process = spawn(*words, python=["-X", "importtime"])
    imported = {line.split()[-1] for line in process.communicate()[1].decode().splitlines()}
    assert process.returncode == 0 and "click" in imported
    assert not imported & {"PySide6", "pyqtgraph", *unwanted}


def test_progress_is_drawn_on_a_terminal_only(cli, model, monkeypatch):
    from tensorloupe_app.cli import progress, scan_options

    drawn, scan = threading.Event(), scan_options.scan_snapshot

    def slow(snapshot, job, **options):
        job.done, job.total = 1, 4
        drawn.wait(30)
        return scan(snapshot, job, **options)

    def watch(content, write=sys.stderr.write):
        if "25%" in content:
            drawn.set()
        return write(content)

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    assert cli("stats", model).err == ""
    monkeypatch.setattr(scan_options, "scan_snapshot", slow)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(sys.stderr, "write", watch)
    outcome = cli("stats", model, "--json")
    assert drawn.is_set() and "Measuring" in outcome.err and outcome.document["tensors"]


def test_an_error_that_ctrl_c_caused_is_ctrl_c(cli, model, monkeypatch):
    def fail(*arguments):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt as interrupt:
            raise SystemError("returned a result with an exception set") from interrupt

    monkeypatch.setattr("tensorloupe_app.cli.diff.compare", fail)
    assert cli("diff", model, model) == (130, "", "")
