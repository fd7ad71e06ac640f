import numpy as np
import pytest

LONG = "model.decoder.layers.11.encoder_attention.output_projection.weight"


def test_colour_needs_a_terminal_and_yields_to_no_color(cli, model, terminal):
    assert "\x1b" not in cli("stats", model).out
    terminal(200, colour=True)
    assert "\x1b[" in cli("stats", model).out
    terminal(200)
    assert "\x1b" not in cli("stats", model).out


def test_a_pipe_gets_whole_rows_whatever_the_width(cli, save, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    assert len(cli("stats", save({LONG: np.ones(4)})).row(LONG)) == 7


@pytest.mark.parametrize("columns", [70, 80, 100, 130])
def test_a_narrow_terminal_keeps_names_whole_and_lines_within_it(cli, save, terminal, columns):
    values = np.random.default_rng(0).normal(size=(300, 300))
    a, b = save({LONG: values}, "a"), save({LONG: values + values.T / 2}, "b")
    terminal(columns)
    for out in (cli("stats", a).out, cli("diff", a, b).out):
        lines = [line for line in out.splitlines() if "safetensors" not in line]
        assert LONG in out and max(map(len, lines)) <= columns


def test_columns_that_are_left_out_are_named(cli, model, terminal):
    terminal(70)
    assert "Too narrow for: L2 norm." in cli("stats", model).out


@pytest.mark.parametrize("columns", [None, 30])
def test_names_stay_text(cli, save, terminal, columns):
    name = "[bold]\x1b]0;title\x07\nw"
    a, b = save({name: np.ones(2)}, "a"), save({name: np.full(2, np.nan)}, "b")
    if columns:
        terminal(columns)
    lines = ["ls", b], ["stats", b], ["check", b], ["show", b, name], ["diff", a, b]
    for arguments in lines:
        out = cli(*arguments).out
        assert r"[bold]\x1b]0;title\x07\nw" in out and "\x1b" not in out
    assert "\x1b" not in cli("ls", f"{b}::other").err


@pytest.mark.parametrize("columns", [40, 60])
def test_only_a_path_is_wider_than_a_very_narrow_terminal(cli, save, weights, terminal, columns):
    a, b = (save({n: w * step for n, w in weights.items()}, f"step_{step}") for step in (1, 2))
    terminal(columns)
    lines = ["ls", a], ["stats", a], ["diff", a, b], ["history", a, b], ["diff", "--help"]
    for arguments in (*lines, ["show", a, "embed", "--analyze"]):
        printed = [line for line in cli(*arguments).out.splitlines() if str(a.parent) not in line]
        assert len(max(printed, key=len)) <= columns, arguments


def test_a_narrow_terminal_keeps_the_title_of_a_table(cli, save, terminal):
    a, b = save({LONG: np.ones(3), "w": np.ones(2)}, "a"), save({"w": np.ones(2)}, "b")
    terminal(40)
    assert "Only in A" in cli("diff", a, b).out


def test_a_few_long_names_do_not_part_every_name_from_its_row(cli, save, terminal):
    terminal(60)
    out = cli("ls", save(dict.fromkeys(["a", "b", "c", "d", "w" * 50], np.ones(2))))
    assert out.row("a")[0] == "float64" and "w" * 50 in out.out.splitlines()


def test_names_that_the_encoding_lacks_stay_in_their_column(spawn, save):
    path = save(dict.fromkeys(["层.权重", "é", "w"], np.ones(2)))
    out = spawn("ls", path, env={"PYTHONIOENCODING": "cp1252"}).communicate()[0].decode("cp1252")
    rows = [line for line in out.splitlines() if "float64" in line]
    assert len(rows) == 3 and len({row.index("float64") for row in rows}) == 1
    assert r"\u5c42" in out and "é" in out


def test_a_dumb_terminal_gets_neither_colour_nor_a_bar(cli, model, terminal, monkeypatch):
    terminal(100, colour=True)
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    for name in ("_QUIET_SECONDS", "_POLL_SECONDS"):
        monkeypatch.setattr(f"tensorloupe_app.cli.progress.{name}", 0)
    status, out, err = cli("stats", model)
    assert (status, err) == (0, "") and "\x1b" not in out


def test_one_enormous_name_does_not_widen_every_row(cli, save):
    usual = dict.fromkeys("abc", np.ones(2))
    rows = [
        cli("ls", save(t)).out.splitlines()[4] for t in (usual, usual | {"w" * 100: np.ones(2)})
    ]
    assert rows[0] == rows[1]
