"""What healthy models and checkpoints hold gives no warning."""

import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from tests.core.checks.models import EMBEDDING, LAYERS, alarms, layer, told, trained
from tests.oracle import weights

ZEROS = np.zeros((16, 16), np.float32)
CAUSAL = np.tril(np.ones((16, 16), np.float32))
PADDED = np.concatenate([weights((390, 16)), np.zeros((10, 16), np.float32)])


@pytest.mark.parametrize(
    ("role", "values"),
    [
        ("mlp.up_proj.bias", ZEROS[0]),
        ("post_attention_layernorm.weight", ZEROS[0] + 1),
        ("bn3.weight", ZEROS[0]),
        ("attn.bias", CAUSAL[None, None]),
        ("attn.masked_bias", np.float32(-1e9)),
        ("attn.causal", (1 - CAUSAL) * np.finfo(np.float32).min),
        ("attn_mask", (1 - CAUSAL) * -1e9),
        ("rotary_emb.inv_freq", np.logspace(0, -9, 64)),
        ("rotary_emb.sin_cached", np.sin(np.outer(range(16), range(16)))),
        ("bn.num_batches_tracked", np.int64(10**9)),
        ("bn.running_var", np.linspace(0, 1e8, 64)),
        ("q_proj.lora_B.default.weight", ZEROS),
        ("q_proj.lora_up.weight", weights((16, 16)) * 1e-9),
        ("adaLN_modulation.1.weight", ZEROS),
        ("mlp.c_proj.weight", ZEROS),
        ("q_proj.weight_scale", ZEROS + 1e-8),
        ("q_norm.weight", ZEROS + 1),
        ("mixer.weight", np.eye(16)),
        ("shared_mlp.weight", weights((16, 16))),
    ],
)
def test_what_every_layer_may_hold(role, values):
    assert alarms(trained() | {layer(n, role): np.array(values) for n in range(LAYERS)}) == []


@pytest.mark.parametrize(
    ("name", "values"),
    [
        (layer(2, "self_attn.o_proj.bias"), ZEROS[0]),
        (layer(0), trained()[layer(0)] / 8),
        (EMBEDDING, PADDED),
        (EMBEDDING, np.roll(PADDED[:391], 50, axis=0)),
        ("lm_head.weight", trained()[EMBEDDING]),
        ("token_type_embeddings.weight", ZEROS[:1]),
        ("head.weight", ZEROS),
        ("new_head.norm.weight", ZEROS[0] + 1),
        ("rope_freqs.weight", np.float32([1, 1e30])),
        ("loss_scale", np.float32(2**24)),
        ("position_ids", np.arange(0, 10**8, 10**6)),
        ("observer.min_val", np.float32(np.inf)),
        ("bn.num_batches_tracked", np.float16(np.inf)),
        ("best_val_loss", np.float32(np.inf)),
        ("callbacks.ModelCheckpoint.kth_value", np.float32(-np.inf)),
        ("tokens.weight", np.random.default_rng(1).normal(0, 1.5, (50, 16))),
    ],
)
def test_what_one_tensor_may_hold(name, values):
    assert alarms(trained() | {name: np.asarray(values)}) == []


@pytest.mark.parametrize(
    ("operator", "name", "values", "severity"),
    [
        ("Min", "c", np.float32(np.inf), "info"),
        ("Add", "c", ZEROS - np.inf, "info"),
        ("Add", "c", np.float32([1, np.inf]), "critical"),
        ("Add", "fc.bias", np.float32([np.inf]), "critical"),
        ("MatMul", "c", ZEROS - np.inf, "critical"),
    ],
)
def test_a_graph_may_mask_and_clip_with_infinity(tmp_path, operator, name, values, severity):
    node = onnx.helper.make_node(operator, ["x", name], ["y"])
    operand = onnx.numpy_helper.from_array(np.asarray(values), name)
    graph = onnx.helper.make_graph([node], "g", [], [], [operand])
    onnx.save(onnx.helper.make_model(graph), tmp_path / "m.onnx")
    assert told(tmp_path / "m.onnx") == [("inf", severity)]


def test_tied_weights_are_no_duplicates():
    model = trained()
    model[layer(3)] = model[layer(1)]
    assert told(model) == []


def network():
    torch.manual_seed(0)
    linear = [nn.Linear(64, 64) for _ in range(3)]
    return nn.Sequential(nn.Embedding(50, 64, padding_idx=0), nn.LayerNorm(64), *linear)


@pytest.mark.parametrize(
    "make",
    [
        network,
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 4),
        lambda: nn.LSTM(16, 32, 3, bidirectional=True),
        lambda: nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Conv2d(16, 16, 1)),
    ],
)
def test_a_fresh_torch_model(make):
    assert alarms(make().state_dict()) == []


def test_a_checkpoint_with_adams_state_and_a_copy_of_the_model(tmp_path):
    model = network()
    adam = torch.optim.AdamW(model.parameters())
    (1e-6 * model(torch.arange(8)).square().mean()).backward()
    adam.step()
    assert 0 < adam.state[model[2].weight]["exp_avg_sq"].max() < 1e-12
    state = {"model": model.state_dict(), "opt": adam.state_dict(), "rng": torch.get_rng_state()}
    torch.save(state | {"ema": copy.deepcopy(model).state_dict()}, tmp_path / "last.pt")
    assert alarms(tmp_path / "last.pt") == []
    assert ("duplicate", "info") in told(tmp_path / "last.pt")


@pytest.mark.parametrize(
    "cut",
    [
        lambda module: prune.l1_unstructured(module, "weight", 0.98),
        lambda module: prune.ln_structured(module, "weight", 0.25, n=2, dim=0),
    ],
)
def test_a_pruned_model_is_told_once(cut):
    model = network()[2:]
    for module in model:
        cut(module)
    assert told(model.state_dict()) == []
    for module in model:
        prune.remove(module, "weight")
    assert told(model.state_dict()) == [("dead_rows", "info")]
