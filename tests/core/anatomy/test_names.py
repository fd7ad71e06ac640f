"""What names say. They are spelled as transformers, llama.cpp, Flax and Keras write them."""

import numpy as np
import pytest

from tensorloupe.anatomy.names.parts import part_of
from tensorloupe.anatomy.names.patterns import layer_of, pattern_of
from tensorloupe.anatomy.names.reading import is_training_state, reading_between
from tensorloupe.anatomy.names.regimes import regime_of, regime_of_parameter
from tensorloupe.anatomy.names.vocabulary import Purpose, Role
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.snapshot import Entry, Operation


def entry(*shape, **more):
    return Entry(InMemory(np.zeros(shape or (8, 8), np.float32)), **more)


@pytest.mark.parametrize(
    ("name", "role", "layer", "expert"),
    [
        ("model.embed_tokens.weight", Role.EMBEDDING, None, None),
        ("transformer.wpe.weight", Role.POSITIONS, None, None),
        ("lm_head.weight", Role.HEAD, None, None),
        ("output.weight", Role.HEAD, None, None),
        ("model.layers.12.self_attn.q_proj.bias", Role.QUERY, 12, None),
        ("blk.3.attn_k.weight", Role.KEY, 3, None),
        ("encoder.layer.0.attention.self.value.weight", Role.VALUE, 0, None),
        ("encoder.layer.0.attention.output.dense.weight", Role.OUTPUT, 0, None),
        ("encoder.layer.0.output.dense.weight", Role.DOWN, 0, None),
        ("h.2.attn.c_attn.weight", Role.QUERY_KEY_VALUE, 2, None),
        ("h.2.attn.c_proj.weight", Role.OUTPUT, 2, None),
        ("h.2.mlp.c_proj.weight", Role.DOWN, 2, None),
        ("h.2.ln_1.weight", Role.NORM, 2, None),
        ("layers.1.self_attn.in_proj_weight", Role.QUERY_KEY_VALUE, 1, None),
        ("encoder.block.4.layer.1.DenseReluDense.wi_0.weight", Role.GATE, 4, None),
        ("encoder.block.4.layer.1.DenseReluDense.wo.weight", Role.DOWN, 4, None),
        ("model.layers.5.block_sparse_moe.experts.17.w3.weight", Role.UP, 5, 17),
        ("model.layers.5.mlp.experts.gate_up_proj", Role.GATE_UP, 5, None),
        ("model.layers.5.mlp.gate.weight", Role.ROUTER, 5, None),
        ("model.layers.5.mlp.shared_expert.up_proj.weight", Role.UP, 5, None),
        ("params/layers_7/attention/query/kernel", Role.QUERY, 7, None),
        ("bert/encoder/layer_9/output/LayerNorm/gamma:0", Role.NORM, 9, None),
        ("layers/embedding/vars/0", Role.EMBEDDING, None, None),
        ("bn1.running_var", Role.NORM, None, None),
        ("backbone.layers.0.mixer.dt_proj.weight", None, 0, None),
    ],
)
def test_a_name_tells_role_layer_and_expert(name, role, layer, expert):
    part = part_of(name, entry())
    assert (part.role, part.layer, part.expert) == (role, layer, expert)


def test_all_layers_and_experts_share_one_reading():
    reading_between.cache_clear()
    for n in range(500):
        part_of(f"model.layers.{n // 20}.mlp.experts.{n % 20}.up_proj.weight", entry())
    assert reading_between.cache_info().misses == 1


def test_tensorflow_s_ending_is_no_layer():
    assert (layer_of("dense/kernel:0"), pattern_of("d_3/kernel:0")) == ("", "d_#/kernel:0")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("optimizer_states.0.state.1.exp_avg", True),
        ("optimG.state.0.step", True),
        ("opt.state.0.exp_avg", True),
        ("lr_schedulers.0.base_lrs", True),
        ("hyper_parameters.class_weights", True),
        ("grad_scaler.scale", True),
        ("optimal_transport.weight", False),
        ("opt.decoder.layers.0.fc1.weight", False),
        ("feature_scaler.mean", False),
        ("scaler.weight", False),
    ],
)
def test_the_trainer_s_state_is_told_from_modules_with_like_names(name, expected):
    assert is_training_state(name) == expected


@pytest.mark.parametrize(
    ("name", "shape", "regime"),
    [
        ("layers.0.mlp.up_proj.weight", (8, 8), "weight"),
        ("layers.0.q_proj.lora_B.weight", (8, 4), "offset"),
        ("layers.0.q_norm.weight", (4, 8), "offset"),
        ("layers.0.ssm.log_step", (16,), "offset"),
    ],
)
def test_a_checkpoint_and_the_probe_expect_the_same_of_a_parameter(name, shape, regime):
    stored = entry(*shape)
    assert regime_of(part_of(name, stored), stored) == regime_of_parameter(name, shape) == regime


@pytest.mark.parametrize(("op", "at"), [("MatMul", 1), ("FusedGemm", 1), ("LSTM", 2)])
def test_a_graph_tells_that_a_nameless_tensor_is_a_weight(op, at):
    taken = entry(feeds=Operation(op, (*[""] * at, "212"), {}))
    assert part_of("212", taken).purpose is Purpose.WEIGHT
    assert part_of("212", entry(feeds=Operation("Add", ("", "212"), {}))).purpose is Purpose.DATA
