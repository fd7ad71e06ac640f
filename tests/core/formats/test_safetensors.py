import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tensorloupe.formats.common import limits
from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable

DTYPES = """uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights"


def write(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def listing(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_every_dtype_reads_back_with_its_metadata(path, holds):
    torch.manual_seed(0)
    tensors = {
        name: torch.randint(256, (5, 48), dtype=torch.uint8).view(getattr(torch, name))
        for name in DTYPES.split()
    }
    tensors |= {"bool": torch.rand(9) > 0.5, "层": torch.tensor(2.5), "empty": torch.ones(0, 3)}
    save_file(tensors, path, {"format": "pt"})
    snapshot = holds(path, tensors)
    assert snapshot.metadata == {"format": "pt"}
    assert snapshot.findings == ()
    assert snapshot.entries["bool"].file == str(path)


def test_float4_has_two_values_to_a_byte_low_bits_first(path, holds):
    pairs = torch.tensor([[0x21, 0x43, 0x65], [0xF7, 0x90, 0xBA]], dtype=torch.uint8)
    save_file({"w": pairs.view(torch.float4_e2m1fn_x2)}, path)
    values = [[0.5, 1, 1.5, 2, 3, 4], [6, -6, 0, -0.5, -1, -1.5]]
    holds(path, {"w": np.array(values, ml_dtypes.float4_e2m1fn)})


@pytest.mark.parametrize(("code", "name"), [("F6_E2M3", "float6_e2m3fn"), ("F5", "F5")])
def test_a_type_that_cannot_be_decoded_is_listed_beside_the_rest(path, code, name):
    header = {"odd": listing(code, [4], [0, 3]), "fine": listing("U8", [1], [3, 4])}
    entries = open_path(write(path, header, b"abcd")).entries
    assert entries["odd"].array.backing.type_name == name
    assert entries["fine"].array.values().tolist() == [ord("d")]
    with pytest.raises(Error, match=code):
        entries["odd"].array.values()


def test_a_cut_off_file_keeps_its_whole_tensors(path):
    save_file({name: torch.arange(10.0) for name in "abc"}, path)
    path.write_bytes(path.read_bytes()[:-50])
    snapshot = open_path(path)
    assert snapshot.entries["a"].array.values().tolist() == list(range(10))
    lost = [name for name, e in snapshot.entries.items() if isinstance(e.array, Unreadable)]
    assert lost == ["b", "c"]
    assert "cut off: 50 of its" in snapshot.damage[0]


def test_a_file_cut_off_in_its_header_is_refused(path, refused):
    save_file({"a": torch.ones(2)}, path)
    path.write_bytes(path.read_bytes()[:20])
    refused(path, "cut off: at least")


def test_quotes_in_names_and_metadata_are_only_text(path):
    save_file({'a"b': torch.ones(2), "c": torch.ones(1)}, path, metadata={'k"': '{"dtype": "F32"}'})
    snapshot = open_path(path)
    assert set(snapshot.entries) == {'a"b', "c"}
    assert snapshot.metadata == {'k"': '{"dtype": "F32"}'}


def test_what_only_python_takes_for_json_still_opens(path):
    header = {"__metadata__": {"loss": float("inf"), "data": "caf\udce9"}, "a": listing()}
    snapshot = open_path(write(path, header, bytes(8)))
    assert (list(snapshot.entries), snapshot.metadata) == (["a"], header["__metadata__"])


FIELDS = b'{"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}'


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (b'{"a": ', "not JSON"),
        (b'{"\xff": 1}', "not JSON"),
        pytest.param(b'{"a":' + b"[" * 100_000, "not JSON", id="deep"),
        (b'{"a": {}, "a": {}}', "'a' twice"),
        (b'{"a": %s, "a": %s}' % (FIELDS, FIELDS), "'a' twice"),
        (b'{"a": %s, "\\u0061": %s}' % (FIELDS, FIELDS), "'a' twice"),
        (b'{"a": {"dtype": "I32", %s}' % FIELDS[1:], "'dtype' twice"),
        (b'{"__metadata__": {"k": "1", "k": "2"}, "a": %s}' % FIELDS, "'k' twice"),
        (b'{"__metadata__": {}, "__metadata__": {}, "a": %s}' % FIELDS, "'__metadata__' twice"),
        ({"a": 3}, "lacks a dtype"),
        ({"a": {"dtype": "F32", "shape": [2]}}, "lacks a dtype"),
        ({"a": listing(dtype=[])}, "dtype of 'a'"),
        ({"a": listing(shape=[-2])}, "shape of 'a'"),
        ({"a": listing(shape=[2.0])}, "shape of 'a'"),
        ({"a": listing(), "b": listing(shape=[2.0], offsets=[8, 16])}, "shape of 'b'"),
        ({"a": listing(shape=[3])}, "need 12"),
        ({"a": listing(shape=[1] * 40 + [2])}, "32 axes"),
        ({"a": listing(shape=[0, 2**62], offsets=[0, 0])}, "values in 'a'"),
        ({"a": listing(offsets=[8, 0])}, "offsets of 'a'"),
        ({"a": listing(offsets=[-8, 0])}, "offsets of 'a'"),
        ({"a": listing(), "b": listing(offsets=[4, 12])}, "'a' and 'b' overlap"),
    ],
)
def test_a_malformed_header_is_refused(path, refused, header, cause):
    refused(write(path, header, bytes(12)), cause)


def test_a_vast_header_is_refused_unread(path, refused):
    path.write_bytes((2**31).to_bytes(8, "little") + b"{}")
    refused(path, "100,000,000 bytes of header")


def test_too_many_tensors_are_refused(path, refused, monkeypatch):
    monkeypatch.setattr(limits, "TENSORS", 2)
    save_file({name: torch.ones(1) for name in "abc"}, path)
    refused(path, "more than 2 tensors")


def test_bytes_outside_any_tensor_are_a_warning(path):
    (finding,) = open_path(write(path, {"a": listing()}, bytes(11))).findings
    assert finding.severity == "warning"
    assert "3 bytes" in finding.message


def test_opening_imports_no_other_reader(path):
    save_file({"a": torch.ones(2)}, path)
    script = (
        "import sys, pathlib; from tensorloupe.formats.local import open_path;"
        "open_path(pathlib.Path(sys.argv[1]));"
        "print([m for m in sys.modules if m.endswith(('h5py', 'numba', 'torch', '.zipped'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "[]\n"
