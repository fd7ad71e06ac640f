import csv
import tracemalloc
import zipfile

import gguf
import h5py
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors import torch as safetensors_torch
from safetensors.numpy import load_file, save_file

from tests.quantizers import write_folder


def load_h5(path):
    with h5py.File(path) as file:
        return {name: file[name][...] for name in file}


def load_npz(path):
    with np.load(path) as file:
        return dict(file)


LOADERS = {"safetensors": load_file, "npz": load_npz, "h5": load_h5}


def assert_same(got, want):
    def described(arrays):
        return {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}

    assert described(got) == described(want)


@pytest.mark.parametrize("suffix", LOADERS)
def test_every_bit_arrives(cli, tmp_path, suffix):
    tensors = {
        "flags": np.array([True, False, True]),
        "big": np.array([2**63 + 1], np.uint64),
        "größe": np.array([[np.nan, -0.0], [np.inf, 1e-7]], np.float16),
        "turned": np.asfortranarray(np.arange(24.0).reshape(2, 3, 4)),
        "scalar": np.array(1 + 2j, np.complex64),
        "empty": np.zeros((0, 3), np.int8),
    }
    np.savez(tmp_path / "in.npz", **tensors)
    assert cli("export", tmp_path / "in.npz", tmp_path / f"out.{suffix}").status == 0
    assert_same(LOADERS[suffix](tmp_path / f"out.{suffix}"), tensors)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float4_e2m1fn_x2])
def test_safetensors_keeps_narrow_floats(cli, tmp_path, dtype):
    codes = torch.arange(256, dtype=torch.uint8).reshape(8, 32)
    safetensors_torch.save_file({"w": codes.view(dtype)}, tmp_path / "in.safetensors")
    cli("export", tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    got = safetensors_torch.load_file(tmp_path / "out.safetensors")["w"]
    assert got.dtype == dtype and torch.equal(got.view(torch.uint8), codes)


def test_a_slice_of_one_tensor_becomes_npy_or_csv(cli, model, weights, tmp_path):
    for out in ("out.npy", "out.csv"):
        cli("export", model, tmp_path / out, "--filter", "embed", "--slice", "3:9, ::-2")
    want = weights["embed"][3:9, ::-2]
    assert_same({"": np.load(tmp_path / "out.npy")}, {"": want})
    assert_same({"": np.loadtxt(tmp_path / "out.csv", np.float32, delimiter=",")}, {"": want})


def test_names_and_strings_stay_text_in_csv(cli, tmp_path):
    np.savez(tmp_path / "in.npz", **{"=1+1": np.array([[-1.5]]), "s": np.array(["@a,\nb"])})
    cli("export", tmp_path / "in.npz", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "[0, 0]", "-1.5"], ["s", "[0]", "'@a,\nb"]]


def test_string_metadata_carries_over(cli, weights, tmp_path):
    save_file(weights, tmp_path / "in.safetensors", {"format": "pt"})
    for out in ("out.safetensors", "out.h5"):
        cli("export", tmp_path / "in.safetensors", tmp_path / out)
    with safe_open(tmp_path / "out.safetensors", "np") as a, h5py.File(tmp_path / "out.h5") as b:
        assert a.metadata() == dict(b.attrs) == {"format": "pt"}


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_a_type_that_the_format_lacks_needs_a_cast(cli, tmp_path, suffix):
    source, out = tmp_path / "in.pt", tmp_path / f"out.{suffix}"
    torch.save(
        {"w": torch.tensor([1.5, -3e30], dtype=torch.bfloat16), "n": torch.tensor(7)}, source
    )
    outcome = cli("export", source, out)
    assert outcome.status == 2 and "bfloat16 values (w); cast to float32" in outcome.err
    assert list(tmp_path.iterdir()) == [source]
    assert cli("export", source, out, "--cast", "float32").status == 0
    want = {"w": torch.load(source)["w"].float().numpy(), "n": np.array(7)}
    assert_same(LOADERS[suffix](out), want)


@pytest.mark.parametrize(
    ("values", "dtype", "count"),
    [
        ([65519.0, 65520.0, np.inf, np.nan], "float16", 1),
        ([448.0, 1e4, np.inf], "float8_e4m3fn", 2),
        ([127.9, 128.0, -128.5, np.nan], "int8", 2),
        ([2.0**63, -(2.0**63)], "int64", 1),
        ([-1, 255, 256], "uint8", 2),
    ],
)
def test_an_overflow_is_counted(cli, save, tmp_path, values, dtype, count):
    out = tmp_path / "out.safetensors"
    outcome = cli("export", save({"w": np.array(values)}), out, "--cast", dtype, "--json")
    (finding,) = outcome.document["findings"]
    assert (outcome.status, finding["kind"], finding["tensors"]) == (1, "overflow", ["w"])
    assert f"for {count} value" in finding["message"]


def test_quantized_blocks_arrive_as_their_values(cli, tmp_path):
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(np.random.default_rng(0).normal(size=(4, 64)).astype("f4"), kind)
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "llama")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert "to float32" in cli("export", tmp_path / "in.gguf", tmp_path / "out.npz").out
    assert_same(load_npz(tmp_path / "out.npz"), {"w": gguf.dequantize(blocks, kind)})


def test_the_whole_tensors_of_a_cut_file_are_rescued(cli, model, weights, tmp_path):
    model.write_bytes(model.read_bytes()[:-1])
    outcome = cli("export", model, tmp_path / "out.safetensors", "--json")
    (lost,) = outcome.document["left_out"]
    assert outcome.status == 2 and lost in outcome.err
    del weights[lost]
    assert_same(load_file(tmp_path / "out.safetensors"), weights)


def test_a_failed_checksum_is_found_by_check_and_left_out_by_export(cli, tmp_path):
    source, good = tmp_path / "in.npz", {"a": np.ones(3), "c": np.ones(2)}
    np.savez(source, a=good["a"], b=np.zeros(3_000_000), c=good["c"])
    data = bytearray(source.read_bytes())
    data[len(data) // 2] = 1
    source.write_bytes(data)
    with zipfile.ZipFile(source) as archive:
        assert archive.testzip() == "b.npy"
    assert "checksum" in cli("check", source).err
    outcome = cli("export", source, tmp_path / "out.npz")
    assert outcome.status == 2 and "checksum" in outcome.err
    assert_same(load_npz(tmp_path / "out.npz"), good)


@pytest.mark.parametrize(
    ("out", "flags", "cause"),
    [
        ("model.safetensors", [], "never written over"),
        ("model.safetensors", ["--force"], "never written over"),
        ("old.npy", ["--filter", "embed"], "exists already; add --force"),
        ("old.npy", ["--force"], "holds one tensor, not 4"),
        ("out.txt", [], ".safetensors, .npy"),
        ("gone/out.h5", [], "no such file"),
        ("out.npz", ["--slice", "0, 0"], "does not fit 'layers.2.bias'"),
        ("out.npz", ["--cast", "str"], "not a numeric dtype"),
    ],
)
def test_a_refused_export_changes_no_file(cli, model, tmp_path, out, flags, cause):
    (tmp_path / "old.npy").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = cli("export", model, tmp_path / out, *flags)
    assert outcome.status == 2 and cause in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_force_replaces_a_file_unless_it_is_read_only(cli, model, weights, tmp_path):
    (out := tmp_path / "out.npz").write_text("old")
    out.chmod(0o444)
    outcome = cli("export", model, out, "--force")
    assert (outcome.status, out.read_text()) == (2, "old") and "read-only" in outcome.err
    out.chmod(0o644)
    assert cli("export", model, out, "--force").status == 0
    assert_same(load_npz(out), weights)


def test_names_that_collide_in_hdf5_are_refused(cli, save, tmp_path):
    source = save({"a": np.ones(1), "a/b": np.ones(1)})
    assert "HDF5 refuses 'a/b'" in cli("export", source, tmp_path / "out.h5").err
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("suffix", LOADERS)
def test_memory_stays_far_below_the_size_of_a_tensor(cli, save, tmp_path, suffix):
    values = np.resize(np.arange(251, dtype=np.uint8), (3, 4099, 4099))
    source = save({"w": values})
    tracemalloc.start()
    try:
        cli("export", source, tmp_path / f"out.{suffix}")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 4
    assert np.array_equal(LOADERS[suffix](tmp_path / f"out.{suffix}")["w"], values)


def test_an_export_is_not_blamed_for_the_settings_that_it_cannot_hold(cli, tmp_path):
    tensors = {"w": np.ones((4, 4), np.float32)}
    folder = write_folder(tmp_path / "m", tensors, model_type="bert", num_attention_heads=2)
    cli("export", folder, exported := tmp_path / "x.safetensors")
    assert cli("diff", exported, folder).status == 0
