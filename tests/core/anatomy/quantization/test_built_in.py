import tracemalloc
import warnings

import gguf
import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.anatomy.quantization.schemes import decoded_weights
from tensorloupe.formats.local import open_path
from tensorloupe.tensor.arrays.memory import InMemory

WEIGHT = np.random.default_rng(0).standard_t(5, (256, 256)).astype(np.float32) * 0.05


@pytest.fixture
def decode():
    opened = []

    def decode(path):
        opened.append(open_path(path))
        (decoded,) = decoded_weights(opened[-1])
        return decoded

    yield decode
    for snapshot in opened:
        snapshot.close()


def allows(decoded, weight):
    allowance = decoded.allowance
    errors, steps = np.abs(decoded.array.values() - weight), allowance.steps.values()
    in_all = np.linalg.norm(errors) <= allowance.typical * np.linalg.norm(steps)
    return in_all and (errors <= allowance.worst * steps).all()


def write_onnx(folder, op, tensors, **attributes):
    node = helper.make_node(op, ["x", *tensors], ["y"], name="node", **attributes)
    held = [numpy_helper.from_array(np.asarray(values), name) for name, values in tensors.items()]
    onnx.save(helper.make_model(helper.make_graph([node], "g", [], [], held)), folder / "m.onnx")
    return folder / "m.onnx"


def write_gguf(folder, raw, name, **options):
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama", **options)
    writer.add_tensor("w", raw, raw_dtype=gguf.GGMLQuantizationType[name])
    writer.add_tensor("norm", np.ones(4, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "m.gguf"


def quantized(weight, name):
    return gguf.quants.quantize(weight, gguf.GGMLQuantizationType[name])


@pytest.mark.parametrize(
    ("op", "over"),
    [
        ("Gather", None),
        ("MatMulInteger", 0),
        ("ConvInteger", 1),
        ("DequantizeLinear", 0),
        ("DequantizeLinear", 1),
    ],
)
def test_onnx_scales_find_their_axis_in_a_square_matrix(decode, tmp_path, op, over):
    scales = np.ptp(WEIGHT, over, keepdims=True) / np.float32(255)
    zeros = np.round(-WEIGHT.min(over, keepdims=True) / scales)
    codes = np.clip(np.round(WEIGHT / scales) + zeros, 0, 255)
    tensors = {
        "w_quantized": codes.astype(np.uint8),
        "w_scale": scales.squeeze(),
        "w_zero_point": zeros.squeeze().astype(np.uint8),
    }
    decoded = decode(write_onnx(tmp_path, op, tensors, **({"axis": 0} if over else {})))
    assert (decoded.name, decoded.plain_name) == ("w_quantized", "w")
    assert decoded.companions == ("w_scale", "w_zero_point")
    assert decoded.array.backing.type_name == "uint8"
    np.testing.assert_array_equal(decoded.array.values(), (codes - zeros) * scales)
    assert allows(decoded, WEIGHT)
    assert not allows(decoded, WEIGHT + 0.1 * scales)


def test_an_onnx_bias_of_int32_may_be_finer_than_float32(decode, tmp_path):
    scale = np.float32(1e-9)
    codes = np.round(WEIGHT[0].astype(np.float64) / scale).astype(np.int32)
    decoded = decode(
        write_onnx(tmp_path, "Add", {"b_quantized": codes, "b_quantized_scale": scale})
    )
    assert decoded.plain_name == "b"
    assert allows(decoded, WEIGHT[0])
    assert not allows(decoded, WEIGHT[0] * 1.0001)


def test_matmul_nbits_comes_back_in_the_layout_of_its_matmul(decode, tmp_path):
    blocks = WEIGHT.T.reshape(256, 8, 32)
    scales = np.abs(blocks).max(2, keepdims=True) / 7
    codes = (np.round(blocks / scales) + 8).astype(np.uint8)
    tensors = {"w_Q4": codes[..., ::2] | codes[..., 1::2] << 4, "w_scales": scales.reshape(-1)}
    decoded = decode(write_onnx(tmp_path, "MatMulNBits", tensors, K=256, N=256, block_size=32))
    assert (decoded.plain_name, decoded.array.backing.type_name) == ("w", "int4")
    assert allows(decoded, WEIGHT)
    assert not allows(decoded, WEIGHT.T)


@pytest.mark.parametrize("name", ["Q8_0", "Q5_0", "Q5_1", "Q4_0", "Q4_1"])
def test_a_block_type_allows_its_rounding_and_no_mistake(decode, tmp_path, name):
    decoded = decode(write_gguf(tmp_path, quantized(WEIGHT, name), name))
    assert (decoded.made_by, decoded.array.backing.type_name) == ((), name)
    assert allows(decoded, WEIGHT)
    assert not allows(decoded, WEIGHT / 0.9)
    zeroed = WEIGHT * (np.arange(256) != 7)[:, None]
    assert not allows(decode(write_gguf(tmp_path, quantized(zeroed, name), name)), WEIGHT)


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q5_1", "MXFP4", "TQ1_0", "TQ2_0"])
@pytest.mark.parametrize("size", [1, 1e-3, 1e-6])
def test_scales_that_underflow_are_allowed_for(decode, tmp_path, name, size):
    weight = WEIGHT * np.float32(size)
    assert allows(decode(write_gguf(tmp_path, quantized(weight, name), name)), weight)


@pytest.mark.parametrize(
    ("name", "halves", "part"),
    [("Q2_K", 80, 16), ("Q3_K", 108, 16), ("Q4_K", 0, 32), ("Q5_K", 0, 32), ("Q6_K", 208, 16)],
)
def test_the_steps_of_k_types_are_the_gaps_between_their_values(
    decode, tmp_path, name, halves, part
):
    _, width = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    raw = np.random.default_rng(0).integers(0, 256, (64, width), np.uint8)
    fields = np.array([1] if halves + 2 == width else [1, 0], "<f2").view(np.uint8)
    raw[:, halves : halves + fields.size] = fields
    decoded = decode(write_gguf(tmp_path, raw, name))
    values = decoded.array.values().reshape(-1, part).astype(int)
    gaps = np.gcd.reduce(np.diff(values), axis=1)
    steps = decoded.allowance.steps.values().reshape(-1, part)[:, 0]
    assert np.mean(steps >= gaps) > 0.99
    assert np.mean(steps < gaps + 1.01) > 0.7


def test_a_big_endian_file_has_the_same_steps(decode, tmp_path):
    raw = quantized(WEIGHT, "Q8_0").reshape(256, -1, 34)
    raw[..., [0, 1]] = raw[..., [1, 0]]
    path = write_gguf(tmp_path, raw.reshape(256, -1), "Q8_0", endianess=gguf.GGUFEndian.BIG)
    assert allows(decode(path), WEIGHT)
    assert not allows(decode(path), WEIGHT * 1.02)


def test_torch_quantized_tensors_are_allowed_half_a_step(decode, tmp_path):
    weight = torch.tensor(WEIGHT)
    scales, zeros = weight.abs().amax(0) / 127, torch.zeros(256, dtype=torch.int64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensor = torch.quantize_per_channel(weight, scales, zeros, 1, torch.qint8)
        torch.save({"w": tensor}, tmp_path / "m.pt")
    assert allows(decode(tmp_path / "m.pt"), WEIGHT)
    assert not allows(decode(tmp_path / "m.pt"), WEIGHT * 1.01)


def test_a_sparse_region_of_a_huge_packing_takes_little_memory():
    words = InMemory(np.broadcast_to(np.int32(0x76543210), (2**20, 2**10)))
    codes = Unpacked(words, 0, 4, 2**23)
    tracemalloc.start()
    values = codes.values((range(0, 2**23, 2**20 + 1), range(2**10)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert values[:, 5].tolist() == list(range(8))
    assert peak < 2**24
