"""Signals, and streams that fail: each needs a process of its own."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and /dev/full")


def command(arguments, setting="", **streams):
    """Runs the command after some Python that sets the scene, with buffered streams."""
    code = "\n".join(
        [
            "import os, signal, sys, time",
            "signal.signal(signal.SIGINT, signal.default_int_handler)",
            dedent(setting),
            "from tensorloupe_app.cli.main import main",
            "main()",
        ]
    )
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | {"PYTHONUNBUFFERED": "", "TERM": "xterm"},
        text=True,
        timeout=120,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
    )


@pytest.mark.parametrize(
    ("module", "line"),
    [("click", "history --follow ."), ("numpy", "history --follow ."), ("PySide6", "demo")],
)
def test_ctrl_c_during_an_import_is_no_failure_and_leaves_nothing(tmp_path, module, line):
    setting = f"""
        os.chdir({str(tmp_path)!r})
        os.environ["TMPDIR"] = {str(tmp_path)!r}
        class Finder:
            def find_spec(name, *_):
                if name == {module!r}:
                    sys.meta_path.remove(Finder)
                    try:
                        signal.raise_signal(signal.SIGINT)
                    except KeyboardInterrupt:
                        raise ImportError("as numpy's C code does")
        sys.meta_path.insert(0, Finder)
    """
    done = command(line.split(), setting)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")
    assert not list(tmp_path.glob("tensorloupe*"))


def signalled_while_writing(name):
    return f"""
        from tensorloupe.report.export import writer
        read = writer._read
        def signalled(array, most, job):
            os.kill(os.getpid(), signal.{name})
            while signal.getsignal(signal.{name}) != signal.SIG_IGN:
                job.check()
                time.sleep(0.01)
            return read(array, most, job)
        writer._read = signalled
    """


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", -15), ("SIGHUP", -1)])
def test_an_export_that_is_stopped_leaves_nothing(model, tmp_path, name, status):
    setting = "\n        signal.signal(signal.SIGHUP, signal.SIG_DFL)"
    done = command(["export", model, tmp_path / "out.npz"], setting + signalled_while_writing(name))
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (status, "", [model])


def test_what_a_killed_export_leaves_is_cleared_by_the_next(cli, model, tmp_path):
    command(["export", model, tmp_path / "out.npz"], signalled_while_writing("SIGKILL"))
    assert len(list(tmp_path.glob(".*.part"))) == 1
    assert cli("export", model, tmp_path / "other.npz").status == 0
    assert set(tmp_path.iterdir()) == {model, tmp_path / "other.npz"}


def test_a_hangup_is_not_heard_under_nohup(model, tmp_path):
    setting = "\n        signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    out = tmp_path / "out.npz"
    done = command(["export", model, out], setting + signalled_while_writing("SIGHUP"))
    assert done.returncode == 0 and out.exists()


def test_ctrl_c_as_the_bar_appears_gives_the_cursor_back(model):
    setting = """
        from tensorloupe_app.cli import scan_options
        scan_options.scan_snapshot = lambda *_, **__: time.sleep(100)
        def write(text, write=sys.stderr.write):
            write(text)
            if "?25l" in text:
                signal.raise_signal(signal.SIGINT)
        sys.stderr.write, sys.stderr.isatty = write, lambda: True
    """
    done = command(["stats", model], setting)
    assert done.returncode == 130 and done.stderr.rindex("?25h") > done.stderr.rindex("?25l")


def test_a_full_disk_is_trouble_on_either_stream(model):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        printing = command(["ls", model], stdout=full)
        complaining = command(["ls", "lost.pt"], stderr=full)
    assert (printing.returncode, complaining.returncode) == (2, 2)
    wanted = "tensorloupe: Standard output cannot be written: no space left on device.\n"
    assert printing.stderr == wanted


def test_a_closed_stream_changes_neither_the_status_nor_the_other_stream(model):
    assert command(["ls", model], preexec_fn=lambda: os.close(1)).returncode == 0
    done = command(["ls", "lost.pt"], preexec_fn=lambda: os.close(2))
    assert (done.returncode, done.stdout) == (2, "")
