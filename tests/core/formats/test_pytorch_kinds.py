"""Tensors that are not plain and dense, and files that are not from `torch.save`."""

import io
import pickle
import struct
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable
from tests.mutating import assert_survives, spoiled

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)

WRITERS = {
    "zip": torch.save,
    "legacy": lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
    "pickle": lambda value, path: path.write_bytes(pickle.dumps(value)),
}


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "file.pt2"


def sparse_tensors():
    grid = torch.randn(12, 18) * (torch.rand(12, 18) < 0.2) + 0
    batch = torch.randn(2, 3, 4, 6, 5) * (torch.rand(4, 6, 1) < 0.4) + 0
    repeated = torch.randint(4, (2, 60))
    return {
        "coo": grid.to_sparse(),
        "csr": grid.to_sparse_csr(),
        "csc": grid.to_sparse_csc(),
        "bsr": grid.to_sparse_bsr((2, 3)),
        "bsc": grid.to_sparse_bsc((4, 2)),
        "hybrid": batch.to_sparse(3),
        "batched_csr": batch.to_sparse_csr(dense_dim=1),
        "batched_bsc": batch.to_sparse_bsc((2, 3), dense_dim=1),
        "repeated": torch.sparse_coo_tensor(repeated, torch.randn(60), (5, 4)),
        "bfloat": torch.sparse_coo_tensor(repeated, torch.randn(60).bfloat16(), (5, 4)),
        "bool": (grid > 0).to_sparse(),
        "complex": torch.complex(grid, grid).to_sparse_csr(),
        "none": torch.zeros(3, 2).to_sparse_csr(),
        "scalar": torch.tensor(2.0).to_sparse(),
        "parameter": nn.Parameter(grid.to_sparse()),
    }


def quantized_tensors():
    x = torch.randn(6, 7, 5) * 9
    scales, zeros = torch.rand(7).double() / 3, torch.randint(9, (7,))
    wide = torch.randint(-(2**30), 2**30, (7, 9), dtype=torch.int32)
    return {
        "qint8": torch.quantize_per_tensor(x, 0.37, -3, torch.qint8),
        "quint8": torch.quantize_per_tensor(x, 0.11, 130, torch.quint8)[1:, ::2].permute(2, 0, 1),
        "qint8.channel": torch.quantize_per_channel(x, scales, zeros, 1, torch.qint8),
        "quint8.float": torch.quantize_per_channel(x, scales.float(), zeros / 7, 1, torch.quint8),
        "qint32": torch._make_per_tensor_quantized_tensor(wide, 0.013, 77),
        "qint32.channel": torch._make_per_channel_quantized_tensor(wide, scales, zeros, 0),
        "quint4x2": torch.quantize_per_tensor(x, 1.3, 7, torch.quint4x2),
        "quint4x2.channel": torch.quantize_per_channel(
            x, scales.float() * 5, zeros / 2, 1, torch.quint4x2
        ),
        "quint2x4": torch.quantize_per_tensor(x, 5.1, 1, torch.quint2x4),
    }


@pytest.mark.parametrize("way", WRITERS)
def test_sparse_tensors_read_as_dense(path, holds, way):
    tensors = sparse_tensors()
    WRITERS[way](tensors, path)
    entries = holds(path, {name: t.to_dense() for name, t in tensors.items()}).entries
    assert entries["repeated"].note == "sparse COO, 60 values stored"


def test_a_region_of_a_sparse_tensor_does_not_densify_the_rest(path):
    indices, values = torch.randint(60_000, (2, 300_000)), torch.randn(300_000)
    tensor = torch.sparse_coo_tensor(indices, values, (60_000, 60_000))
    torch.save([tensor, tensor.to_sparse_csc()], path)
    want = tensor.index_select(0, torch.arange(5, 60_000, 7000)).to_dense().numpy()
    for entry in open_path(path).entries.values():
        tracemalloc.start()
        got = entry.array.values((range(5, 60_000, 7000), range(60_000)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert np.array_equal(got, want) and peak < 64 * 2**20


def test_a_vast_sparse_tensor_is_listed_by_its_parts(path):
    torch.save({"a": torch.sparse_coo_tensor([[1], [2]], [3.0], (10**6, 10**6))}, path)
    entries = open_path(path).entries
    assert "the limit" in entries["a"].array.reason
    assert entries["a.indices"].array.values().tolist() == [[1], [2]]
    assert entries["a.values"].array.values().tolist() == [3]


def test_a_sparse_index_outside_the_shape_is_damage(path):
    torch.save(torch.sparse_coo_tensor([[-1]], [3.0], (4,), check_invariants=False), path)
    with pytest.raises(Error, match="outside its shape"):
        open_path(path).entries["tensor"].array.values()


@pytest.mark.parametrize("way", ["zip", "legacy"])
def test_quantized_tensors_read_as_torch_dequantizes_them(path, holds, way):
    tensors = quantized_tensors()
    WRITERS[way](tensors, path)
    snapshot = holds(path, {name: t.dequantize() for name, t in tensors.items()})
    assert snapshot.findings == ()
    for name, entry in snapshot.entries.items():
        assert entry.array.backing.type_name == name.partition(".")[0]


def test_packed_weights_have_one_name_however_the_model_is_saved(path, holds):
    linear = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(5, 3)))[0]
    convolution = torch.ao.nn.quantized.Conv2d(2, 3, 1)
    weight = torch.quantize_per_tensor(torch.randn(3, 2, 1, 1), 0.1, 0, torch.qint8)
    convolution.set_weight_bias(weight, torch.randn(3))
    model = nn.Sequential(linear, convolution)
    expected = {
        "0._packed_params._packed_params.0": linear.weight().dequantize(),
        "0._packed_params._packed_params.1": linear.bias(),
        "1.weight": weight.dequantize(),
        "1.bias": convolution.bias(),
    }
    torch.save(model, path)
    holds(path, expected)
    torch.jit.script(model).save(path)
    holds(path, expected)
    state = model.state_dict()
    torch.save(state, path)
    holds(path, expected | {k: v for k, v in state.items() if k.endswith(("scale", "point"))})


def test_raw_bits_keep_the_name_of_their_type(path, holds):
    raw = torch.arange(8, dtype=torch.uint8)
    torch.save({"a": raw.view(torch.bits8)}, path)
    assert holds(path, {"a": raw}).entries["a"].array.backing.type_name == "bits8"


def test_nested_tensors_are_listed_by_their_parts(path, holds):
    parts = [torch.randn(3, 5), torch.randn(2, 5)]
    jagged = torch.nested.nested_tensor(parts, layout=torch.jagged)
    torch.save({"n": torch.nested.nested_tensor(parts), "j": jagged}, path)
    expected = {"n.0": parts[0], "n.1": parts[1], "j.values": torch.cat(parts)}
    holds(path, expected | {"j.offsets": jagged.offsets()})


def test_a_dtensor_is_what_its_rank_held_and_says_so(path, holds):
    from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    local = torch.randn(2, 5)
    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        mesh = init_device_mesh("cpu", (2,))
        placements = {"shard": Shard(0), "copy": Replicate()}
        torch.save({k: DTensor.from_local(local, mesh, [p]) for k, p in placements.items()}, path)
    finally:
        torch.distributed.destroy_process_group()
    entries = holds(path, {"shard": local, "copy": local}).entries
    assert "shard of a DTensor of shape [4, 5]" in entries["shard"].note
    assert entries["copy"].note == ""


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3).bfloat16()
        self.register_buffer("view", torch.randn(5, 6)[1:, ::2].T)
        self.shift = torch.randn(3)

    def forward(self, x):
        return self.linear(x) + self.view[:, 0] + self.shift


def test_traced_frozen_and_mobile_scripts_open(path, holds):
    model = nn.Sequential(nn.Linear(4, 3)).eval()
    traced = torch.jit.trace(model, torch.ones(4))
    traced.save(path)
    assert holds(path, model.state_dict()).findings == ()
    traced._save_for_lite_interpreter(str(path))
    holds(path, model.state_dict())
    torch.jit.freeze(traced).save(path)
    got = [entry.array.values().tolist() for entry in open_path(path).entries.values()]
    assert sorted(got, key=str) == sorted((p.tolist() for p in model.parameters()), key=str)


def test_a_script_holds_sparse_tensors_in_a_way_of_its_own(path, holds):
    model = nn.Identity()
    model.register_buffer("coo", torch.eye(3).to_sparse())
    model.register_buffer("csr", torch.eye(3).to_sparse_csr())
    torch.jit.script(model).save(path)
    holds(path, {"coo": torch.eye(3), "csr": torch.eye(3)})


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model, path = Net(), tmp_path_factory.mktemp("exported") / "model.pt2"
    torch.export.save(torch.export.export(model, (torch.ones(4).bfloat16(),)), path)
    return model, path


def test_an_exported_program_has_its_weights_and_constants(exported, holds):
    model, path = exported
    assert holds(path, model.state_dict() | {"shift": model.shift}).format == "torch.export"


def test_an_exported_program_of_torch_2_8_holds_a_saved_state_dict(path, holds):
    state = Net().state_dict()
    torch.save(state, path)
    saved = path.read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("m/archive_format", "pt2")
        archive.writestr("m/data/weights/model.pt", saved)
    holds(path, state)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_legacy_stream_has_views_and_whole_modules(path, holds, protocol):
    base, model = torch.randn(4, 6), nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    tensors = {"base": base, "view": base.T[1::2], "half": base.half(), "empty": torch.ones(0)}
    tensors["float8"] = base.to(torch.float8_e5m2)
    options = {"_use_new_zipfile_serialization": False, "pickle_protocol": protocol}
    torch.save(tensors | {"m": model}, path, **options)
    entries = holds(path, tensors | model.state_dict(prefix="m.")).entries
    assert entries["base"].array.backing.key == entries["view"].array.backing.key


@pytest.mark.parametrize("missing", [1, 400, 408, 500])
def test_a_cut_off_legacy_stream_keeps_its_whole_tensors(path, missing):
    tensors = {str(n): torch.randn(100) for n in range(4)}
    WRITERS["legacy"](tensors, path)
    path.write_bytes(path.read_bytes()[:-missing])
    snapshot = open_path(path)
    whole = {n: e.array for n, e in snapshot.entries.items() if not isinstance(e.array, Unreadable)}
    assert [entry.array.shape for entry in snapshot.entries.values()] == [(100,)] * 4
    assert len(whole) == (3 if missing <= 408 else 2)
    assert all(np.array_equal(array.values(), tensors[name]) for name, array in whole.items())
    assert len(snapshot.damage) == 1 and f"cut off: {missing} of its" in snapshot.damage[0]


def write_first_format(path):
    """No torch that still runs can write this; `torch.load` is the judge of it."""

    def dumps(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    values = np.arange(12, dtype="<f4").tobytes()
    storage = dumps(1, (7, "cpu", torch.FloatStorage)) + struct.pack("<q", 12) + values
    members = {
        "sys_info": dumps({"little_endian": True}),
        "pickle": b"\x80\x02}X\x01\0\0\0wX\x01\0\0\09Qs.",
        "tensors": dumps(1, (9, 8, None)) + struct.pack("<6q", 2, 2, 3, 1, 2, 1),
        "storages": storage + dumps([(8, 7, 2, 10)]),
    }
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 0.5
            tar.addfile(info, io.BytesIO(data))


def test_the_tar_of_the_first_versions_opens(path, holds):
    write_first_format(path)
    holds(path, torch.load(path, weights_only=False))


@pytest.mark.parametrize("way", [*WRITERS, "exported", "tar"])
def test_a_spoiled_file_opens_or_is_refused(path, exported, way):
    if way == "exported":
        data = exported[1].read_bytes()
    elif way == "tar":
        write_first_format(path)
        data = path.read_bytes()
    else:
        sparse, quantized = sparse_tensors(), quantized_tensors()
        WRITERS[way]([sparse["bsc"], sparse["hybrid"], quantized["qint8.channel"]], path)
        data = path.read_bytes()

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(st.data())
    def check(draws):
        path.write_bytes(draws.draw(spoiled(data)))
        assert_survives(path)

    check()
