"""The parts of the bundle that need no build. `make bundle` checks the rest on what it built."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import PySide6
import pytest

from tensorloupe import Error
from tensorloupe import open as open_source
from tensorloupe.system.extras import needs_extra
from tensorloupe_app.display import why_not_imported

PACKAGING = Path(__file__).parents[1] / "packaging"


def load(name):
    return runpy.run_path(str(PACKAGING / f"{name}.py"))


def test_the_recipe_does_not_shadow_the_library_of_its_name():
    ask = [sys.executable, "-c", "import packaging.version"]
    subprocess.run(ask, cwd=PACKAGING.parent, check=True)


@pytest.mark.parametrize(
    ("name", "arguments", "begins"),
    [
        ("tensorloupe", ["--version"], "tensorloupe 0."),
        ("tensorloupe-gui", ["--help"], "Usage: tensorloupe-gui"),
        (
            "tensorloupe",
            ["-P", "-m", "tensorloupe_app.cli.windowed", "-h"],
            "Usage: tensorloupe-gui",
        ),
    ],
)
def test_one_program_stands_in_for_each_script_and_child(tmp_path, name, arguments, begins):
    (tmp_path / name).write_bytes((PACKAGING / "start.py").read_bytes())
    said = subprocess.check_output([sys.executable, tmp_path / name, *arguments], text=True)
    assert said.startswith(begins)


def test_a_bundle_never_advises_an_install(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.raises(Error) as refusal:
        open_source("oci://bucket/model.pt")
    for said in (str(refusal.value), needs_extra("orbax"), why_not_imported(ImportError("x"))):
        assert "bundle" in said and "install" not in said.lower()


def test_notices_cover_what_is_inside_and_nothing_else():
    text = load("notices")["notices"]([np.__file__, PySide6.__file__])
    listed = re.findall(r"^  (\S+) ", text.partition("=" * 100)[0], re.MULTILINE)
    assert listed == ["numpy", "PySide6_Essentials", "Python"]
    for holder in ("NumPy Developers", "GNU LESSER GENERAL", "Unicode, Inc", "PYTHON SOFTWARE"):
        assert holder in text


def test_a_file_of_unknown_origin_stops_the_build(tmp_path):
    with pytest.raises(SystemExit, match="libstray"):
        load("notices")["notices"]([str(tmp_path / "libstray.so")])
