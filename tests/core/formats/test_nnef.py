import json
import shutil
import struct

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorloupe
from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tests.mutating import assert_survives, spoiled
from tests.recorded import FIXTURES, assert_holds, recorded, unreadable

HERE = FIXTURES / "nnef"
EXPECTED = recorded("nnef")
TRACT = 0x5452
DEQUANTIZED = json.loads((HERE / "quantized.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(HERE / "khronos.nnef", tmp_path / "model")


@pytest.fixture
def quantized(tmp_path):
    return shutil.copytree(HERE / "quantized.nnef", tmp_path / "quantized")


def packed(snapshot):
    return {name for name, entry in snapshot.entries.items() if entry.packed}


def one_tensor(tmp_path, shape, bits, kind, vendor, data):
    lengths = [*shape, *[0] * (8 - len(shape))]
    header = struct.pack("<II8IIHH", len(data), len(shape), *lengths, bits, kind, vendor)
    (tmp_path / "w.dat").write_bytes((b"\x4e\xef\1\0" + header).ljust(128, b"\0") + data)
    return open_path(tmp_path / "w.dat")


@pytest.mark.parametrize("name", EXPECTED)
def test_values_are_those_that_khronos_loads(name):
    snapshot = open_path(HERE / name)
    assert_holds(snapshot, EXPECTED[name])
    assert (snapshot.format, snapshot.damage, unreadable(snapshot)) == ("nnef", (), set())


def test_the_graph_file_opens_its_model():
    snapshot = open_path(HERE / "khronos.nnef/graph.nnef")
    assert_holds(snapshot, EXPECTED["khronos.nnef"])
    assert snapshot.metadata == {"version": "1.0", "graph": "net"}


def test_one_file_is_a_tensor_of_its_name():
    snapshot = open_path(HERE / "khronos.nnef/types/bool.dat")
    assert_holds(snapshot, {"bool": EXPECTED["khronos.nnef"]["types/bool"]})


def test_tracts_complex_numbers_and_strings_are_read(tmp_path):
    values = np.array([1 + 2j, -3j], "<c8")
    assert_holds(one_tensor(tmp_path, (2,), 64, 0, TRACT, values.tobytes()), {"w": values})
    strings = one_tensor(tmp_path, (2,), 0xFFFF, 0x1000, TRACT, b"\1\0\0\0a\3\0\0\0n\xc3\xa9")
    assert strings.entries["w"].array.values().tolist() == ["a", "né"]


def test_tracts_q4_0_decodes_as_in_gguf(tmp_path):
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(np.random.default_rng(0).normal(size=(3, 64)).astype("f4"), kind)
    snapshot = one_tensor(tmp_path, (3, 64), 0xFFFFFFFF, 0x3040, TRACT, blocks.tobytes())
    assert_holds(snapshot, {"w": gguf.dequantize(blocks, kind)})


def test_an_unknown_type_is_listed(tmp_path):
    assert unreadable(one_tensor(tmp_path, (2,), 8, 0x77, TRACT, b"ab")) == {"w"}


def test_missing_and_cut_files_do_not_hide_the_others(folder):
    (folder / "types/int8.dat").unlink()
    (folder / "types/int16.dat").write_bytes(b"")
    cut = folder / "types/int32.dat"
    cut.write_bytes(cut.read_bytes()[:-10])
    snapshot = open_path(folder)
    lost = {"types/int8", "types/int16", "types/int32"}
    assert unreadable(snapshot) == lost
    assert {snapshot.entries[name].array.shape for name in lost} == {(3, 7)}
    assert_holds(snapshot, {k: v for k, v in EXPECTED["khronos.nnef"].items() if k not in lost})
    assert "10 of its 212 bytes are missing" in " ".join(snapshot.damage)


@pytest.mark.parametrize("archive", [None, "gztar"])
def test_quantized_values_are_those_that_khronos_computes_with(quantized, archive):
    source = shutil.make_archive(quantized, archive, quantized) if archive else quantized
    with tensorloupe.open(source) as snapshot:
        assert snapshot.keys() == DEQUANTIZED.keys()
        for name, expected in DEQUANTIZED.items():
            for key in np.s_[:], np.s_[1::2, 2:5]:
                part = np.array(expected)[key]
                np.testing.assert_allclose(snapshot[name][key], part, atol=1e-6 * abs(part).max())


def test_models_that_differ_only_in_a_scale_are_different(quantized):
    schemes = quantized / "graph.quant"
    schemes.write_text(schemes.read_text().replace("2e-05", "4e-05"))
    result = tensorloupe.compare(HERE / "quantized.nnef", quantized).to_dict()
    changed = [pair["a"] for pair in result["pairs"] if pair["status"] != "identical"]
    assert (result["verdict"], changed) == ("different", ["layer/whole"])


@pytest.mark.parametrize(
    "scheme",
    [
        "logarithmic_quantize(max = 1.0, bits = 8)",
        "zero_point_linear_quantize(zero_point = 0, scale = [1.0, 2.0])",
        "zero_point_linear_quantize(zero_point = 0, scale = [[[1.0]]], x = y)",
        "linear_quantize(min = 1.0, max = 1.0, bits = 8)",
        "linear_quantize(min = 0.0, max = 1.0, bits = 100000)",
        "linear_quantize()",
    ],
)
def test_codes_whose_scheme_cannot_be_applied_are_marked(quantized, scheme):
    with (quantized / "graph.quant").open("a") as file:
        print(f'"wide": {scheme};', file=file)
    snapshot = open_path(quantized)
    assert (packed(snapshot), snapshot.damage) == ({"layer/wide"}, ())
    assert [(f.kind, f.tensors) for f in snapshot.findings] == [("packed", ("layer/wide",))]


def test_codes_without_their_scheme_are_marked(quantized):
    assert packed(open_path(quantized / "layer/rows.dat")) == {"rows"}
    schemes = quantized / "graph.quant"
    schemes.write_text(schemes.read_text().partition('"rows"')[0] + '"ro')
    snapshot = open_path(quantized)
    assert packed(snapshot) == {"layer/rows", "layer/columns", "layer/unsigned"}
    assert snapshot.damage == (f"{schemes} is cut off or damaged.",)


def test_comments_name_no_variables(folder):
    graph = folder / "graph.nnef"
    comment = "# it's = variable(label = 'gone', shape = [1]);\r\n"
    graph.write_text(comment + graph.read_text() + comment, encoding="utf-8-sig")
    snapshot = open_path(folder)
    assert (len(snapshot.entries), snapshot.damage) == (len(EXPECTED["khronos.nnef"]), ())


def test_a_label_may_not_leave_the_folder(folder):
    graph = folder / "graph.nnef"
    graph.write_text(graph.read_text().replace("types/int8", "../int8"))
    with pytest.raises(Error, match="outside"):
        open_path(folder)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.sampled_from(["graph.nnef", "types/bool.dat", "types/float32.dat"]), st.data())
def test_a_spoiled_file_gives_a_snapshot_or_an_error(tmp_path_factory, name, data):
    folder = shutil.copytree(HERE / "khronos.nnef", tmp_path_factory.mktemp("spoiled") / "model")
    (folder / name).write_bytes(data.draw(spoiled((folder / name).read_bytes())))
    assert_survives(folder)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(spoiled((HERE / "quantized.nnef/graph.quant").read_bytes()))
def test_spoiled_schemes_give_a_snapshot(tmp_path_factory, data):
    folder = shutil.copytree(HERE / "quantized.nnef", tmp_path_factory.mktemp("spoiled") / "model")
    (folder / "graph.quant").write_bytes(data)
    assert_survives(folder)
