"""What a model lacks, and designs that only look as if they lacked something."""

import numpy as np
import pytest

from tests.core.checks.models import CONFIG, EMBEDDING, alarms, findings, layer, trained
from tests.quantizers import write_folder

CAUSAL = CONFIG | {"architectures": ["LlamaForCausalLM"], "tie_word_embeddings": True}
RANDOM = np.random.default_rng(1)


def normal(*shape):
    return RANDOM.normal(0, 0.05, shape).astype(np.float32)


def without(tensors, *parts):
    return {name: v for name, v in tensors.items() if not any(part in name for part in parts)}


def with_experts(count=4, quantized=False):
    tensors = without(trained(), "mlp.")
    for name in (f"model.layers.{n}.mlp.experts.{e}" for n in range(6) for e in range(count)):
        for role, shape in (("up_proj", (48, 16)), ("down_proj", (16, 48))):
            tensors[f"{name}.{role}.weight"] = normal(*shape)
            if quantized:
                tensors[f"{name}.{role}.weight"] = (normal(*shape) * 500).astype(np.int8)
                tensors[f"{name}.{role}.weight_scale"] = np.full((shape[0], 1), 2e-3, "f4")
                tensors[f"{name}.{role}.input_scale"] = np.ones(1, "f4")
    return tensors


@pytest.fixture
def saved(tmp_path):
    def save(tensors, **config):
        write_folder(tmp_path / "model", tensors, **CAUSAL | config)
        return tmp_path / "model"

    return save


@pytest.mark.parametrize(
    ("lost", "config", "told"),
    [
        (layer(2), {}, "model.layers.2.mlp.up_proj.weight is missing"),
        ("layers.0.input_layernorm", {}, "model.layers.0.input_layernorm.weight is missing"),
        ("layers.5.", {}, "lacks layer 5 of model.layers"),
        ("layers.3.", {}, "lacks layer 3 of model.layers"),
        ("model.norm", {}, "The final norm is missing"),
        (EMBEDDING, {}, "The embedding is missing"),
        ("nothing", {"tie_word_embeddings": False}, "The output head is missing"),
        (layer(2), {"model_type": "novel"}, "model.layers.2.mlp.up_proj.weight is missing"),
    ],
)
def test_what_is_missing_is_named(saved, lost, config, told):
    (message,) = alarms(saved(without(trained(), lost), **config))
    assert told in message


@pytest.mark.parametrize(
    ("lost", "quantized", "told"),
    [
        ("layers.1.mlp.experts.2.up", False, "layers.1.mlp.experts.2.up_proj.weight is missing"),
        ("layers.1.mlp.experts.3.", False, "model.layers.1.mlp.experts lacks expert 3"),
        ("1.mlp.experts.2.up_proj.input", True, "experts.2.up_proj.input_scale is missing"),
        ("1.mlp.experts.2.up_proj.weight_", True, "experts.2.up_proj.weight_scale is missing"),
    ],
)
def test_an_expert_is_held_against_the_others(saved, lost, quantized, told):
    tensors = with_experts(quantized=quantized)
    config = {"quantization_config": {"quant_method": "compressed-tensors"}} if quantized else {}
    (message,) = alarms(saved(without(tensors, lost), num_local_experts=4, **config))
    assert told in message


def test_designs_that_differ_by_layer_raise_no_alarm(saved):
    dense_first = without(with_experts(), "layers.0.mlp") | {
        name: values for name, values in trained().items() if "layers.0.mlp" in name
    }
    assert alarms(dense_first) == []
    assert alarms(without(trained(), "layers.5.self_attn.o_proj")) == []
    assert alarms(without(trained(), "norm")) == []
    shared_keys = without(trained(), "layers.4.self_attn.k", "layers.5.self_attn.k")
    assert alarms(saved(shared_keys, model_type="gemma4_text")) == []


def test_a_part_of_a_model_lacks_nothing(saved):
    assert alarms(f"{saved(without(trained(), 'model.norm'))}::model.layers") == []


def test_a_weight_without_values_is_named():
    (message,) = alarms(trained() | {layer(n): np.zeros(0, "f4") for n in range(6)})
    assert "ZeRO-3" in message


@pytest.mark.parametrize(
    ("head", "kinds"), [(1.0, []), (1.001, ["untied"])], ids=["the same", "changed"]
)
def test_a_tied_head_must_be_the_embedding(saved, head, kinds):
    tensors = trained() | {"lm_head.weight": trained()[EMBEDDING] * np.float32(head)}
    assert [finding["kind"] for finding in findings(saved(tensors))] == kinds


def test_a_stack_is_held_against_the_count_of_experts(saved):
    stack = {"model.layers.0.mlp.experts.down_proj": normal(8, 16, 48)}
    (message,) = alarms(saved(trained() | stack, num_local_experts=6))
    assert "num_local_experts is 6" in message


@pytest.mark.parametrize(
    ("lost", "config", "told"),
    [
        ([layer(n) for n in range(1, 6)], {}, "and 4 more like it is missing"),
        (["down_proj"], {}, "No layer has a down_proj"),
        (
            [layer(0)],
            {"model_type": "llava", "text_config": CONFIG},
            "0.mlp.up_proj.weight is missing",
        ),
        ([EMBEDDING], {"architectures": ["LlamaModel"]}, "The embedding is missing"),
    ],
)
def test_it_is_named_also_where_few_layers_are_left_to_tell(saved, lost, config, told):
    (message,) = alarms(saved(without(trained(), *lost), **config))
    assert told in message


def test_a_router_needs_its_experts(saved):
    routers = {layer(n, "mlp.gate.weight"): normal(4, 16) for n in range(6)}
    (message,) = alarms(saved(without(with_experts(), "layers.1.mlp.") | routers))
    assert "model.layers.1 has a router, but no experts" in message
