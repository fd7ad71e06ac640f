import json
import pickle
import threading
from unittest.mock import Mock
from urllib.parse import quote

import gguf
import h5py
import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.api.sources import open_source
from tensorloupe.checks.scan import measure_tensors
from tensorloupe.engine import runner, tasks
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.measure.samples import sample
from tensorloupe.storage.interruption import interruptible
from tensorloupe.storage.remote import files, pieces, requests
from tensorloupe.system.errors import SourceChanged

KIB, MIB = 2**10, 2**20


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


TENSORS = {f"layer{n}.weight": normal(256, 512, seed=n) for n in range(8)} | {"bias": normal(5)}


def write_gguf(path, tensors):
    writer = gguf.GGUFWriter(path, "llama")
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_hdf5(path, tensors):
    with h5py.File(path, "w") as file:
        file.update(tensors)


def write_onnx(path, tensors):
    weights = [onnx.numpy_helper.from_array(values, name) for name, values in tensors.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], weights)), path)


WRITERS = {
    "a.safetensors": lambda path, tensors: save_file(tensors, path),
    "a.pt": lambda path, tensors: torch.save(
        {n: torch.tensor(v) for n, v in tensors.items()}, path
    ),
    "a.npz": lambda path, tensors: np.savez(path, **tensors),
    "deflated.npz": lambda path, tensors: np.savez_compressed(path, **tensors),
    "a.gguf": write_gguf,
    "a.h5": write_hdf5,
    "a.onnx": write_onnx,
}


@pytest.fixture
def serve(web, tmp_path):
    def serve(tensors, file="a.safetensors"):
        WRITERS[file](tmp_path / file, tensors)
        snapshot = open_source(f"{web.url}/{file}")
        web.forget()
        return snapshot

    return serve


@pytest.mark.parametrize("file", WRITERS)
def test_opening_fetches_headers_and_a_tensor_only_itself(web, tmp_path, holds, file):
    WRITERS[file](tmp_path / file, TENSORS)
    snapshot = open_source(f"{web.url}/{file}")
    assert web.moved < 320 * KIB  # Of 4 MiB.
    web.forget()
    assert np.array_equal(snapshot.entry("layer3.weight").array.values(), TENSORS["layer3.weight"])
    assert web.moved <= 512 * KIB + 16 * KIB
    holds(snapshot, TENSORS)


@pytest.mark.parametrize("file", ["a.safetensors", "a.pt", "a.npz", "a.gguf"])
def test_a_scan_takes_a_few_requests_and_no_byte_twice(web, tmp_path, file):
    tensors = {f"w{n}": normal(64, 64, seed=n) for n in range(40)} | {"big": normal(3000, 1000)}
    WRITERS[file](tmp_path / file, tensors)
    with tensorloupe.open(f"{web.url}/{file}") as snapshot:
        web.asked.clear()
        scan = tensorloupe.scan(snapshot)
    assert len(web.asked) <= 8
    assert web.moved <= (tmp_path / file).stat().st_size + 1
    assert scan.to_dict()["tensors"] == tensorloupe.scan(tmp_path / file).to_dict()["tensors"]


def test_a_header_of_megabytes_takes_few_requests(web, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_token_list([f"token number {n:040}" for n in range(60_000)])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert len(open_source(f"{web.url}/a.gguf").metadata["tokenizer.ggml.tokens"]) == 60_000
    assert len(web.asked) <= 8


def test_the_runs_of_a_sample_are_fetched_at_once(web, serve):
    values = np.arange(4_000_000, dtype=np.float32)
    array = serve({"w": values}).entry("w").array
    together = threading.Barrier(requests.CONNECTIONS, timeout=20)
    passed = threading.Event()

    def hold_until_all_connections_wait(asked):
        if not passed.is_set():
            together.wait()
            passed.set()

    web.hook = hold_until_all_connections_wait
    taken = sample(array).values
    assert passed.is_set()
    assert len(np.unique(taken)) == 65_536
    assert web.moved < 300 * KIB


def test_close_rows_share_a_request_and_distant_ones_do_not(web, serve):
    values = normal(200, 5000)
    array = serve({"w": values}).entry("w").array
    assert np.array_equal(array.values((range(0, 200, 20), range(9))), values[::20, :9])
    assert (len(web.asked), web.moved) == (9, 9 * 36)  # The first row came with the header.
    array = serve({"w": values}).entry("w").array
    assert np.array_equal(array.values((range(200), range(7, 9))), values[:, 7:9])
    assert len(web.asked) == 1


def test_values_are_right_when_little_is_kept_or_fetched_ahead(serve, monkeypatch, holds):
    monkeypatch.setattr(pieces, "KEPT_BYTES", 256 * KIB)
    monkeypatch.setattr(pieces, "REQUEST_BYTES", 100_001)
    monkeypatch.setattr(files, "_AHEAD_BYTES", 300_000)
    snapshot = serve(TENSORS)
    holds(snapshot, TENSORS)
    assert tensorloupe.compare(snapshot.name, TENSORS).verdict == "identical"
    held = snapshot.files[0]._pieces._pieces
    assert sum(piece.stop - piece.start for piece in held) <= 256 * KIB


@pytest.mark.parametrize(("size", "is_kept"), [(8 * MIB, True), (8 * MIB + 1, False)])
def test_a_pass_keeps_what_it_fetches_only_if_all_fits(web, serve, monkeypatch, size, is_kept):
    monkeypatch.setattr(pieces, "KEPT_BYTES", 8 * MIB)
    monkeypatch.setattr(pieces, "_KEPT_IN_PASS", 0)
    array = serve(TENSORS).entry("layer5.weight").array
    with pieces.passing_over(size):
        assert np.array_equal(array.values(), array.values())
    assert web.moved == array.nbytes * (1 if is_kept else 2)
    array.values(), web.forget(), array.values()
    assert not web.moved


def test_a_pass_that_comes_back_to_its_bytes_begins_to_keep_them(web, serve, monkeypatch):
    monkeypatch.setattr(pieces, "_KEPT_IN_PASS", 0)
    monkeypatch.setattr(pieces, "REQUEST_BYTES", 512 * KIB)
    array = serve(TENSORS).entry("layer5.weight").array
    with pieces.passing_over(2**40):
        for _ in range(5):
            assert np.array_equal(array.values(), TENSORS["layer5.weight"])
    assert web.moved == 2 * array.nbytes


def test_few_threads_read_a_remote_file(serve, monkeypatch):
    monkeypatch.setenv("TENSORLOUPE_THREADS", "16")
    monkeypatch.setattr(tasks, "_TASK_VALUES", 1)
    monkeypatch.setattr(runner, "pool", pool := Mock(wraps=runner.pool))
    assert len(list(measure_tensors(serve(TENSORS), list(TENSORS), Job()))) == len(TENSORS)
    assert {call.args for call in pool.call_args_list} == {(2,)}


def test_tensors_that_are_read_out_of_order_are_fetched_once(web, serve, monkeypatch):
    monkeypatch.setattr(pieces, "KEPT_BYTES", 0)
    monkeypatch.setattr(pieces, "REQUEST_BYTES", 128 * KIB)
    monkeypatch.setattr(files, "_AHEAD_BYTES", 600 * KIB)
    snapshot = serve(TENSORS)
    names = [f"layer{n}.weight" for n in (7, 1, 5, 3)]
    found = measure_tensors(snapshot, names, Job())
    assert [tensor.summary.stats.max for tensor in found] == [TENSORS[name].max() for name in names]
    assert web.moved == 2 * MIB


def test_an_index_opens_its_shards_and_config_with_its_query(web, tmp_path, holds):
    homes = {name: f"shard {n % 3}.safetensors" for n, name in enumerate(TENSORS)}
    for home in set(homes.values()):
        save_file({n: v for n, v in TENSORS.items() if homes[n] == home}, tmp_path / home)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (tmp_path / "config.json").write_text('{"layers": 8}')
    snapshot = open_source(f"{web.url}/model.safetensors.index.json?sig=1")
    holds(snapshot, TENSORS)
    assert snapshot.metadata["config.layers"] == 8
    assert {asked.query for asked in web.asked} == {"sig=1"}
    (tmp_path / "shard 1.safetensors").unlink()
    assert "missing 1 of its 3 shards" in open_source(snapshot.name).damage[0]


def test_a_prefix_follows_the_url_and_its_query(web, serve):
    serve(TENSORS)
    snapshot = open_source(f"{web.url}/a.safetensors?download=true::layer2")
    assert (snapshot.name, list(snapshot.entries)) == (
        f"{web.url}/a.safetensors::layer2",
        ["weight"],
    )


def test_a_file_url_is_a_local_path(tmp_path):
    save_file(TENSORS, path := tmp_path / "a b.safetensors")
    snapshot = open_source(f"{path.as_uri()}::layer2")
    assert (snapshot.remote, list(snapshot.entries)) == (False, ["weight"])


@pytest.mark.parametrize(("tag", "is_known"), [("strong", True), ("weak", False), ("none", False)])
def test_only_a_strong_etag_gives_an_identity(web, serve, tag, is_known):
    web.tag = tag
    first = serve(TENSORS)
    assert (first.files[0].identity is not None) == is_known
    assert open_source(first.name).files[0].identity == first.files[0].identity
    assert not is_known or serve({"w": normal(2)}).files[0].identity != first.files[0].identity


@pytest.mark.parametrize(("tag", "kinds"), [("weak", []), ("none", ["unversioned"])])
def test_a_server_that_could_hide_a_replacement_is_named(web, serve, tag, kinds):
    web.tag = tag
    assert [finding.kind for finding in serve(TENSORS).findings] == kinds


def test_a_pickled_array_reads_the_same_version_or_none(serve):
    sent = pickle.dumps(serve(TENSORS).entry("layer5.weight").array)
    assert len(sent) < 2 * KIB
    assert np.array_equal(pickle.loads(sent).values(), TENSORS["layer5.weight"])
    serve({name: -values for name, values in TENSORS.items()})
    with pytest.raises(SourceChanged):
        pickle.loads(sent).values()


def test_a_wait_for_a_silent_server_can_be_cancelled(web, serve):
    array = serve(TENSORS).entry("layer5.weight").array
    job, released = Job(), threading.Event()
    web.hook = lambda asked: job.cancel() or (released.wait(20) and None)
    with interruptible(job.check), pytest.raises(Cancelled):
        array.values()
    assert not web.sent
    released.set()
    assert np.array_equal(array.values(), TENSORS["layer5.weight"])


@pytest.mark.parametrize("name", ["my 模型", "run#1", "100%25", "why?"])
def test_the_parts_of_a_split_model_are_found_under_any_name(web, tmp_path, holds, name):
    tensors = {"a": np.ones(4, np.float32), "b": np.zeros(4, np.float32)}
    writer = gguf.GGUFWriter(tmp_path / f"{name}.gguf", "llama", split_max_tensors=1)
    for item in tensors.items():
        writer.add_tensor(*item)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    # A web server's URL escapes such signs, and a bucket's does not.
    for stem in (f"{web.url}/{quote(name)}", f"local://{tmp_path.as_posix()}/{name}"):
        url = f"{stem}-00002-of-00002.gguf"
        assert holds(open_source(url), tensors).name == url
