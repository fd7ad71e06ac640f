import argparse
import collections
import pathlib
import pickle
import sys
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch

from tensorloupe.formats.local import open_path
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

DTYPES = """uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"""
ONE = torch.arange(6.0)


@pytest.fixture
def saved(tmp_path):
    def save(value, **options):
        torch.save(value, tmp_path / "file.pt", **options)
        return tmp_path / "file.pt"

    return save


def rezip(path, change=lambda name, data: data, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            if (data := change(name.partition("/")[2], data)) is not None:
                archive.writestr(name, data)
    return path


def test_every_dense_dtype_reads_back(saved, holds):
    torch.manual_seed(0)
    tensors = {
        name: torch.randint(256, (5, 48), dtype=torch.uint8).view(getattr(torch, name))
        for name in DTYPES.split()
    }
    tensors |= {"bool": ONE > 2, "scalar": torch.tensor(3), "empty": torch.ones(4, 0)}
    assert list(holds(saved(tensors), tensors).entries) == list(tensors)


def test_float4_counts_values_and_not_pairs(saved, holds):
    pairs = torch.tensor([[0x21, 0x43], [0xF7, 0x90]], dtype=torch.uint8)
    pairs = pairs.view(torch.float4_e2m1fn_x2)
    values = np.array([[0.5, 1, 1.5, 2], [6, -6, 0, -0.5]], ml_dtypes.float4_e2m1fn)
    expected = {"all": values, "row": values[1], "column": values[:, 2:].reshape(4)}
    holds(saved({"all": pairs, "row": pairs[1], "column": pairs[:, 1]}), expected)


def test_views_read_through_one_store(saved, holds):
    base = torch.arange(360.0).reshape(3, 4, 5, 6)
    views = {
        "base": base,
        "permuted": base.permute(3, 0, 2, 1),
        "stepped": base[1:, ::2, 1, 2:],
        "expanded": base[0, 0, 1].expand(7, 6),
        "windows": base.reshape(-1).unfold(0, 8, 3),
        "element": base[2, 1, 0, 3],
    }
    entries = holds(saved(views), views).entries
    assert len({id(entry.array.store) for entry in entries.values()}) == 1


def test_lazy_conjugation_and_negation_are_applied(saved, holds):
    z = torch.complex(ONE, ONE + 1)
    tensors = {"z": z, "conj": z.conj(), "neg": z.clone().conj().imag}
    assert tensors["neg"].is_neg()
    holds(saved(tensors), tensors)


def test_a_big_endian_checkpoint_is_swapped(saved, holds):
    tensors = {"f": ONE, "b": ONE.bfloat16(), "z": torch.complex(ONE, -ONE)}
    widths = {"data/0": "u4", "data/1": "u2", "data/2": "u4"}

    def swap(name, data):
        if name in widths:
            return np.frombuffer(data, widths[name]).byteswap().tobytes()
        return b"big" if name == "byteorder" else data

    path = rezip(saved(tensors), swap)
    holds(path, torch.load(path))
    holds(path, tensors)


Pair = collections.namedtuple("Pair", "left right")


class Slotted:
    __slots__ = ("held",)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_containers_give_names_and_plain_values_give_metadata(saved, holds, protocol):
    slotted = Slotted()
    slotted.held = ONE
    grid = np.arange(2400.0).reshape(10, 12, 20)
    arrays = {
        "small": np.arange(3, dtype=">i2"),
        "fortran": np.asfortranarray(grid),
        "permuted": grid.transpose(1, 0, 2),
        "empty": np.zeros((0, 2)),
        "text": np.array(["a", "bc"]),
        "objects": np.array(["a", "bc"], object),
        "dates": np.array(["2020-01-02"], "M8[D]"),
        "bfloat": np.arange(4).astype(ml_dtypes.bfloat16),
    }
    table = np.array([(1, [2.5, 3])], [("id", "u1"), ("xy", "f8", 2)])
    checkpoint = {
        "nest": [(ONE, {7: ONE, (1, "x"): ONE}), Pair(ONE, 2), collections.deque([ONE])],
        "default": collections.defaultdict(list, k=[torch.nn.Parameter(ONE)]),
        "slotted": slotted,
        "table": table,
        "epoch": 3,
        "loss": np.float32(0.5),
        "size": ONE.shape,
        "args": argparse.Namespace(out=pathlib.PurePosixPath("/a/b"), dtype=torch.half, tags={1}),
        **arrays,
    }
    names = "nest.0.0 nest.0.1.7 nest.0.1.1.x nest.1.0 nest.2.0 default.k.0 slotted.held"
    expected = dict.fromkeys(names.split(), ONE) | arrays
    expected |= {"table.id": table["id"], "table.xy": table["xy"]}
    assert holds(saved(checkpoint, pickle_protocol=protocol), expected).metadata == {
        "nest.1.1": 2,
        "epoch": 3,
        "loss": 0.5,
        "size": [6],
        "args.out": "/a/b",
        "args.dtype": "torch.float16",
        "args.tags": [1],
    }


def test_a_bare_tensor_has_a_fixed_name(saved, holds):
    holds(saved(ONE), {"tensor": ONE})


def test_modules_are_named_as_in_their_state_dict(saved, holds, tmp_path):
    shared = torch.nn.Linear(3, 3)
    model = torch.nn.Sequential(shared, torch.nn.Sequential(torch.nn.BatchNorm1d(3)), shared)
    assert holds(saved(model.state_dict()), model.state_dict()).metadata == {}
    holds(saved(model), model.state_dict())
    torch.jit.script(model).save(tmp_path / "scripted")
    holds(tmp_path / "scripted", torch.jit.load(tmp_path / "scripted").state_dict())


class Tagged(torch.Tensor):
    pass


def test_subclasses_and_attributes_of_tensors_are_kept(saved, holds):
    parameter = torch.nn.Parameter(ONE.clone())
    parameter.scale = ONE + 1
    path = saved({"p": parameter, "t": ONE.as_subclass(Tagged)})
    holds(path, {"p": ONE, "p.scale": ONE + 1, "t": ONE})


def test_nothing_that_a_pickle_names_is_imported_or_called(saved, holds, tmp_path):
    class Opener:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    snapshot = holds(saved({"w": ONE, "x": Opener()}), {"w": ONE})
    assert "open(" in snapshot.metadata["x"]
    assert not (tmp_path / "marker").exists()
    open_path(rezip(saved(0), lambda n, data: b"cthis\nx\n)R." if n == "data.pkl" else data))
    assert "this" not in sys.modules


def test_no_tensor_is_lost_to_a_repeated_name_or_as_a_key(saved, holds):
    path = saved({"a.b": ONE, "a": {"b": ONE + 1}, "by": {ONE + 2: 5}})
    (finding,) = holds(path, {"a.b": ONE, "a.b#2": ONE + 1, "by.0.key": ONE + 2}).findings
    assert finding.tensors == ("a.b#2",)


def test_a_cycle_is_walked_once(saved, holds):
    loop = {"w": ONE}
    loop["again"] = [loop]
    holds(saved(loop), {"w": ONE})


def test_exponential_sharing_is_cut_short_without_losing_a_tensor(saved):
    nest = [0]
    for _ in range(60):
        nest = [nest, nest]
    snapshot = open_path(saved({"nest": nest, "last": ONE}))
    assert list(snapshot.entries) == ["last"]
    assert [finding.kind for finding in snapshot.findings] == ["repeats"]


def test_deep_nesting_is_refused(saved, refused):
    deep = pickle.EMPTY_TUPLE + pickle.TUPLE1 * 200_000 + pickle.STOP
    refused(rezip(saved(0), lambda n, data: deep if n == "data.pkl" else data), "100 levels")


@pytest.mark.parametrize(
    ("pickled", "cause"),
    [
        (b"\x80\x02}", "ends early"),
        (b"\x8e" + b"\xff" * 8 + b".", "ends early"),
        (b"X\xff\xff\xff\xff.", "ends early"),
        (b"\xfe.", "broken at byte 1"),
        (b"h\x05.", "broken"),
        (b"R.", "broken"),
        (b"ctorch._utils\n_rebuild_tensor_v2\nK\x01\x85R.", "wrong arguments"),
    ],
)
def test_a_malformed_pickle_is_refused(saved, refused, pickled, cause):
    refused(rezip(saved(0), lambda n, data: pickled if n == "data.pkl" else data), cause)


@pytest.mark.parametrize(("data", "cause"), [(None, "lacks the member"), (b"1234", "outside")])
def test_a_missing_or_short_storage_costs_only_its_tensors(saved, data, cause):
    path = rezip(saved([ONE, ONE + 1]), lambda name, old: data if name == "data/0" else old)
    snapshot = open_path(path)
    assert cause in snapshot.damage[0]
    assert snapshot.entries["1"].array.values().tolist() == (ONE + 1).tolist()
    with pytest.raises(Error, match=cause):
        snapshot.entries["0"].array.values()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.ones(1).expand(2**20, 2**20), "the limit"),
        (lambda: torch.ones(2, 3, device="meta"), "meta device"),
    ],
)
def test_a_tensor_that_cannot_be_read_is_listed_with_the_reason(saved, make, cause):
    array = open_path(saved(make())).entries["tensor"].array
    assert array.shape == tuple(make().shape)
    with pytest.raises(Error, match=cause):
        array.values()


def test_a_deflated_archive_reads_the_same(saved, holds):
    tensors = {"w": torch.rand(300, 40).T, "one": ONE}
    holds(rezip(saved(tensors), method=zipfile.ZIP_DEFLATED), tensors)


def test_a_doubled_archive_is_refused(saved, refused):
    path = rezip(saved(ONE))
    path.write_bytes(path.read_bytes() * 2)
    refused(path, "several zip archives")


@pytest.mark.parametrize("way", ["zip", "legacy", "pickle"])
def test_opening_reads_no_weights(saved, monkeypatch, way):
    large = [torch.zeros(500_000), np.zeros(500_000), torch.ones(500, 500).to_sparse()]
    path = saved(large, pickle_protocol=4, _use_new_zipfile_serialization=way == "zip")
    if way == "pickle":
        path.write_bytes(pickle.dumps(large))
    lengths, fill = [], FileStorage.fill

    def counting(self, offsets, length, into):
        lengths.append(length * len(offsets))
        fill(self, offsets, length, into)

    monkeypatch.setattr(FileStorage, "fill", counting)
    assert len(open_path(path).entries) == 3
    assert sum(lengths) < 300_000
