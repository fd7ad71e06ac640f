import os
import shutil
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")


@pytest.mark.parametrize(
    "odd", ["a b", "模型 ß", "a[1]*?{x}", "-a", os.fsdecode(b"\xff"), "\x1b[2J\n"]
)
def test_every_command_takes_any_path(cli, model, tmp_path, monkeypatch, odd):
    monkeypatch.chdir(tmp_path)
    Path(odd).mkdir()
    a, b = (shutil.copy(model, Path(odd, f"step_{step}.safetensors")) for step in (1, 2))
    for arguments in (
        ["ls", "--", a],
        ["stats", "--", a],
        ["show", "--", a, "embed"],
        ["history", "--", odd],
        ["export", "--", a, f"{odd}.h5"],
        ["diff", "--html", f"{odd}.html", "--", b, f"{odd}.h5"],
    ):
        status, out, err = cli(*arguments)
        assert (status, err) == (0, "") and "\x1b" not in out
    assert Path(f"{odd}.html").exists()


def test_a_path_that_begins_with_a_dash_gets_a_way_out(cli):
    assert "Put -- before a path" in cli("ls", "-model.pt").err
    assert "Put --" not in cli("ls", "--jsn").err


def test_an_output_that_cannot_be_written_is_refused_before_any_work(cli, tmp_path):
    for out in (tmp_path / "lost" / "out.npz", tmp_path, "/dev/full"):
        for arguments in (
            ["export", "a.pt", out],
            ["diff", "a.pt", "b.pt", "--html", out],
            ["a.pt", "--screenshot", out],
        ):
            status, _, err = cli(*arguments)
            assert status == 2 and err.startswith(f"tensorloupe: {out} cannot be written: ")
    assert "The path is empty" in cli("export", "a.pt", "").err


def test_a_tilde_that_the_shell_left_is_the_home_folder(cli, model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cli("diff", model, model, "--html=~/report.html").status == 0
    assert {path.name for path in tmp_path.iterdir()} == {model.name, "report.html"}


def test_a_run_that_the_system_refuses_is_named_as_any_source_is(cli):
    assert cli("history", "a" * 300).err == cli("ls", "a" * 300).err


def test_a_stray_url_loses_its_secrets_and_nothing_else(cli):
    err = cli("ls", "a.pt", "https://me:word@example.invalid/b.pt?key=secret").err
    assert "(https://example.invalid/b.pt)." in err


@pytest.mark.parametrize(("suffix", "end"), [("png", b"IEND\xaeB`\x82"), ("svg", b"</svg>\n")])
def test_a_screenshot_goes_to_a_path_that_is_no_valid_text(spawn, tmp_path, suffix, end):
    out = tmp_path / os.fsdecode(b"\xff." + suffix.encode())
    assert spawn("--screenshot", out).wait(120) == 0
    assert out.read_bytes().endswith(end)
