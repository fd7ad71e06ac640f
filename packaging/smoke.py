"""Check a bundle: `python packaging/smoke.py FOLDER`, in the environment that it was built from.

It runs with no environment but an empty home, and must do as the install beside this Python does.
"""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tensorloupe

_FIXTURES = Path(__file__).resolve().parents[1] / "tests/fixtures"
_SOURCES = (
    "deepspeed/zero3",
    "flax/train_state.msgpack",
    "gguf/tiny-00001-of-00003.gguf",
    "keras/model.keras",
    "nnef/tract.nnef.tgz",
    "orbax/standard",
    "pickle/arrays.joblib",
)
_INSTALLED = Path(sys.executable).with_name("tensorloupe")


class _Empty(BaseHTTPRequestHandler):
    """A web server, Hub and S3 that hold nothing. Being told so takes the whole client."""

    def do_GET(self) -> None:
        self.send_error(404)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass


def expect(holds: object, claim: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


def run(program: Path, *arguments: object, **settings: str) -> tuple[int, str, str]:
    home = Path(f"home of {program.parent.name}").absolute()
    env = {"HOME": str(home), "LANG": "C.UTF-8", "TENSORLOUPE_CACHE": "off", **settings}
    command = [program, *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    return done.returncode, done.stdout, done.stderr


def agrees(program: Path, status: int, *arguments: object, **settings: str) -> None:
    got, wanted = (run(each, *arguments, **settings) for each in (program, _INSTALLED))
    if got != wanted or got[0] != status:
        print(f"The bundle: {got}\nThe install: {wanted}")
    expect(got == wanted and got[0] == status, " ".join(map(str, arguments)))


def check_contents(folder: Path) -> None:
    def source(package: Path) -> dict[Path, bytes]:
        return {path.relative_to(package): path.read_bytes() for path in package.rglob("*.py")}

    held = source(folder / "_internal/tensorloupe")
    expect(held == source(Path(tensorloupe.__path__[0])), "it holds the source that seals caches")
    for platform in ("xcb", "wayland"):
        plugins = folder.glob(f"_internal/PySide6/Qt/plugins/platforms/libq{platform}*")
        expect(any(plugins), f"it holds Qt's {platform} plugin")
    helped = run(folder / "tensorloupe-gui", "--help")[1]
    expect(helped.startswith("Usage: tensorloupe-gui"), "tensorloupe-gui starts")


def check_measuring(program: Path) -> None:
    def kernels() -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in Path().glob("*/.cache/*/kernels/*")}

    weight = np.random.default_rng(0).normal(size=(300, 200)).astype(np.float32)
    np.savez("a.npz", weight=weight)
    np.savez("b.npz", weight=weight + 0.01 * weight[::-1])
    run(program, "diff", "a.npz", "b.npz")
    kept = kernels()
    run(program, "diff", "a.npz", "b.npz", "--html", "report.html")
    expect(kept and kernels() == kept, "the first run keeps its kernels, and the second adds none")
    expect("weight" in Path("report.html").read_text("utf-8"), "it writes a report")
    agrees(program, 1, "diff", "a.npz", "b.npz", "--json")
    agrees(program, 0, "export", "a.npz", "a.safetensors", "--force")
    merged = (_FIXTURES / f"mergekit/{name}.safetensors" for name in ("base", "a", "b", "linear"))
    agrees(program, 0, "survey", *merged, "--json")
    for source in _SOURCES:
        agrees(program, 0, "ls", _FIXTURES / source, "--json")


def check_extras(program: Path) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Empty) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {"HF_ENDPOINT": url, "AWS_ENDPOINT_URL": url}
        settings |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "none")
        for source in (f"{url}/a.npz", "hf://owner/model", "s3://bucket/a.npz"):
            agrees(program, 2, "ls", source, **settings)
    agrees(program, 2, "stats", "a.npz", "--scheduler", "nonesuch://")


def check_window(program: Path) -> None:
    for arguments in (("a.npz", "b.npz"), ("demo", "--live")):
        status, _, said = run(program, *arguments, "--screenshot", f"{arguments[0]}.png")
        is_drawn = status == 0 and "Traceback" not in said and Path(f"{arguments[0]}.png").exists()
        expect(is_drawn, f"the window shows {' '.join(arguments)}" + ("" if is_drawn else said))


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        check_contents(folder)
        for check in (check_measuring, check_extras, check_window):
            check(folder / "tensorloupe")
