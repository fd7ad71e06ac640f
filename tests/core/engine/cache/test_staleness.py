"""Whatever the values rest on may change, and the cache then has nothing to say."""

import json
import os
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import h5py
import numpy as np
import onnx
import pytest
import torch

import tensorloupe
from tensorloupe.api.sources import opened
from tensorloupe.checks.scan import measure_tensors, scan_snapshot
from tensorloupe.engine.cache import database, origins
from tensorloupe.engine.job import Job
from tensorloupe.formats.zipped.checksums import verifying
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe_app.cli.main import run
from tests.caching import aged, compared, normal, overwrite, saved, scanned
from tests.servers import isolate, serving

W = normal(40, 30)
START, SPIKE = W.tobytes()[:16], np.float32(777).tobytes()
ORBAX = Path(__file__).parents[3] / "fixtures" / "orbax"


def largest(source):
    return max(tensor["max"] for tensor in json.loads(scanned(source))["tensors"])


def single(folder):
    path = saved(folder / "m.safetensors", {"w": W})
    return path, path


def sharded(folder):
    homes = {f"w{n}": f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return folder, [saved(folder / file, {name: W}) for name, file in homes.items()][1]


def onnx_with_external_data(folder):
    graph = onnx.helper.make_graph([], "g", [], [], [onnx.numpy_helper.from_array(W, "w")])
    model = onnx.helper.make_model(graph)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx", folder / "m.data"


def hdf5_with_a_link(folder):
    with h5py.File(folder / "far.h5", "w") as far, h5py.File(folder / "m.h5", "w") as near:
        far["w"], near["w"] = W, h5py.ExternalLink("far.h5", "/w")
    return folder / "m.h5", folder / "far.h5"


def hdf5_with_a_raw_file(folder):
    (folder / "w.raw").write_bytes(W.tobytes())
    with h5py.File(folder / "m.h5", "w") as file:
        file.create_dataset("w", W.shape, W.dtype, external=[("w.raw", 0, W.nbytes)])
    return folder / "m.h5", folder / "w.raw"


@pytest.mark.parametrize(
    "write", [single, sharded, onnx_with_external_data, hdf5_with_a_link, hdf5_with_a_raw_file]
)
def test_a_rewrite_that_keeps_size_inode_and_time_is_noticed(cache, tmp_path, write):
    source, holder = write(tmp_path)
    assert largest(aged(source)) == W.max()
    assert cache.beyond_headers(largest, source) == (W.max(), 0)
    overwrite(holder, START, SPIKE)
    assert largest(source) == 777


@pytest.mark.parametrize("name", ["standard", "plain_zarr"])
def test_each_file_that_orbax_values_rest_on_is_minded(cache, tmp_path, name):
    def outcome():
        try:
            return scanned(folder)
        except Error as error:
            return str(error)

    folder, spoiled = aged(shutil.copytree(ORBAX / name, tmp_path / name)), 0
    files = sorted((f for f in folder.rglob("*") if f.is_file()), key=lambda f: -f.stat().st_size)
    for file in files[:6]:
        good, whole = outcome(), file.read_bytes()
        assert database.result_count()
        overwrite(file, whole, bytes(len(whole)))
        truth = cache.without(outcome)
        assert outcome() == truth, file
        spoiled += truth != good
        overwrite(file, bytes(len(whole)), whole)
    assert spoiled >= 2


def test_a_file_put_in_its_place_with_the_same_times_is_noticed(cache, tmp_path):
    path, _ = single(tmp_path)
    status = path.stat()
    scanned(path)
    path.unlink()  # Most file systems give its inode to the next file.
    saved(path, {"w": 0 * W + 777})
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert largest(aged(path)) == 777


@pytest.mark.parametrize(("tick", "age"), [(10_000_000, 9_000_000), (2 * 10**9, 1_900_000_000)])
def test_a_rewrite_within_one_tick_of_the_clock_is_noticed(cache, tmp_path, monkeypatch, tick, age):
    path, _ = single(tmp_path)
    opening, stamp = FileStorage.__init__, 1_700_000_000 * 10**9 + tick

    def on_a_slow_clock(self, path):
        opening(self, path)
        self.identity, self.changed_ns, self.opened_ns = "the same", stamp, stamp + age

    monkeypatch.setattr(FileStorage, "__init__", on_a_slow_clock)
    monkeypatch.setattr(FileStorage, "is_untouched", lambda _: True)
    scanned(path)
    assert largest(overwrite(path, START, SPIKE)) == 777


def test_a_snapshot_held_open_is_not_answered_for_after_a_rewrite(cache, tmp_path):
    path, _ = single(tmp_path)
    with tensorloupe.open(path) as snapshot:
        scanned(snapshot)
        overwrite(path, START, SPIKE)
        with pytest.raises(SourceChanged):
            scanned(snapshot)
    assert largest(path) == 777


@pytest.fixture(params=["on a disk", "in memory"])
def mapped_folder(request, tmp_path):
    if request.param == "in memory" and not Path("/dev/shm").is_dir():
        pytest.skip("There is no file system in memory.")
    with TemporaryDirectory(dir="/dev/shm" if request.param == "in memory" else tmp_path) as name:
        yield Path(name)


def test_a_second_write_through_a_memory_map_is_noticed(cache, mapped_folder):
    values = np.lib.format.open_memmap(path := mapped_folder / "m.npy", "w+", W.dtype, W.shape)
    values[:] = W
    assert largest(aged(path)) == W.max()
    values[0, 0] = 777
    values.flush()
    del values
    assert largest(aged(path)) == 777
    values = np.load(path, "r+")
    values[0, 0] += 1  # In memory, a page that was read first is written without a stamp.
    del values
    assert largest(path) == 778


def test_a_check_of_another_day_does_not_hide_decay(cache, tmp_path, monkeypatch):
    path, _ = single(tmp_path)
    assert run(["check", str(path)]) == 0
    fill = FileStorage.fill

    def decayed(storage, offsets, length, into):
        fill(storage, offsets, length, into)
        into[:] = bytes(into).replace(START[:4], np.float32("nan").tobytes())

    monkeypatch.setattr(FileStorage, "fill", decayed)
    monkeypatch.setattr(origins, "date", SimpleNamespace(today=lambda: date.max), raising=False)
    assert run(["check", str(path)]) == 1


def test_nothing_is_kept_of_a_file_that_changes_during_the_scan(cache, tmp_path):
    path = saved(tmp_path / "m.safetensors", {"a": W, "b": -W})
    with opened(path) as snapshot:
        results = measure_tensors(snapshot, ["a", "b"], Job())
        next(results)
        overwrite(path, START, SPIKE)
        list(results)
    assert database.result_count() == 0


def test_an_index_decides_which_copy_of_a_tensor_is_meant(cache, tmp_path):
    for n in (1, 2):
        saved(tmp_path / f"{n}.safetensors", {"w": np.float32([n]), f"own{n}": W})
    for n in (1, 2):
        homes = {"w": f"{n}.safetensors", "own1": "1.safetensors", "own2": "2.safetensors"}
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
        assert {t["name"]: t["max"] for t in json.loads(scanned(tmp_path))["tensors"]}["w"] == n


def test_an_adapters_config_is_minded(cache, tmp_path):
    base = saved(tmp_path / "base" / "model.safetensors", {"fc.weight": W})
    up, down = normal(40, 2, seed=1), normal(2, 30, seed=2)
    factors = {"base_model.model.fc.lora_B.weight": up, "base_model.model.fc.lora_A.weight": down}
    adapter = saved(tmp_path / "lora" / "adapter_model.safetensors", factors).parent
    for alpha in (2, 8):
        (adapter / "adapter_config.json").write_text(json.dumps({"lora_alpha": alpha}))
        for _ in range(2):
            (pair,) = json.loads(compared(base, adapter))["pairs"]
            assert pair["max_abs"] == pytest.approx(np.abs(up @ down).max() * alpha / 2)
    assert database.result_count() == 2


def test_a_config_that_changes_the_decoding_is_minded(cache, tmp_path):
    packed = {
        "fc.qweight": np.full((4, 8), 0x55555555, np.int32),
        "fc.qzeros": np.full((1, 1), 0x22222222, np.int32),
        "fc.scales": np.ones((1, 8), np.float16),
    }
    a = saved(tmp_path / "a.safetensors", {"fc.weight": np.zeros((8, 32), np.float16)})
    b = saved(tmp_path / "b" / "model.safetensors", packed).parent
    for version, value in (("gptq", 2), ("gptq_v2", 3)):  # The first stores zero points less one.
        config = {"quant_method": "gptq", "bits": 4, "group_size": 32, "checkpoint_format": version}
        (b / "config.json").write_text(json.dumps({"quantization_config": config}))
        assert [pair["max_abs"] for pair in json.loads(compared(a, b))["pairs"]] == [value]


def checked(path, filters=()):
    with opened(path) as snapshot, verifying():
        return scan_snapshot(snapshot.matching(filters), Job()).trouble


def test_a_failed_checksum_leaves_no_figures_to_stand_in_for_a_check(cache, tmp_path):
    values = normal(2_000_000)
    torch.save({"w": torch.from_numpy(values)}, path := tmp_path / "m.pt")
    assert not checked(aged(path))
    assert cache.beyond_headers(checked, path) == ((), 0)
    with pytest.raises(Error, match="checksum"):
        scanned(overwrite(path, values[-4:].tobytes(), SPIKE))
    for _ in range(2):
        assert "checksum" in checked(path)[0]


@pytest.mark.parametrize("size", [20_000, 2_000_000])
def test_a_checksum_over_several_tensors_fails_every_time(cache, tmp_path, size):
    values = normal(size)
    a, b = torch.from_numpy(values).chunk(2)
    torch.save({"a": a, "b": b}, path := tmp_path / "m.pt")
    overwrite(path, values[:4].tobytes(), SPIKE)
    assert checked(path, ["a"]) and checked(path, ["b"])
    for _ in range(2):
        assert "checksum" in checked(path)[0]
        with pytest.raises(Error, match="checksum"):
            scanned(path)


def test_a_tensor_that_is_cut_off_is_told_of_every_time(cache, tmp_path):
    path = saved(tmp_path / "m.safetensors", {"a": W, "b": -W})
    os.truncate(path, path.stat().st_size - 8)
    for _ in range(2):
        with opened(aged(path)) as snapshot:
            assert [bool(t.problem) for t in scan_snapshot(snapshot, Job()).tensors] == [
                False,
                True,
            ]
    assert database.result_count() == 1


def test_results_of_other_code_are_not_taken(cache, tmp_path, monkeypatch):
    path, _ = single(tmp_path)
    scanned(path)
    monkeypatch.setattr(origins, "_PROGRAM", b"another")
    assert cache.beyond_headers(scanned, path)[1] == W.nbytes


@pytest.mark.parametrize("frozen", [False, True])
def test_an_edit_to_the_library_makes_it_other_code(tmp_path, frozen):
    home, skip = Path(tensorloupe.__file__).parent, shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(home, tmp_path / "tensorloupe", ignore=skip)
    ask = "from tensorloupe.engine.cache.origins import _PROGRAM; print(_PROGRAM)"
    ask = f"import sys; sys.frozen = {frozen}; {ask}"

    def program():
        return subprocess.check_output([sys.executable, "-c", ask], cwd=tmp_path)

    before, module = program(), copy / "measure" / "plain.py"
    assert program() == before
    stamps = module.stat().st_atime_ns, module.stat().st_mtime_ns
    module.write_bytes(module.read_bytes().replace(b"None", b"True"))
    if frozen:  # Some packers give every file one fixed time.
        os.utime(module, ns=stamps)
    assert program() != before


@pytest.mark.parametrize(
    ("tag", "is_kept"), [("strong", True), ("weak", False), ("nginx", False), ("none", False)]
)
def test_a_remote_file_is_cached_only_under_a_sure_tag(cache, tmp_path, monkeypatch, tag, is_kept):
    isolate(monkeypatch, tmp_path)
    values = normal(1_000_000)
    saved(tmp_path / "m.safetensors", {"w": values})
    with serving(tmp_path) as server:
        server.tag, url = tag, f"{server.url}/m.safetensors"
        first = scanned(url)
        server.forget()
        assert scanned(url) == first
        assert (server.moved < values.nbytes / 4) == is_kept
        saved(tmp_path / "m.safetensors", {"w": 0 * values + 777})
        assert largest(url) == 777
