"""A training environment installs us with `--no-deps` and four packages."""

import tensorloupe
from tensorloupe.api.feeds import feed_of
from tensorloupe.api.spool import keep
from tensorloupe.engine.job import Job

# A refusal alone could be swallowed by a guard, so each is noted too.
ONLY_FOUR = """
import builtins, sys

ALLOWED = {"tensorloupe", "numpy", "ml_dtypes", "platformdirs", "zmq", *sys.stdlib_module_names}
refused, real_import = [], builtins.__import__

def guarded(name, globals=None, *more, **options):
    by_us = (globals or {}).get("__name__", "").startswith("tensorloupe")
    if by_us and name.partition(".")[0] not in ALLOWED:
        refused.append(name)
        raise ModuleNotFoundError(name)
    return real_import(name, globals, *more, **options)

builtins.__import__ = guarded
import tensorloupe
"""
HEAVY = {"numba", "PySide6", "click", "rich", "h5py", "gguf", "tensorloupe_app"}


def look_at_everything(child, tmp_path, parts):
    for part in parts:
        assert tensorloupe.scan(f"live:run{part}").to_dict()["tensors"]
    keep("live:run", tmp_path / "kept.safetensors", Job())
    refused, loaded = child.run("inspector.close(); print(refused); print(*sys.modules)")
    status, err = child.finish()
    assert (status, [line for line in err.splitlines() if "the first NaN" not in line]) == (0, [])
    assert refused == "[]"
    feed = feed_of([str(tmp_path / "run.loupe")])
    assert "nan" in {finding.kind for finding in feed.measure(Job()).findings}
    feed.close()
    return {name.partition(".")[0] for name in loaded.split()}


def test_a_started_inspector_imports_only_four_packages(program, tmp_path):
    child = program()
    child.run(
        ONLY_FOUR
        + f"""
import numpy as np
inspector = tensorloupe.Inspector().start(name="run", record={str(tmp_path / "run.loupe")!r})
for value in 1, 2, np.nan:
    weight = np.full((300, 300), value, np.float32)
    inspector.inspect_gradients(inspector.inspect_tensor(weight, "fc.weight"), weight)
"""
    )
    assert not look_at_everything(child, tmp_path, ["", "/gradients"]) & {*HEAVY, "torch"}


def test_watch_imports_only_four_packages(program, tmp_path):
    child = program()
    child.run(
        ONLY_FOUR
        + f"""
import torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)).bfloat16()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
before = set(sys.modules)
inspector = tensorloupe.watch(model, optimizer, name="run", record={str(tmp_path / "run.loupe")!r})
for value in 1, 2, 3, float("nan"), 1:
    model(torch.full((4, 8), value, dtype=torch.bfloat16)).sum().backward()
    optimizer.step()
"""
    )
    look = child.run("print(*(set(sys.modules) - before))")[0].split()
    assert not {name.partition(".")[0] for name in look} & HEAVY
    assert "numba" not in look_at_everything(child, tmp_path, ["", "/evidence"])
