import shutil
import struct
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf.scripts.gguf_convert_endian import convert_byteorder
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorloupe import Error
from tensorloupe.formats.gguf.blocks import encoding_of
from tensorloupe.formats.local import open_path
from tensorloupe.tensor.arrays.lazy import Unreadable
from tests.mutating import assert_survives, spoiled
from tests.quantizers import packed

MADE = Path(__file__).parents[2] / "fixtures" / "gguf"
_OURS = ("Q1_0", "Q2_0")  # `gguf` cannot decode these.
BLOCK_TYPES = [k for k in Type if gguf.GGML_QUANT_SIZES[k][0] > 1 and k.name not in _OURS]
RANDOM = np.random.default_rng(0)
FLOATS = {name: RANDOM.normal(size=(3, 32)).astype("f4") for name in "abc"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def write(path, tensors, describe=lambda writer: None, **options):
    """A tensor is an array, or its bytes with their type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    describe(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(kind, rows=5, blocks=3):
    return RANDOM.integers(256, size=(rows, blocks * gguf.GGML_QUANT_SIZES[kind][1]), dtype="u1")


def decoded(raw, kind):
    with np.errstate(all="ignore"):
        return gguf.quants.dequantize(raw, kind)


def finite_blocks(kind, rows, blocks):
    """The bits of a computed NaN depend on where it falls in the processor's vectors."""
    raw = random_blocks(kind, 3 * rows * blocks, 1)
    return raw[np.isfinite(decoded(raw, kind)).all(axis=1)][: rows * blocks].reshape(rows, -1)


def patch(path, old, new):
    assert path.read_bytes().count(old) == 1
    path.write_bytes(path.read_bytes().replace(old, new))


def unreadable(snapshot):
    return [name for name, e in snapshot.entries.items() if isinstance(e.array, Unreadable)]


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_plain_types_are_read_in_either_byte_order(path, holds, order):
    kinds = ("f2", "f4", "f8", "i1", "i2", "i4", "i8")
    tensors = {kind: RANDOM.normal(0, 30, (2, 3, 4, 5)).astype(kind) for kind in kinds}
    tensors["empty"] = np.zeros((0, 3), "f4")
    bfloat = FLOATS["a"].astype(ml_dtypes.bfloat16)
    write(path, tensors | {"bf16": (bfloat.view("u2"), Type.BF16)}, endianess=order)
    assert holds(path, tensors | {"bf16": bfloat}).format == "GGUF"


@pytest.mark.parametrize("kind", BLOCK_TYPES, ids=lambda kind: kind.name)
def test_a_block_type_decodes_as_in_gguf_or_says_that_it_cannot(path, holds, kind):
    try:
        raw = finite_blocks(kind, 5, 3)
    except NotImplementedError:
        snapshot = open_path(write(path, {"w": (random_blocks(kind), kind), **FLOATS}))
        assert (unreadable(snapshot), snapshot.damage) == (["w"], ())
        with pytest.raises(Error, match=f"{kind.name}, which the gguf library cannot decode"):
            snapshot.entries["w"].array.values()
    else:
        snapshot = holds(write(path, {"w": (raw, kind)}), {"w": decoded(raw, kind)})
        assert snapshot.entries["w"].array.nbytes == raw.size
    assert snapshot.entries["w"].array.backing.type_name == kind.name


@pytest.mark.parametrize(
    ("code", "bits", "length", "levels"), [(41, 1, 128, [-1, 1]), (42, 2, 64, [-1, 0, 1, 2])]
)
def test_the_types_of_one_and_two_bits_decode_as_in_ggml(code, bits, length, levels):
    codes, scales = RANDOM.integers(2**bits, size=(3, length)), np.array([[0.5], [-3], [0]], "<f2")
    raw = np.hstack([scales.view("u1"), packed(codes, bits, "u1")]).reshape(-1)
    values = encoding_of(code, big_endian=False).decode(raw)
    np.testing.assert_array_equal(values, (np.take(levels, codes) * scales).reshape(-1))


def test_a_tensor_of_many_blocks_is_decoded_whole(path, holds):
    raw = finite_blocks(Type.Q4_K, 301, 4)
    holds(write(path, {"w": (raw, Type.Q4_K)}), {"w": decoded(raw, Type.Q4_K)})


def test_blocks_converted_to_big_endian_keep_their_values(path, holds, monkeypatch):
    kinds = (Type.Q4_0, Type.Q8_0, Type.Q4_K, Type.Q6_K, Type.MXFP4, Type.NVFP4)
    tensors = {kind.name: (finite_blocks(kind, 2, 2), kind) for kind in kinds}
    reader = gguf.GGUFReader(write(path, tensors), "r+")
    monkeypatch.setattr("builtins.input", lambda _: "YES")
    convert_byteorder(reader, Namespace(order="big", dry_run=False))
    reader.data.flush()
    assert path.read_bytes()[4:8] == b"\0\0\0\3"
    holds(path, {name: decoded(*tensor) for name, tensor in tensors.items()})


def test_the_alignment_is_followed(path, holds):
    holds(write(path, FLOATS, lambda writer: writer.add_custom_alignment(1024)), FLOATS)


def test_version_2_is_read_and_others_are_named(path, holds, refused):
    patch(write(path, FLOATS), b"GGUF\3", b"GGUF\2")
    holds(path, FLOATS)
    patch(path, b"GGUF\2", b"GGUF\1")
    refused(path, "version 1")


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_metadata_keeps_its_keys_and_the_whole_vocabulary(path, order):
    tokens = [f"▁é{number}" for number in range(40_000)]

    def describe(writer):
        writer.add_token_list(tokens)
        writer.add_token_merges(tokens)
        writer.add_token_scores([0.5] * 1500)
        writer.add_int8("small", -3)
        writer.add_uint64("large", 2**64 - 1)
        writer.add_float64("real", 0.1)
        writer.add_bool("flag", True)
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_array("bytes", ["a"])

    patch(write(path, {}, describe, endianess=order), b"bytes", b"byte\xff")
    assert open_path(path).metadata == {
        "general.architecture": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.merges": [*tokens[:1000], "… 39,000 more"],
        "tokenizer.ggml.scores": [*[0.5] * 1000, "… 500 more"],
        "small": -3,
        "large": 2**64 - 1,
        "real": 0.1,
        "flag": True,
        "nested": [[1, 2], [3]],
        "byte\\xff": ["a"],
    }


@pytest.fixture
def parts(tmp_path):
    return sorted(Path(shutil.copy(part, tmp_path)) for part in MADE.glob("*.gguf"))


@pytest.mark.parametrize("which", [0, 1, 2, "folder"])
def test_a_model_split_by_llama_cpp_opens_by_any_part_or_its_folder(parts, holds, which):
    source = parts[0].parent if which == "folder" else parts[which]
    snapshot = holds(source, dict(np.load(MADE / "values.npz")))
    assert snapshot.metadata["llama.block_count"] == 1
    assert {entry.file for entry in snapshot.entries.values()} == set(map(str, parts))


def test_a_first_part_may_hold_only_metadata(path, holds):
    write(path, FLOATS, split_max_tensors=2, small_first_shard=True)
    holds(path.with_name("model-00001-of-00003.gguf"), FLOATS)


def test_a_missing_or_broken_part_leaves_the_others(parts):
    parts[0].unlink()
    parts[2].write_bytes(b"")
    snapshot = open_path(parts[1])
    assert len(snapshot.entries) == 3
    broken, missing = snapshot.damage
    assert f"{parts[2]} is empty" in broken
    assert f"1 of its 3 parts: {parts[0].name}" in missing


def test_a_renamed_part_does_not_pass_for_the_model(parts, path):
    (damage,) = open_path(parts[0].rename(path)).damage
    assert "one of 3 parts" in damage


def test_a_cut_off_file_keeps_its_whole_tensors(path, refused):
    data = write(path, FLOATS).read_bytes()
    path.write_bytes(data[:-400])
    snapshot = open_path(path)
    assert unreadable(snapshot) == ["b", "c"]
    assert np.array_equal(snapshot.entries["a"].array.values(), FLOATS["a"])
    assert f"400 of its {len(data):,} bytes are missing" in snapshot.damage[0]
    path.write_bytes(data[:100])
    refused(path, "cut off")


def listing(width, code):
    return b"b" + struct.pack("<IQQI", 2, width, 3, code)


def test_an_unknown_type_hides_no_other_tensor(path):
    patch(write(path, FLOATS), listing(32, 0), listing(32, 133))
    snapshot = open_path(path)
    assert (unreadable(snapshot), snapshot.damage) == (["b"], ())
    assert snapshot.entries["b"].array.nbytes == FLOATS["b"].nbytes


@pytest.mark.parametrize(("width", "kind"), [(64, Type.F32), (33, Type.Q8_0)])
def test_a_shape_that_does_not_fit_its_bytes_is_damage(path, width, kind):
    patch(write(path, FLOATS), listing(32, 0), listing(width, kind))
    snapshot = open_path(path)
    assert unreadable(snapshot) == ["b"]
    assert "does not fit" in snapshot.damage[0]


def test_vast_claims_are_refused_unread(path, refused):
    path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 2**40, 0))
    refused(path, "1,000,000 tensors")
    path.write_bytes(b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**40))
    refused(path, "100,000,000 bytes of header")


def test_opening_does_not_import_gguf(parts):
    script = (
        "import sys, pathlib; from tensorloupe.formats.local import open_path;"
        "open_path(pathlib.Path(sys.argv[1])); print('gguf' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, parts[0]], text=True) == "False\n"


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    def describe(writer):
        writer.add_token_list(["a", "bc"])
        writer.add_array("nested", [[1.0], [2.0]])
        writer.add_custom_alignment(8)

    tensors = {"a": FLOATS["a"], "w": (random_blocks(Type.Q4_K, 1, 1), Type.Q4_K)}
    return write(tmp_path_factory.mktemp("gguf") / "valid.gguf", tensors, describe)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data())
def test_a_spoiled_file_gives_a_snapshot_or_an_error(valid, data):
    path = valid.with_name("spoiled.gguf")
    path.write_bytes(data.draw(spoiled(valid.read_bytes())))
    assert_survives(path)
