"""The commands, with their arguments, flags, exit statuses and environment variables."""

import re
import tomllib
from pathlib import Path

import click
import numpy as np
import pytest

from tensorloupe import Inspector
from tensorloupe.checks.thresholds import KINDS, SETTABLE
from tensorloupe.engine.cache import database
from tensorloupe.engine.pool import thread_count
from tensorloupe.report.export.casts import SHORT_NAMES
from tensorloupe.report.export.writer import TARGETS
from tensorloupe_app.cli import commands, window, windowed
from tensorloupe_app.cli.main import run
from tests.promises.pinning import assert_promised

ROOT = Path(__file__).parents[2]


def lines_of(title, command):
    yield title
    position = 0
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            position += 1
            names, traits = [f"argument {position}"], ["required" * parameter.required]
            traits += ["optional" * (not parameter.required), "repeated" * (parameter.nargs < 0)]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
            value = "takes a number" if parameter.type is click.FLOAT else "takes text"
            traits = ["no value" if parameter.is_flag else value]
            traits += ["required" * parameter.required, "repeated" * parameter.multiple]
        for name in names:
            yield f"{title} {name}: {', '.join(filter(None, traits))}"
            yield from (
                f"{title} {name} = {each}" for each in getattr(parameter.type, "choices", ())
            )


def offered():
    group = commands.tensorloupe
    context = click.Context(group)
    yield from lines_of("tensorloupe", group)
    yield from lines_of("tensorloupe", window.command)
    yield from lines_of("tensorloupe-gui", windowed.command)
    for name in group.list_commands(context):
        yield from lines_of(name, group.get_command(context, name))
    yield from (f"any --threshold = {name}" for name in SETTABLE)
    yield from (f"any --ignore = {kind}" for kind in KINDS)
    yield from (f"export argument 2 ends in {suffix}" for suffix in TARGETS)
    yield from (f"export --cast {short} is {name}" for short, name in SHORT_NAMES.items())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    yield from (f"program {name}" for name in project["scripts"] | project["gui-scripts"])
    for folder in ("core", "app"):
        for path in (ROOT / folder).rglob("*.py"):
            names = re.findall(r"TENSORLOUPE_[A-Z_]+", path.read_text("utf-8"))
            yield from (f"variable {name}" for name in names)


def test_the_commands_offer_what_was_promised_and_nothing_else():
    assert_promised(list(offered()), "commands.txt")


def test_the_manual_has_every_command_flag_and_variable():
    manual = (ROOT / "docs" / "reference" / "commands.md").read_text("utf-8")
    words = set(re.findall(r"--[a-z-]+|TENSORLOUPE_\w+", " ".join(offered())))
    words |= {f"tensorloupe {name}" for name in commands.tensorloupe.list_commands(None)}
    assert not {word for word in words if not re.search(rf"{word}(?![\w-])", manual)}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    w = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    made = {"a": w, "half": w.astype(np.float16), "other": w + 1, "nan": w * np.nan, "big": w * 1e9}
    for name, values in made.items():
        np.savez(name, weight=values)
    np.savez("cut", first=w, second=w)
    Path("cut.npz").write_bytes(Path("cut.npz").read_bytes()[:700])


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("status", "line"),
    [
        (0, "--version"),
        (0, "-h"),
        (0, "diff -h"),
        (0, "diff --help"),
        (0, "diff a.npz a.npz --strict"),
        (0, "diff a.npz half.npz"),
        (0, "diff a.npz other.npz --atol 1.5"),
        (0, "check big.npz"),  # A warning.
        (0, "stats nan.npz"),
        (0, "show nan.npz weight"),
        (0, "history a.npz nan.npz"),
        (0, "export a.npz out.hdf5"),
        (0, "attach --list"),
        (1, "diff a.npz other.npz"),
        (1, "diff a.npz half.npz --strict"),
        (1, "check nan.npz"),
        (1, "export big.npz out.npz --cast float16"),
        (2, "ls lost.npz"),
        (2, "ls cut.npz"),
        (2, "diff a.npz cut.npz"),
        (2, "check a.npz --filter nothing"),
        (2, "check a.npz --no-such-flag"),
        (2, "attach"),
    ],
)
def test_scripts_can_rely_on_the_exit_status(status, line):
    assert run(line.split()) == status


@pytest.mark.parametrize(("ending", "status"), [(KeyboardInterrupt, 130), (BrokenPipeError, 141)])
def test_ctrl_c_and_a_closed_pipe_exit_as_a_shell_reports_them(monkeypatch, ending, status):
    def end(_):
        raise ending

    monkeypatch.setattr("tensorloupe_app.cli.streams.write", end)
    assert run(["cache"]) == status


def test_the_variables_mean_what_was_promised(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORLOUPE_THREADS", "3")
    assert thread_count() == 3

    monkeypatch.setenv("TENSORLOUPE_LIVE_DIR", "processes")
    with Inspector().start(name="run"):
        assert list(Path("processes").iterdir())

    monkeypatch.setenv("TENSORLOUPE_CACHE", "results")
    assert database.is_on() and database.location().parent == Path("results").absolute()
    monkeypatch.setenv("TENSORLOUPE_CACHE", "off")
    assert not database.is_on()
