"""An Inspector in a process of its own, as the manual has it."""

import subprocess
import sys
from pathlib import Path

MANUAL = Path(__file__).parents[4] / "docs" / "reference" / "inspector.md"


ONLY_NUMPY = """
import sys

class Gate:
    def find_spec(self, name, path=None, target=None):
        allowed = {"tensorloupe", "numpy", "ml_dtypes", *sys.stdlib_module_names}
        if name.partition(".")[0] not in allowed and not name.startswith("_sysconfig"):
            raise ModuleNotFoundError(f"{name} is not installed")

sys.meta_path.insert(0, Gate())
import numpy as np
from tensorloupe import Inspector, InspectorConfig, Tensor, TensorStats

x = np.random.default_rng(0).normal(size=(600, 500)).astype("float32").T
inspector = Inspector(InspectorConfig(max_kept_bytes=2 * x.nbytes))
a = inspector.inspect_tensor(x, "模型.weight", "layer", "operation")
b = inspector.inspect_tensor(Tensor(x).cast("bfloat16"), "模型.weight")
c = inspector.inspect_tensor(np.full(x.shape, np.nan), "模型.bias")
SERVING = {"start", "name"}
calls = {
    "inspect_tensor": (np.zeros((300, 300)), "zero.weight"),
    "inspect_gradients": (a, x),
    "update_time_series": (a, TensorStats.of(x)),
    "track_dependency": (a, b, "cast", 1.0),
    "record_lifecycle_event": (a, "modified"),
    "compare_tensors": (a, b),
    "analyze": (x[:300, :300], x[:300, :300]),
    "tensor_id_for_name": ("模型.bias",),
    "tensors_by_layer": ("layer",),
    "frequent_tensors": (1,),
    "enable_monitoring": (True,),
    **dict.fromkeys(["tensor_info", "lifecycle", "time_series", "detect_anomalies"], (a,)),
    **dict.fromkeys(["all_tensors", "alerts", "dependencies", "analyze_relationships"], ()),
}
for member, arguments in calls.items():
    getattr(inspector, member)(*arguments)
assert "NaN" in str(inspector.report()) and inspector.report().to_dict()["comparisons"]
assert np.isclose(TensorStats.of(x).std, x.std(dtype=float), rtol=1e-12, atol=0)
inspector.clear(), inspector.close()
assert {*calls, "report", "clear", "close"} == {n for n in dir(Inspector) if n[0] != "_"} - SERVING
"""


def test_every_member_works_with_only_numpy_and_ml_dtypes():
    done = subprocess.run([sys.executable, "-c", ONLY_NUMPY], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_manuals_examples_give_what_it_shows():
    done = subprocess.run([sys.executable, "-m", "doctest", "-v", MANUAL], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
    assert done.stdout.count(b"Trying:") > 15
