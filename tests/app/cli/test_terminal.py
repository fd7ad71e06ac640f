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
