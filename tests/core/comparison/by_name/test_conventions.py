"""Conversions as real tools make them: GGUF, ONNX with BatchNorm folded, and LoRA."""

import json
import warnings

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import tensorloupe

HEADS, KV_HEADS, WIDTH = 4, 2, 64
GGUF_NAMES = {
    "self_attn.q_proj": ("attn_q", (WIDTH, WIDTH)),
    "self_attn.k_proj": ("attn_k", (WIDTH // 2, WIDTH)),
    "self_attn.o_proj": ("attn_output", (WIDTH, WIDTH)),
    "input_layernorm": ("attn_norm", (WIDTH,)),
}
Q1 = "model.layers.1.self_attn.q_proj.weight"


def diff(a, b):
    return tensorloupe.compare(a, b).to_dict()


def critical(document):
    findings = (f for f in document["findings"] if f["severity"] == "critical")
    return {(f["kind"], name) for f in findings for name in f["tensors"]}


def language_model(layers=3):
    rng = np.random.default_rng(0)
    return {
        f"model.layers.{layer}.{name}.weight": rng.normal(0, 0.1, shape).astype(np.float32)
        for layer in range(layers)
        for name, (_, shape) in GGUF_NAMES.items()
    }


def write_gguf(path, model, architecture, *, reorder, norm_offset=0, skip=None, quantized=False):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(3)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    for name, values in model.items():
        _, _, layer, *role, _ = name.split(".")
        target = GGUF_NAMES[".".join(role)][0]
        if reorder and target in ("attn_q", "attn_k") and name != skip:
            heads = HEADS if target == "attn_q" else KV_HEADS
            values = values.reshape(heads, 2, -1, WIDTH).swapaxes(1, 2).reshape(values.shape)
        if target == "attn_norm" and name != skip:
            values = values + np.float32(norm_offset)
        kind = gguf.GGMLQuantizationType.Q8_0 if quantized and values.ndim == 2 else None
        stored = gguf.quants.quantize(values, kind) if kind else values
        writer.add_tensor(f"blk.{layer}.{target}.weight", stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize(
    ("architecture", "reorder", "offset"),
    [("llama", True, 0), ("qwen2", False, 0), ("gemma", False, 1)],
)
def test_a_correct_gguf_is_the_same_model_from_either_side(
    tmp_path, architecture, reorder, offset, quantized
):
    model = language_model()
    path = write_gguf(
        tmp_path / "m.gguf",
        model,
        architecture,
        reorder=reorder,
        norm_offset=offset,
        quantized=quantized,
    )
    for document in diff(model, path), diff(path, model):
        assert (document["verdict"], len(document["pairs"])) == ("equivalent", 12)
        assert document["summary"].startswith("The same model. 12 tensors renamed")
        assert ("Q and K reordered as llama.cpp expects" in document["summary"]) == reorder


@pytest.mark.parametrize("quantized", [False, True])
def test_one_missing_reordering_is_named(tmp_path, quantized):
    model = language_model()
    path = write_gguf(
        tmp_path / "m.gguf", model, "llama", reorder=True, skip=Q1, quantized=quantized
    )
    assert critical(diff(model, path)) == {("rotary", Q1)}


@pytest.mark.parametrize(("architecture", "reorder"), [("llama", False), ("qwen2", True)])
def test_a_reordering_against_the_targets_convention_is_a_fault_in_every_layer(
    tmp_path, architecture, reorder
):
    model = language_model()
    document = diff(model, write_gguf(tmp_path / "m.gguf", model, architecture, reorder=reorder))
    assert critical(document) == {("rotary", n) for n in model if "q_proj" in n or "k_proj" in n}


def test_a_gemma_norm_without_its_one_is_named(tmp_path):
    model, norm = language_model(), "model.layers.2.input_layernorm.weight"
    path = write_gguf(tmp_path / "m.gguf", model, "gemma", reorder=False, norm_offset=1, skip=norm)
    assert critical(diff(model, path)) == {("offset", norm)}


@pytest.mark.parametrize(("bias", "epsilon"), [(False, 1e-5), (True, 1e-3)])
def test_batch_norm_that_torch_folds_into_onnx_is_the_same_model(tmp_path, bias, epsilon):
    torch.manual_seed(0)
    layers = []
    for inputs in (3, 16, 16):
        norm = torch.nn.BatchNorm2d(16, eps=epsilon)
        for values in norm.weight, norm.bias, norm.running_mean, norm.running_var:
            torch.nn.init.uniform_(values, 0.2, 1.5)
        layers += [torch.nn.Conv2d(inputs, 16, 3, bias=bias), norm, torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.zeros(1, 3, 9, 9),), tmp_path / "m.onnx", dynamo=False)
    document = diff(model.state_dict(), tmp_path / "m.onnx")
    assert (document["verdict"], len(document["pairs"])) == ("equivalent", 6)
    folding = {"kind": "batch_norm", "side": "a", "epsilon": epsilon}
    assert all(pair["transforms"] == [folding] for pair in document["pairs"])

    with torch.no_grad():
        model[4].running_var[5] *= 1.1
    assert diff(model.state_dict(), tmp_path / "m.onnx")["verdict"] == "different"


@pytest.mark.parametrize(
    ("config", "scales"),
    [
        ({"lora_alpha": 12}, [3, 3, 3]),
        ({"lora_alpha": "12", "use_rslora": "false"}, [3, 3, 3]),
        ({"lora_alpha": 12, "use_rslora": True}, [6, 6, 6]),
        ({"lora_alpha": 12, "alpha_pattern": {"layers.1.self_attn.q_proj": 2}}, [3, 0.5, 3]),
        ({"lora_alpha": 12, "fan_in_fan_out": True}, [3, 3, 3]),
    ],
)
def test_a_lora_pair_measures_the_base_against_base_plus_update(tmp_path, config, scales):
    model, rng, adapter, expected = language_model(), np.random.default_rng(1), {}, {}
    for layer, scale in enumerate(scales):
        module = f"model.layers.{layer}.self_attn.q_proj"
        up, down = (rng.normal(0, 0.02, s).astype(np.float32) for s in ((WIDTH, 4), (4, WIDTH)))
        key = f"base_model.model.{module}.lora_B.weight"
        adapter |= {key: up, key.replace("lora_B", "lora_A"): down}
        update, base = scale * up.astype(float) @ down, model[f"{module}.weight"].astype(float)
        merged = base + (update.T if config.get("fan_in_fan_out") else update)
        cosine = np.vdot(base, merged) / np.linalg.norm(base) / np.linalg.norm(merged)
        expected[f"{module}.weight", key] = pytest.approx((np.abs(update).max(), cosine))
    save_file(adapter, tmp_path / "adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"r": 4, **config}))
    document = diff(model, tmp_path)
    assert {(p["a"], p["b"]): (p["max_abs"], p["cosine"]) for p in document["pairs"]} == expected
    assert not critical(document)
    is_doubted = "config" in {finding["kind"] for finding in document["findings"]}
    assert is_doubted == ("false" in config.values())
