"""What a quantized model's config says of its tensors, and what follows from its model type."""

import json

import numpy as np
import pytest
import torch

import tensorloupe
from tests.quantizers import SCHEMES, model, write_folder

WEIGHTS = model(np.random.default_rng(0))


def configured(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def warned(result, kind="config"):
    found = result.to_dict()["findings"]
    return any((each["kind"], each["severity"]) == (kind, "warning") for each in found)


def groups(*each):
    weights = ({"num_bits": bits, "group_size": size, "strategy": "group"} for bits, size in each)
    named = {f"scheme{n}": {"weights": own} for n, own in enumerate(weights)}
    return {"quant_method": "compressed-tensors", "config_groups": named}


@pytest.mark.parametrize(
    ("scheme", "stated", "is_wrong"),
    [
        ("gptq4", {"quant_method": "gptq", "bits": 4, "group_size": 64}, False),
        ("gptq4", {"quant_method": "gptq", "bits": 8, "group_size": 64}, True),
        ("gptq4", {"quant_method": "gptq", "bits": 4, "group_size": -1}, True),
        ("gptq4", {"quant_method": "gptq", "bits": 8, "dynamic": {".*": {"bits": 4}}}, False),
        ("awq", {"quant_method": "awq", "bits": 4, "group_size": 16}, True),
        ("packed4", groups((8, 128), (4, 64)), False),
        ("packed4", groups((8, 64)), True),
        ("packed4", None, True),
        ("fp8 by row", None, True),
        ("float32", None, False),
    ],
)
def test_a_config_that_contradicts_the_tensors(tmp_path, scheme, stated, is_wrong):
    folder = SCHEMES[scheme](tmp_path / "b", WEIGHTS)
    configured(folder, model_type="novel", quantization_config=stated)
    assert warned(tensorloupe.scan(folder)) == is_wrong
    assert warned(tensorloupe.compare(WEIGHTS, folder)) == is_wrong


def test_modelopt_has_a_config_of_its_own(tmp_path):
    folder = configured(SCHEMES["fp8 by row"](tmp_path / "b", WEIGHTS), model_type="novel")
    (folder / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    assert not warned(tensorloupe.scan(folder))


@pytest.mark.parametrize(("scheme", "is_wrong"), [("int8", False), ("float32", True)])
def test_quantizing_turns_conv1d(tmp_path, scheme, is_wrong):
    values = np.random.default_rng(0).normal(0, 0.02, (256, 64)).astype("f4")
    folder = SCHEMES[scheme](tmp_path / "b", {"transformer.h.0.mlp.c_fc.weight": values})
    configured(folder, model_type="gpt2", n_embd=64, n_head=4, n_layer=1)
    assert warned(tensorloupe.scan(folder), "config_shape") == is_wrong


@pytest.mark.parametrize(
    ("kind", "is_quantized", "shift", "status"),
    [
        ("gemma2", True, 0, "rounding"),
        ("gemma2", True, 0.03, "changed"),
        ("gemma2", False, 0, "changed"),
        ("llama", True, 0, "changed"),
    ],
)
def test_norms_that_count_from_one(tmp_path, kind, is_quantized, shift, status):
    w = torch.tensor(np.random.default_rng(0).normal(0, 0.1, 256)).bfloat16()
    stated = {"quant_method": "compressed-tensors"} if is_quantized else None
    a = write_folder(tmp_path / "a", {"model.norm.weight": w}, model_type=kind)
    tensors = {"model.norm.weight": (1 + w + shift) - 1}
    b = write_folder(tmp_path / "b", tensors, model_type=kind, quantization_config=stated)
    verdict = tensorloupe.compare(a, b).to_dict()["verdict"]
    assert verdict == ("equivalent" if status == "rounding" else "different")
