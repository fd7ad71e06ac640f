import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tensorloupe.anatomy.quantization.schemes import decoded_weights
from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.snapshot import Entry, Snapshot
from tests.quantizers import nearest_level, packed

WEIGHT = np.random.default_rng(0).normal(0, 0.1, (192, 256)).astype(np.float32)
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.fixture
def decode(tmp_path):
    opened = []

    def decode(tensors, **config):
        tensors = {name: torch.as_tensor(t).contiguous().clone() for name, t in tensors.items()}
        save_file(tensors, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text(json.dumps(config))
        opened.append(open_path(tmp_path))
        found = list(decoded_weights(opened[-1]))
        for each in found:
            assert {each.name, *each.companions} == set(tensors)
        return found

    yield decode
    for snapshot in opened:
        snapshot.close()


def check(found, expected, type_name, weight=WEIGHT, plain_name="fc.weight"):
    (decoded,) = found
    array, allowance = decoded.array, decoded.allowance
    assert (decoded.plain_name, array.backing.type_name) == (plain_name, type_name)
    values, steps = array.values(), allowance.steps.values()
    np.testing.assert_allclose(values, expected, rtol=1e-6, atol=1e-7)
    assert (np.abs(values - weight) <= allowance.worst * steps).all()
    assert np.linalg.norm(values - weight) <= allowance.typical * np.linalg.norm(steps)
    assert np.linalg.norm(steps) < 12 * np.linalg.norm(values - weight)
    region = tuple(range(length // 3, length, 7) for length in values.shape)
    np.testing.assert_array_equal(array.values(region), values[np.ix_(*region)])
    np.testing.assert_array_equal(allowance.steps.values(region), steps[np.ix_(*region)])


def rounded(bits, groups=None):
    """Codes, then scales and zero points by group, then the values that they stand for."""
    groups = np.arange(256) // 64 if groups is None else groups
    parts = np.stack([WEIGHT[:, groups == group] for group in range(4)], 1)
    scales = np.ptp(parts, axis=2) / np.float32(2**bits - 1)
    zeros = np.round(-parts.min(2) / scales)
    codes = np.clip(np.round(WEIGHT / scales[:, groups]) + zeros[:, groups], 0, 2**bits - 1)
    return codes, scales, zeros, (codes - zeros[:, groups]) * scales[:, groups]


def gptq(bits=4, groups=None, offset=1):
    codes, scales, zeros, expected = rounded(bits, groups)
    tensors = {
        "fc.qweight": packed(codes, bits).T,
        "fc.qzeros": packed(zeros.T - offset, bits),
        "fc.scales": scales.T,
    }
    return tensors | ({} if groups is None else {"fc.g_idx": groups}), expected


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("shuffled", [False, True])
def test_gptq_is_decoded_in_the_layout_of_its_linear(decode, bits, shuffled):
    groups = np.random.default_rng(1).permutation(256) // 64 if shuffled else None
    tensors, expected = gptq(bits, groups)
    check(decode(tensors), expected, f"GPTQ int{bits}")


def test_gptq_v2_stores_its_zero_points_as_they_are(decode):
    tensors, expected = gptq(offset=0)
    found = decode(tensors, quantization_config={"checkpoint_format": "gptq_v2"})
    check(found, expected, "GPTQ int4")


def test_a_group_without_a_scale_is_an_error_that_names_the_index(decode):
    (decoded,) = decode(gptq()[0] | {"fc.g_idx": np.full(256, 4)})
    with pytest.raises(Error, match=r"'fc\.g_idx' in .* has no scale"):
        decoded.array.values()


@pytest.mark.parametrize("name", ["fc.qweight", "fc.qzeros", "fc.scales", "fc.g_idx"])
@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 7), (0, 0), (2, 3, 4)])
def test_a_group_with_inconsistent_shapes_is_not_decoded(decode, name, shape):
    tensors, _ = gptq(groups=np.arange(256) // 64)
    assert decode(tensors | {name: np.ones(shape, tensors[name].dtype)}) == []


def test_awq_is_decoded_from_its_interleaved_order(decode):
    codes, scales, zeros, expected = rounded(4)

    def interleaved(fields):
        eights = fields.T.reshape(-1, 24, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return packed(eights.reshape(-1, 192), 4)

    tensors = {"fc.qweight": interleaved(codes), "fc.qzeros": interleaved(zeros)}
    check(decode(tensors | {"fc.scales": scales.T}), expected, "AWQ int4")


@pytest.mark.parametrize("bits", [3, 4, 8])
def test_compressed_tensors_integers_have_zero_points_packed_by_column(decode, bits):
    codes, scales, zeros, expected = rounded(bits)
    tensors = {
        "fc.weight_packed": packed(codes, bits),
        "fc.weight_scale": scales,
        "fc.weight_zero_point": packed(zeros.T, bits).T,
        "fc.weight_shape": [192, 256],
    }
    check(decode(tensors), expected, f"int{bits}")


def test_compressed_tensors_without_zero_points_are_symmetric(decode):
    scales = np.abs(WEIGHT).max(1, keepdims=True) / 7
    codes = np.round(WEIGHT / scales)
    tensors = {"fc.weight_packed": packed(codes + 8, 4), "fc.weight_scale": scales}
    check(decode(tensors | {"fc.weight_shape": [192, 256]}), codes * scales, "int4")


@pytest.mark.parametrize("bits", [2, 3, 4, 6, 8])
def test_mlx_takes_the_size_of_a_group_from_the_config(decode, bits):
    groups = WEIGHT.reshape(192, -1, 32)
    biases, scales = groups.min(2, keepdims=True), np.ptp(groups, 2, keepdims=True) / (2**bits - 1)
    codes = np.round((groups - biases) / scales)
    tensors = {
        "fc.weight": packed(codes.reshape(192, -1), bits, "<u4"),
        "fc.scales": scales[..., 0],
        "fc.biases": biases[..., 0],
    }
    found = decode(tensors, quantization={"group_size": 64, "fc": {"group_size": 32}})
    check(found, (codes * scales + biases).reshape(192, -1), f"MLX int{bits}")


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("storage", [torch.uint8, torch.bfloat16])
def test_bitsandbytes_has_its_first_code_in_the_high_bits(decode, nested, storage):
    levels = (np.sinh(np.linspace(-2, 2, 16)) / np.sinh(2)).astype(np.float32)
    blocks = WEIGHT.reshape(-1, 64)
    scales = np.abs(blocks).max(1)
    codes = nearest_level(blocks / scales[:, None], levels).reshape(-1)
    state = {"quant_type": "nf4", "blocksize": 64, "shape": [192, 256]}
    words = torch.tensor(codes[::2] << 4 | codes[1::2], dtype=torch.uint8).view(storage)
    tensors = {"fc.weight": words[:, None], "fc.weight.absmax": scales}
    if nested:
        table, mean = np.linspace(-1, 1, 256, dtype=np.float32) ** 3, scales.mean()
        centred = (scales - mean).reshape(-1, 256)
        outer = np.abs(centred).max(1, keepdims=True)
        inner = nearest_level(centred / outer, table)
        scales = (table[inner] * outer + mean).reshape(-1)
        state |= {"nested_blocksize": 256, "nested_offset": float(mean)}
        tensors["fc.weight.absmax"] = inner.astype(np.uint8).reshape(-1)
        tensors |= {"fc.weight.nested_absmax": outer[:, 0], "fc.weight.nested_quant_map": table}
    text = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8)
    tensors |= {"fc.weight.quant_map": levels, "fc.weight.quant_state.bitsandbytes__nf4": text}
    check(decode(tensors), (levels[codes] * scales.repeat(64)).reshape(192, 256), "nf4")
    assert decode(tensors | {"fc.weight.quant_state.bitsandbytes__nf4": text[:-3]}) == []


def test_bitsandbytes_int8_is_scaled_by_the_largest_of_each_row(decode):
    largest = np.abs(WEIGHT).max(1, keepdims=True)
    codes = np.round(WEIGHT / largest * 127).astype(np.int8)
    tensors = {"fc.weight": codes, "fc.SCB": largest[:, 0], "fc.weight_format": 0}
    check(decode(tensors), codes * largest / 127, "int8")
    assert decode(tensors | {"fc.weight_format": 2}) == []


@pytest.mark.parametrize("type_name", ["int8", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize(
    ("name", "block", "shape"),
    [
        ("scale_weight", (192, 256), ()),
        ("weight_scale", (1, 256), (192,)),
        ("weight_scale", (1, 32), (192, 8)),
        ("weight_scale_inv", (128, 128), (2, 2)),
    ],
)
def test_scales_cover_a_tensor_a_row_or_a_block(decode, type_name, name, block, shape):
    weight = torch.tensor(WEIGHT)
    scales = torch.max_pool2d(weight.abs()[None], block, ceil_mode=True)[0] / 127
    each = torch.kron(scales, torch.ones(block))[:192]
    codes = (weight / each).round() if type_name == "int8" else weight / each
    codes = codes.to(getattr(torch, type_name))
    tensors = {"fc.weight": codes, f"fc.{name}": scales.reshape(shape)}
    check(decode(tensors), codes.float() * each, type_name)


def test_mxfp4_experts_come_back_in_the_layout_of_transformers(decode):
    blocks = WEIGHT.reshape(2, 96, 8, 32)
    exponents = np.floor(np.log2(np.abs(blocks).max(3, keepdims=True))) - 2
    codes = nearest_level(blocks / 2**exponents, E2M1)
    tensors = {
        "down_proj_blocks": packed(codes, 4, "u1"),
        "down_proj_scales": (exponents[..., 0] + 127).astype(np.uint8),
    }
    expected, weight = (
        each.reshape(2, 96, 256).transpose(0, 2, 1) for each in (E2M1[codes] * 2**exponents, blocks)
    )
    check(decode(tensors), expected, "MXFP4", weight, "down_proj")


@pytest.mark.parametrize(
    ("name", "overall"),
    [
        ("fc.weight_packed", {"fc.weight_global_scale": [4096.0]}),
        ("fc.weight", {"fc.weight_scale_2": 1 / 4096}),
    ],
)
def test_nvfp4_has_a_scale_over_its_scales(decode, name, overall):
    blocks = WEIGHT.reshape(192, 16, 16)
    stored = torch.tensor(np.abs(blocks).max(2) / 6 * 4096).to(torch.float8_e4m3fn)
    scales = stored.float().numpy()[..., None] / 4096
    codes = nearest_level(blocks / scales, E2M1)
    tensors = {name: packed(codes.reshape(192, -1), 4, "u1"), "fc.weight_scale": stored}
    check(decode(tensors | overall), (E2M1[codes] * scales).reshape(192, -1), "NVFP4")


def test_ordinary_tensors_with_such_names_are_left_alone():
    names = ["layer", "layer_scale", "fc.weight", "fc.weight_scale", "fc.scales", "blocks", "SCB"]
    entry = Entry(Unreadable(np.dtype(np.float32), (4, 4), "It must not be read."))
    assert not list(decoded_weights(Snapshot("plain", "test", dict.fromkeys(names, entry))))
