"""The real window: its start, and the longest stall of its event loop under load.

Each case runs in a process of its own, on the display if there is one and offscreen if not.
Needs 4.3 GB in the temporary folder.
"""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import save_file

from benchmarks.models import GPT2, SMOL
from benchmarks.processes import PYTHON, TENSORLOUPE, run
from benchmarks.table import Row, milliseconds, slower
from benchmarks.timing import best_times

_LONGEST_STALL = 0.1
_SIDE = 32_768

_BARE_WINDOW = """
import os, pyqtgraph
class Plot(pyqtgraph.PlotWidget):
    def paintEvent(self, event):
        super().paintEvent(event)
        os._exit(0)
application = pyqtgraph.mkQApp()
plot = Plot()
plot.show()
application.exec()
"""

# The command itself, ended when it has painted its tree.
_OUR_WINDOW = """
import os
from tensorloupe_app.cli.main import main
from tensorloupe_app.display import Probe
def hook(probe, problem=Probe.problem):
    from tensorloupe_app.gui.panels.layers import _Tree
    def watch(tree, event, handle=_Tree.viewportEvent):
        handled = handle(tree, event)
        if event.type() == event.Type.Paint and tree.model().rowCount():
            os._exit(0)
        return handled
    _Tree.viewportEvent = watch
    return problem(probe)
Probe.problem = hook
main()
"""


# The command itself, ended when it has the picture of all of a matrix's cells.
_OUR_PICTURE = """
import os
from tensorloupe_app.cli.main import main
from tensorloupe_app.display import Probe
def hook(probe, problem=Probe.problem):
    from tensorloupe_app.gui.panels.tensor.heat_map import LinkedMaps
    def watch(view, painting, take=LinkedMaps._take):
        take(view, painting)
        if painting.exact:
            view.canvas.repaint()
            os._exit(0)
    LinkedMaps._take = watch
    return problem(probe)
Probe.problem = hook
main()
"""


def rows() -> Iterator[Row]:
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    for model in (GPT2, SMOL):
        run(*TENSORLOUPE, "stats", model.path())  # Compiles the kernels, which happens once.
    with TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = folder
        ours = partial(run, *PYTHON, "-c", _OUR_WINDOW, GPT2.path())
        ours_time, bare = best_times(ours, partial(run, *PYTHON, "-c", _BARE_WINDOW))
        yield slower(
            "Window, start to a filled tree", ours_time, "bare pyqtgraph", bare, at_most=1.5
        )

        halves = _write_huge(Path(folder, "halves.npy"), np.float16)
        ours = partial(run, *PYTHON, "-c", _OUR_PICTURE, halves)
        ours_time, stats = best_times(ours, partial(run, *TENSORLOUPE, "stats", halves), rounds=2)
        job = "Window, start to the exact picture of 2 GiB in float16"
        yield slower(job, ours_time, "`stats`", stats, at_most=3)
        halves.unlink()

        many = _drive("many_tensors", _write_many(Path(folder, "many.safetensors")))
        yield _stall("Window, 100,000 tensors: open, scan, filter, sort, scroll", many)

        views = _drive("model_views", _write_mixture(Path(folder, "mixture")))
        yield _stall("Window, 90,000 tensors: every view of the whole model", views)

        huge = _drive("huge_tensor", _write_huge(Path(folder, "huge.npy"), np.float32))
        job, first, peak = "Window, one tensor of 4 GiB", huge["first_picture"], huge["peak"]
        yield Row(
            f"{job}: first picture", milliseconds(first), "", "", "within 200 ms", first <= 0.2
        )
        yield _stall(f"{job}: select, zoom, pan", huge)
        yield Row(f"{job}: memory", f"{peak:.0f} MiB", "", "", "under 600 MiB", peak < 600)

    held = _drive("held_key", SMOL.path())
    job, drawn, growth = "Window, down key held through 200 tensors", held["drawn"], held["growth"]
    yield Row(f"{job}: fully drawn", f"{drawn:.0f}", "", "", "only the last", drawn == 1)
    yield Row(f"{job}: memory", f"{growth:+.0f} MiB", "", "", "level: under +20 MiB", growth < 20)


def _drive(case: str, path: Path) -> dict[str, float]:
    return json.loads(run(*PYTHON, "-m", "benchmarks.driver", case, path))


def _stall(job: str, figures: dict[str, float]) -> Row:
    stall = figures["stall"]
    told = f"longest stall {milliseconds(stall)}"
    return Row(job, told, "", "", "at most 100 ms", stall <= _LONGEST_STALL)


def _write_many(path: Path) -> Path:
    values = np.random.default_rng(0).standard_normal((100, 250, 4, 8, 16), np.float32)
    roles = ("gate.weight", "up.weight", "down.weight", "down.scale")
    places = np.ndindex(values.shape[:3])
    save_file({f"layers.{i}.experts.{j}.{roles[k]}": values[i, j, k] for i, j, k in places}, path)
    return path


def _write_mixture(folder: Path) -> Path:
    values = np.random.default_rng(0).standard_normal((78, 385, 3, 16, 16), np.float32)
    tensors = {}
    for layer, expert, role in np.ndindex(values.shape[:3]):
        name = f"mlp.experts.{expert}.{('gate', 'up', 'down')[role]}"
        name = f"self_attn.{'qkv'[role]}" if expert == values.shape[1] - 1 else name
        tensors[f"model.layers.{layer}.{name}_proj.weight"] = values[layer, expert, role]
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text('{"hidden_size": 16, "num_attention_heads": 4}')
    return folder


def _write_huge(path: Path, dtype: type) -> Path:
    block = np.random.default_rng(0).standard_normal((512, _SIDE), np.float32).astype(dtype)
    header = {"descr": block.dtype.str, "fortran_order": False, "shape": (_SIDE, _SIDE)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines([block.data] * (_SIDE // len(block)))
        os.fsync(file.fileno())  # Or writing it back would compete with what is measured.
    return path
