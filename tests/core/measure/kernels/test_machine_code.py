"""First runs and later ones, each in a new process, from a copy of the library."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorloupe
from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.measure.kernels.first_run import compiling
from tensorloupe.measure.kernels.machine_code import KeptCode

# Notes whether the program was told of compiling, and whether numba's compiler was imported.
WATCHED = """
import json, sys, numpy as np, tensorloupe
from tensorloupe.measure.kernels.first_run import compiling
told = []
compiling.set = lambda: told.append(1)
{}
print(json.dumps([result, bool(told), "numba.np.arraymath" in sys.modules]))
"""
TOY = """
from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.measure.toy_part import FACTOR

@kernel
def scaled(x):
    return FACTOR * x
"""


class Install:
    def __init__(self, folder):
        self.root, self.cache = folder / "install", folder / "cache"
        library = Path(tensorloupe.__file__).parent
        self.measure = shutil.copytree(library, self.root / "tensorloupe") / "measure"
        (self.measure / "toy.py").write_text(TOY)
        (self.measure / "toy_part.py").write_text("FACTOR = 2")

    def run(self, code):
        env = os.environ | {"NUMBA_CACHE_DIR": str(self.cache), "PYTHONPATH": str(self.root)}
        command = [sys.executable, "-B", "-c", WATCHED.format(code)]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    def scaled(self, value):
        """The toy kernel's result, and whether it was compiled."""
        code = f"from tensorloupe.measure.toy import scaled; result = scaled({value})"
        return tuple(self.run(code)[:2])

    def kept(self):
        return sorted((self.cache / "kernels").iterdir())


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_a_second_run_gives_the_same_figures_without_the_compiler(install, tmp_path):
    values = np.random.default_rng(0).normal(size=10_000).astype(np.float32)
    np.save(path := tmp_path / "w.npy", values)
    before = sorted(install.root.rglob("*"))
    code = f"result = tensorloupe.scan({str(path)!r}).to_dict()['tensors'][0]"
    (first, *at_first), (second, *later) = install.run(code), install.run(code)
    assert first == second and first["std"] == pytest.approx(values.std(dtype=float), rel=1e-12)
    assert (at_first, later) == ([True, True], [False, False])
    assert sorted(install.root.rglob("*")) == before  # So it may be read-only.
    names = [path.name for path in install.kept()]
    assert sum(".moments-" in name for name in names) == 1
    assert not any(".difference-" in name for name in names)


def test_each_type_is_compiled_when_first_met_and_kept_beside_the_others(install):
    outcomes = [install.scaled(value) for value in (3, 0.25, 4)]
    assert outcomes == [(6, True), (0.5, True), (8, False)]


def test_an_edit_to_what_a_kernel_is_made_of_replaces_its_code(install):
    assert install.scaled(3) == (6, True)
    (install.measure / "toy_part.py").write_text("FACTOR = 5")
    assert install.scaled(3) == (15, True)
    assert len(install.kept()) == 1


def test_damaged_code_is_never_run_and_is_replaced(install):
    install.scaled(3)
    (path,) = install.kept()
    code = bytearray(path.read_bytes())
    code[len(code) // 4] ^= 1
    path.write_bytes(code)
    assert [install.scaled(3), install.scaled(3)] == [(6, True), (6, False)]


def test_kernels_work_in_silence_with_nowhere_to_keep_them(install):
    install.cache.write_text("A file in the folder's place stops even the superuser.")
    assert install.scaled(3) == (6, True)


@pytest.mark.parametrize(
    "change",
    [
        "import numba.core.ccallback; del core.caching.NullCache",
        "del core.compiler.CompileResult._rebuild, core.compiler.CompileResult._reduce",
        "core.compiler.CompileResult._rebuild = core.compiler.CompileResult._reduce = lambda: 0",
        "del core.codegen.CPUCodegen.magic_tuple",
    ],
)
def test_a_numba_with_other_private_parts_compiles_every_time(install, change):
    install.scaled(3)
    code = f"from numba import core; {change}; from tensorloupe.measure.toy import scaled"
    assert install.run(f"{code}; result = scaled(3)")[:2] == [6, True]


def test_kernels_work_for_a_user_who_has_no_home(monkeypatch):
    pwd = pytest.importorskip("pwd")
    for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert kernel(lambda x: x + 1)(2) == 3


@pytest.mark.parametrize("step", ["_load", "_save"])
def test_an_error_that_nobody_expects_is_not_swallowed(monkeypatch, tmp_path, step):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(KeptCode, step, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        kernel(lambda x: x + 1)(2)


def test_compiling_is_over_when_it_fails():
    from numba.core.errors import TypingError

    with pytest.raises(TypingError):
        kernel(lambda x: x.missing)(1)
    assert not compiling.is_set()


def test_a_closure_is_refused_since_all_its_kind_would_share_one_name():
    factor = 2
    with pytest.raises(TypeError, match="closure"):
        kernel(lambda x: factor * x)
