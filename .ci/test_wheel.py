"""What users get: the sdist, the wheel built from it, and that wheel in a clean environment.

`make test` runs this. A bare `pytest` does not, because it downloads every dependency.
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest
import torch
from PySide6.QtGui import QImage
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[1]
_PACKAGES = ("core/tensorloupe", "app/tensorloupe_app", "resources/tensorloupe_resources")

_WINDOW = """
import json
from PySide6.QtCore import QTimer
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication
import tensorloupe, tensorloupe_resources

def colours(image):
    return len({image.pixel(x, y) for x in range(image.width()) for y in range(image.height())})

def look():
    for window in QApplication.topLevelWidgets():
        if window.isVisible() and window.workspace.is_settled:
            icon = window.windowIcon().pixmap(32).toImage()
            tick = QImage(str(tensorloupe_resources.resource("tick.svg")))
            print(json.dumps([window.windowTitle(), colours(icon), colours(tick)]))
            window.close()

application = QApplication([])
timer = QTimer(interval=50, timeout=look)
timer.start()
tensorloupe.view("a.pt", "b.safetensors")
"""

_TYPED = """
import tensorloupe

with tensorloupe.open("a.pt") as snapshot:
    reveal_type(snapshot["weight"].stats().mean)
tensorloupe.misspelt
"""


def run(*command, status=0, cwd=None, **settings):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | settings
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist and the wheel."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A user's folder with two checkpoints, of which one tensor differs."""
    folder = tmp_path_factory.mktemp("home") / "a user"
    folder.mkdir()
    weight = torch.linspace(-1, 1, 600).reshape(20, 30)
    torch.save({"weight": weight, "bias": torch.ones(20)}, folder / "a.pt")
    save_file({"weight": weight + weight**2 / 4, "bias": torch.ones(20)}, folder / "b.safetensors")
    return folder


@pytest.fixture(scope="module")
def scripts(built, home):
    venv.create(home / "venv", symlinks=os.name != "nt")
    folder = Path(sysconfig.get_path("scripts", "venv", {"base": home / "venv"}))
    pip = (sys.executable, "-m", "pip", "--python", home / "venv")
    run(*pip, "install", "--no-compile", built[1], cwd=home)
    return folder


@pytest.fixture(scope="module")
def user(scripts, home):
    """Runs a program of the clean environment."""
    folders = {f"XDG_{kind}_HOME": str(home / kind) for kind in ("CACHE", "CONFIG", "STATE")}

    def call(program, *arguments, status=0):
        settings = folders | {"QT_QPA_PLATFORM": "offscreen"}
        return run(scripts / program, *arguments, status=status, cwd=home, **settings)

    return call


def test_the_wheel_holds_the_three_packages_whole_and_nothing_else(built):
    wanted = {
        path.relative_to((ROOT / package).parent).as_posix()
        for package in _PACKAGES
        for path in (ROOT / package).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    # The manual's folders are links into docs/, which rglob does not follow.
    wanted |= {
        f"tensorloupe_resources/manual/{path.relative_to(ROOT / 'docs').as_posix()}"
        for folder in ("guides", "images", "reference")
        for path in (ROOT / "docs" / folder).iterdir()
    }
    with zipfile.ZipFile(built[1]) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
    assert {f"{Path(package).name}/py.typed" for package in _PACKAGES} <= wanted


def test_the_sdist_holds_what_the_makefile_and_the_readme_name(built):
    with tarfile.open(built[0]) as sdist:
        held = {name.partition("/")[2] for name in sdist.getnames()}
    text = "".join((ROOT / name).read_text("utf-8") for name in ("Makefile", "README.md"))
    named = {word for word in re.findall(r"[\w./-]+", text) if (ROOT / word).is_file()}
    assert {word for word in named if not word.startswith("/")} <= held
    assert not [name for name in held if re.search(r"_cache/|__pycache__|^(build|dist)/", name)]


def test_it_compares_two_files_without_torch(user):
    assert "No module named 'torch'" in user("python", "-c", "import torch", status=1).stderr
    document = json.loads(
        user("tensorloupe", "diff", "a.pt", "b.safetensors", "--json", status=1).stdout
    )
    assert {pair["a"]: pair["max_abs"] for pair in document["pairs"]} == {"weight": 0.25, "bias": 0}


def test_it_writes_a_report(user, home):
    user("tensorloupe", "diff", "a.pt", "b.safetensors", "--html", "report.html", status=1)
    assert "weight" in (home / "report.html").read_text("utf-8")


def test_the_window_opens_on_two_files_with_its_icons(user):
    done = user("python", "-c", _WINDOW)
    title, icon_colours, tick_colours = json.loads(done.stdout)
    assert "a.pt" in title and "b.safetensors" in title
    assert icon_colours > 1 and tick_colours > 1
    assert "Traceback" not in done.stderr


def test_the_command_draws_the_window(user, home):
    done = user("tensorloupe", "a.pt", "b.safetensors", "--select=weight", "--screenshot=w.png")
    assert QImage(str(home / "w.png")).width() > 800
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("source", ["keras/model.keras", "gguf/tiny-00001-of-00003.gguf"])
def test_formats_that_take_another_library_open(user, source):
    listed = user("tensorloupe", "ls", ROOT / "tests/fixtures" / source, "--json")
    assert json.loads(listed.stdout)["tensors"]


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("cluster", ["stats", "a.pt", "--scheduler", "nonesuch://"]),
        ("orbax", ["ls", ROOT / "tests/fixtures/orbax/standard"]),
        ("remote", ["ls", "memory://a.npz"]),
    ],
)
def test_a_missing_extra_gives_a_command_for_this_environment(user, scripts, extra, arguments):
    said = user("tensorloupe", *arguments, status=2).stderr
    assert f'needs the {extra} extra; run `"{scripts / "python"}' in said


def test_a_type_checker_sees_the_types(scripts, home):
    (home / "typed.py").write_text(_TYPED, "utf-8")
    mypy = (sys.executable, "-m", "mypy", "--python-executable", scripts / "python")
    said = run(*mypy, "typed.py", status=1, cwd=home).stdout
    assert 'Revealed type is "float | None"' in said
    assert 'has no attribute "misspelt"' in said and "Found 1 error" in said
