"""`--scheduler` prints what the same command prints without it, and measures nothing here."""

import json
import os
import pickle
import signal
import sys
import tarfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import metatensor
import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

from tensorloupe.api.sources import open_source
from tensorloupe.checks.scan import scan_snapshot
from tensorloupe.engine import tasks
from tensorloupe.engine.cluster import runner
from tensorloupe.engine.cluster.link import Link
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.engine.runner import run_folds
from tensorloupe.formats.local import open_path
from tensorloupe.measure import batches
from tensorloupe.measure.statistics.summary import SummaryFold
from tensorloupe.report.json.scan import scan_document
from tensorloupe.storage.remote.files import RemoteFile
from tensorloupe.tensor.arrays.derived import cast
from tensorloupe.tensor.arrays.memory import InMemory
from tests.clusters import Dask, measured_here, until
from tests.conversions import converted
from tests.core.anatomy.quantization import test_built_in as onnx_weights
from tests.core.anatomy.quantization import test_schemes as packed_weights
from tests.core.comparison.by_name import test_conventions as conventions
from tests.core.formats.test_dcp import FORMATS, save_sharded
from tests.metatensors import real_map
from tests.servers import isolate, serving

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FIXTURES = Path(__file__).parents[2] / "fixtures"
LARGE = np.random.default_rng(0).normal(size=(1500, 1100)).astype(np.float32)
"""Several chunks of it, and so several parcels."""


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    started = Dask(tmp_path_factory.mktemp("dask"))
    yield started
    started.close()


@pytest.fixture(autouse=True)
def _small_tasks(monkeypatch):
    monkeypatch.setattr(tasks, "_TASK_VALUES", 400_000)
    monkeypatch.setattr(batches, "_MOST_CHUNKS", 1)  # A batch is one piece, however large.


@pytest.fixture
def cluster(dask):
    made = runner.Cluster(dask.address)
    yield made
    made.close()


@pytest.fixture
def job(cluster):
    made = Job()
    made.cluster = cluster
    return made


@pytest.fixture
def same(cli, dask):
    """Runs a command in both ways. `kept` says how many pieces may be measured here."""

    def check(*arguments, kept=0):
        with measured_here() as pieces:
            there = cli(*arguments, "--json", "--scheduler", dask.address)
        with measured_here() as all_pieces:
            assert there == cli(*arguments, "--json")
        assert len(pieces) <= kept < len(all_pieces), there.err
        return there

    return check


def pytorch(folder, **options):
    grid = torch.from_numpy(LARGE)
    small = grid[:64, :48].clone()
    tensors = {
        "plain": grid,
        "view": grid[100:900:2].T,
        "half": grid.bfloat16(),
        "coo": (small * (small > 1)).to_sparse(),
        "csc": (small * (small > 1)).to_sparse_csc(),
        "quantized": torch.quantize_per_tensor(small, 0.05, 3, torch.qint8),
        "channels": torch.quantize_per_channel(
            small, torch.rand(64) + 0.01, torch.zeros(64, dtype=torch.int64), 0, torch.qint8
        ),
        "empty": torch.zeros(0, 3),
    }
    torch.save(tensors, folder / "m.pt", **options)
    return folder / "m.pt"


def old_pytorch(folder):
    return pytorch(folder, _use_new_zipfile_serialization=False)


def deflated(folder):
    records = np.zeros(9, [("a", "u1"), ("b", ">f8")])
    np.savez_compressed(folder / "m.npz", w=LARGE.round(), f=LARGE[:99].T, records=records)
    return folder / "m.npz"


def pickled(folder):
    (folder / "m.pkl").write_bytes(pickle.dumps({"w": LARGE}, 5))
    return folder / "m.pkl"


def gzipped(folder):
    save_file({"w": LARGE.round()}, folder / "model.safetensors")
    with tarfile.open(folder / "m.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(folder / "model.safetensors", "model.safetensors")
    return folder / "m.tar.gz"


def sharded(folder):
    places = {name: f"model-0000{at}-of-00002.safetensors" for at, name in enumerate("ab", 1)}
    faulty = np.where(LARGE > 4, np.nan, LARGE).astype(np.float16)
    for (name, file), values in zip(places.items(), (LARGE, faulty), strict=True):
        save_file({name: values}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def hdf5(folder):
    with h5py.File(folder / "part.h5", "w") as file:
        file.create_dataset("g/w", data=LARGE[:40], compression="gzip")
    layout = h5py.VirtualLayout((50, 1100), "f8")
    layout[:40] = h5py.VirtualSource("part.h5", "g/w", (40, 1100))
    with h5py.File(folder / "m.h5", "w") as file:
        file["plain"] = LARGE[:9]
        group = file.create_group(b"not UTF-8 \xff")
        group.create_dataset("chunked", data=LARGE, chunks=(200, 300), compression="lzf")
        file.create_virtual_dataset("virtual", layout, fillvalue=-1)
        file["linked"] = h5py.ExternalLink("part.h5", "g/w")
        file["words"] = ["a", "bc"]
    return folder / "m.h5"


def in_onnx(folder):
    parts = numpy_helper.from_array(LARGE[0, :3], "s"), numpy_helper.from_array(np.array([1, 6, 9]))
    held = [
        numpy_helper.from_array(LARGE, "outside"),
        helper.make_tensor("varints", onnx.TensorProto.INT64, (300,), range(-100, 200)),
    ]
    sparse = [helper.make_sparse_tensor(*parts, (3, 4))]
    model = helper.make_model(helper.make_graph([], "g", [], [], held, sparse_initializer=sparse))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="data")
    return folder / "m.onnx"


def labelled(folder):
    metatensor.save(str(folder / "m.mts"), real_map())
    return folder / "m.mts"


@pytest.mark.parametrize(
    "write", [pytorch, old_pytorch, deflated, pickled, gzipped, sharded, hdf5, in_onnx, labelled]
)
def test_statistics_are_the_local_ones_in_every_format(same, tmp_path, write):
    assert same("stats", write(tmp_path)).status == 0


@pytest.mark.parametrize("kind", FORMATS)
def test_a_distributed_checkpoint_is_put_together_on_the_workers(same, tmp_path, kind):
    assert same("stats", save_sharded(tmp_path, serialization_format=kind)).status == 0


@pytest.mark.parametrize(
    "name",
    [
        *("flax/chunked.msgpack", "gguf/tiny-00001-of-00003.gguf", "pickle/arrays.joblib"),
        *("keras/model.keras", "keras/sharded.weights.json", "nnef/tract.nnef.tgz"),
        *("nnef/khronos.nnef", "orbax/standard", "orbax/plain_zarr3"),
    ],
)
def test_statistics_are_the_local_ones_in_the_files_of_other_writers(same, name):
    in_memory = 4 if name.endswith(".joblib") else 0  # Strings and tiny arrays, read at opening.
    assert same("stats", FIXTURES / name, kept=in_memory).status == 0


def test_check_finds_the_same_faults(same, save):
    dead = LARGE.copy()
    dead[1200], dead[1400, 7] = 0, np.nan
    tensors = {"h.0.mlp.weight": LARGE, "h.1.mlp.weight": LARGE, "h.2.mlp.weight": dead}
    outcome = same("check", save(tensors))
    assert {f["kind"] for f in outcome.document["findings"]} == {"nan", "dead_rows", "duplicate"}


@pytest.mark.parametrize("suffix", [".pt", ".npz"])
def test_a_checksum_is_verified_although_no_worker_reads_the_whole_member(
    same, tmp_path, monkeypatch, suffix
):
    monkeypatch.setenv("TENSORLOUPE_THREADS", "1")  # Threads race for which view is blamed.
    path, grid = tmp_path / f"m{suffix}", torch.from_numpy(LARGE)
    if suffix == ".pt":  # The views overlap, and no chunk of one is a chunk of the other.
        torch.save({"top": grid[:1000], "bottom": grid[333:]}, path)
    else:
        np.savez(path, w=LARGE)
    assert same("check", path).status == 0
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    outcome = same("check", path)
    assert outcome.status == 2 and "its checksum does not match" in outcome.err


def test_a_cut_off_file_is_told_of_in_the_same_words(same, save):
    path = save({"a": LARGE, "b": LARGE[:9]})
    os.truncate(path, path.stat().st_size - 10)
    assert "cut off" in same("stats", path, kept=1).err


def test_a_fine_tune_has_the_same_differences(same, save):
    tuned = LARGE + np.float32(1e-3) * LARGE[::-1]
    a = save({"embed.weight": LARGE, "w": LARGE.T.copy()}, "a")
    b = save({"embed.weight": tuned, "w": LARGE.T.astype(np.float16, order="C")}, "b")
    pairs = same("diff", a, b, "--atol", "2e-3").document["pairs"]
    assert sorted(pair["status"] for pair in pairs) == ["changed", "rounding"]


def test_conversions_are_seen_through_in_the_same_way(same, save):
    kinds = set()
    for seed in (1, 2, 3, 4):
        case = converted(seed)
        sides = [{k: np.array(v, order="C") for k, v in side.items()} for side in (case.a, case.b)]
        document = same("diff", save(sides[0], "a"), save(sides[1], "b")).document
        kinds |= {step["kind"] for pair in document["pairs"] for step in pair["transforms"]}
    assert len(kinds) >= 3


@pytest.mark.parametrize("architecture", ["llama", "gemma"])
def test_gguf_blocks_are_decoded_and_reordered_on_the_workers(same, save, tmp_path, architecture):
    model, is_llama = conventions.language_model(), architecture == "llama"
    options = {"reorder": is_llama, "norm_offset": int(not is_llama), "quantized": True}
    path = conventions.write_gguf(tmp_path / "m.gguf", model, architecture, **options)
    assert same("diff", save(model), path).document["verdict"] == "equivalent"


def test_packed_weights_are_dequantized_on_the_workers(same, save):
    tensors, _ = packed_weights.gptq(groups=np.random.default_rng(1).permutation(256) // 64)
    packed = save({name: values.copy(order="C") for name, values in tensors.items()}, "b")
    outcome = same("diff", save({"fc.weight": packed_weights.WEIGHT}), packed)
    assert outcome.document["verdict"] == "equivalent"


def test_the_axis_of_onnx_scales_is_found_on_the_workers(same, save, tmp_path):
    weight = onnx_weights.WEIGHT
    scales = np.abs(weight).max(0) / np.float32(127)
    tensors = {"w_quantized": np.round(weight / scales).astype(np.int8), "w_scale": scales}
    path = onnx_weights.write_onnx(tmp_path, "DequantizeLinear", tensors)
    assert same("diff", save({"w": weight}), path).document["verdict"] == "equivalent"


def test_a_batch_norm_is_folded_on_the_workers_but_for_its_bias(same, tmp_path):
    torch.manual_seed(0)
    norm = torch.nn.BatchNorm2d(16)
    for values in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        torch.nn.init.uniform_(values, 0.2, 1.5)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), norm).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.zeros(1, 3, 9, 9),), tmp_path / "m.onnx", dynamo=False)
    torch.save(model.state_dict(), tmp_path / "m.pt")
    outcome = same("diff", tmp_path / "m.pt", tmp_path / "m.onnx", kept=3)
    assert outcome.document["verdict"] == "equivalent"


def test_a_run_has_the_same_history(same, save, tmp_path):
    for step in range(3):
        save({"w": LARGE * np.float32(1 + step / 8), "frozen": LARGE[0]}, f"step-{step}")
    assert len(same("history", tmp_path).document["steps"]) == 3


def test_only_descriptions_and_partial_results_travel(same, tmp_path, monkeypatch):
    sizes, original = [], Link.measure

    def measure(link, payload):
        future = original(link, payload)
        future.add_done_callback(lambda done: sizes.append(len(payload) + len(done.result().data)))
        return future

    monkeypatch.setattr(Link, "measure", measure)
    for write in (pytorch, deflated, pickled, hdf5, in_onnx):
        sizes.clear()
        same("check", write(tmp_path))
        assert len(sizes) > 1 and sum(sizes) < LARGE.nbytes / 100


@pytest.mark.parametrize(("count", "most"), [(1, 1), (500, 1), (5_000, 5), (80_000, 32)])
def test_parcels_are_few_but_enough_for_every_thread(count, most):
    batches = list(runner._batches(iter(range(count)), lambda: 512))
    assert [task for batch in batches for task in batch] == list(range(count))
    assert max(map(len, batches)) == most and min(count, 512) <= len(batches) < 3_100


def test_a_worker_fetches_a_remote_file_by_itself(cli, dask, save, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    path, fetched, original = save({"w": LARGE}), [], RemoteFile._get

    def get(file, start, stop):
        fetched.append(stop - start)
        return original(file, start, stop)

    monkeypatch.setattr(RemoteFile, "_get", get)
    with serving(tmp_path) as server:
        arguments = "stats", f"{server.url}/{path.name}", "--json"
        there = cli(*arguments, "--scheduler", dask.address)
        assert sum(fetched) < LARGE.nbytes / 20 and server.moved < 1.1 * LARGE.nbytes
        assert there == cli(*arguments) and there.status == 0


def test_the_scheduler_needs_no_tensorloupe(same, dask, model):
    same("stats", model)
    assert not dask.client.run_on_scheduler(lambda: "tensorloupe" in sys.modules)


def test_tensors_in_memory_are_measured_here_among_the_others(job, save):
    stored = open_path(save({"w": LARGE})).entries["w"].array
    held = InMemory(LARGE[:5])
    arrays = [held, stored, cast(held, np.dtype("f8")), stored]
    with measured_here() as pieces:
        results = list(run_folds(map(SummaryFold, arrays), job))
    assert [piece.fold.arrays[0].size for piece in pieces] == [held.size] * 2
    assert results == list(run_folds(map(SummaryFold, arrays), Job()))
    assert job.done == sum(array.size for array in arrays)


def test_work_is_taken_only_so_far_ahead_and_withdrawn_when_cancelled(dask, job, model):
    array, asked = open_path(model).entries["embed"].array, []

    def endless():
        while True:
            asked.append(None)
            yield SummaryFold(array)

    per_task = len(next(tasks.tasks_of(endless())))
    asked.clear()
    results, ahead = run_folds(endless(), job), []
    for taken in range(1, 4_000):
        next(results)
        ahead.append(len(asked) - taken)
    most = 2 * (runner.PARCELS_AHEAD + 1) * runner.MOST_TASKS * per_task
    assert most / 8 < max(ahead) < most
    job.cancel()
    with pytest.raises(Cancelled):
        list(results)
    until(lambda: not dask.tasks())


def test_the_results_stay_the_same_when_a_worker_is_killed_with_work_in_hand(dask, job, save):
    snapshot = open_source(save({f"w{n}": LARGE + np.float32(n) for n in range(4)}))
    job.cluster.connect(job)
    victim, process = next(iter(dask.workers.items()))
    process.send_signal(signal.SIGSTOP)
    with measured_here() as pieces, ThreadPoolExecutor(1) as thread:
        result = thread.submit(scan_snapshot, snapshot, job)
        try:
            until(lambda: dask.client.processing()[victim])
            assert not result.done()
        finally:
            dask.kill(victim)
    assert not pieces and job.fraction == 1
    assert scan_document(result.result()) == scan_document(scan_snapshot(snapshot, Job()))


def test_a_survey_and_a_folder_of_ranks(same):
    merges = (FIXTURES / "mergekit" / f"{name}.safetensors" for name in ("base", "a", "b", "slerp"))
    assert same("survey", *merges).document["recipes"]
    for folder in ("deepspeed/zero3", "megatron/stages"):
        assert same("stats", FIXTURES / folder).document["tensors"]
