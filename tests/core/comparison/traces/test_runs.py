"""Runs as people make them: padded, generating, reparametrized, of other prompts, or cut short."""

import copy

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file
from torch import nn

import tensorloupe
from tests.core.comparison.traces.runs import IDS, built, compared, llama, placed, ported, traced


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return traced(llama(), tmp_path_factory.mktemp("reference") / "a")


def test_a_run_against_itself_is_identical(reference, tmp_path):
    assert compared(reference, traced(llama(), tmp_path / "b"))["verdict"] == "identical"


def test_errors_are_float64s_median_and_worst_over_the_tokens(reference, tmp_path):
    other = traced(copy.deepcopy(llama()).half(), tmp_path / "b")
    one, two = load_file(reference), load_file(other)
    pairs = [p for p in compared(reference, other)["pairs"] if "layers" in p["a"]]
    assert len(pairs) > 30
    for pair in pairs:
        a, b = one[pair["a"]][0].astype(np.float64), two[pair["b"]][0].astype(np.float64)
        norms, distances = np.linalg.norm(a, axis=1), np.linalg.norm(b - a, axis=1)
        assert pair["a"] == pair["b"]
        assert pair["error"] == pytest.approx(np.median(distances / norms), rel=1e-12)
        worst = (distances / np.maximum(norms, np.median(norms))).max()
        assert pair["worst"] == pytest.approx(worst, rel=1e-12)


def padded(left):
    pad = (5, 0) if left else (0, 5)
    return nn.functional.pad(IDS, pad), nn.functional.pad(torch.ones_like(IDS), pad)


@pytest.mark.parametrize("left", [False, True], ids=["right", "left"])
def test_padding_on_one_side_is_left_out(reference, tmp_path, left):
    ids, mask = padded(left)
    assert (
        compared(reference, traced(ported(llama()), tmp_path / "b", ids, mask=mask))["verdict"]
        == "equivalent"
    )
    faulty = traced(ported(llama(), "activation", 0), tmp_path / "b", ids, mask=mask)
    assert placed(compared(reference, faulty))[::2] == ("model.layers.0.mlp", "operation")


def test_a_sequence_is_found_in_a_batch(reference, tmp_path):
    batch = torch.cat([IDS.flip(1), IDS, IDS.roll(1)])
    assert (
        compared(reference, traced(ported(llama()), tmp_path / "b", batch))["verdict"]
        == "equivalent"
    )


def test_a_lost_mask_is_another_input(tmp_path):
    ids, mask = padded(left=True)
    a = traced(llama(), tmp_path / "a", ids, attention_mask=mask)
    result = compared(a, traced(ported(llama()), tmp_path / "b", ids))
    assert placed(result) == ("model.layers.0.self_attn", "stack.0.mixer", "inputs", "forward")
    assert "The mask hides 5 of A's tokens, and 0 of B's" in result["summary"]


def test_other_positions_are_another_input_unless_they_change_nothing(reference, tmp_path):
    def against(positions):
        return compared(reference, traced(llama(), tmp_path / "b", position_ids=positions[None]))

    assert against(torch.arange(20) + 3)["verdict"] == "equivalent"
    result = against(2 * torch.arange(20))
    assert result["divergence"]["cause"] == "inputs"
    assert "at token 1, A has 1 and B has 2" in result["summary"]


@pytest.mark.parametrize(
    ("ids", "told"),
    [
        (IDS.index_fill(1, torch.tensor(7), 1), f"Token 7 is {IDS[0, 7]} in A and 1 in B"),
        (IDS.flip(1)[:, :9], "Token 0 is"),
        (nn.functional.pad(IDS, (1, 0), value=1), "B was given 1 more token before"),
    ],
    ids=["one token", "another prompt", "a start token"],
)
def test_other_tokens_are_named(reference, tmp_path, ids, told):
    result = compared(reference, traced(ported(llama()), tmp_path / "b", ids))
    assert (result["verdict"], result["divergence"]["cause"]) == ("different", "inputs")
    assert told in result["summary"]


def test_other_models_are_never_equivalent(reference, tmp_path):
    result = compared(reference, traced(llama(seed=1), tmp_path / "b"))
    assert placed(result) == ("model.embed_tokens", "model.embed_tokens", "weights", "forward")
    result = compared(reference, traced(llama(width=96), tmp_path / "b"))
    assert (result["verdict"], placed(result)[2]) == ("different", "weights")
    assert "runs of other models" in result["summary"]


def test_a_cache_agrees_with_running_the_whole_text_again(tmp_path):
    with tensorloupe.trace(llama(), tmp_path / "a"):
        ids = llama().generate(IDS, max_new_tokens=3, min_new_tokens=3, do_sample=False)
    port = ported(llama())
    for faulty_from in (None, 2):
        with tensorloupe.trace(port, tmp_path / "b"), torch.no_grad():
            for step in range(3):
                port.stack[1].mixer.fault = "tiled keys" if step == faulty_from else None
                port(ids[:, : IDS.shape[1] + step])
        result = compared(tmp_path / "a", tmp_path / "b")
        if faulty_from:
            assert (result["divergence"]["pass"], placed(result)[1]) == (2, "stack.1.mixer")
        else:
            assert result["verdict"] == "equivalent"
            assert {pair["pass"] for pair in result["pairs"]} == {0, 1, 2}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_scales_moved_between_weights_are_harmless(reference, tmp_path, dtype):
    model = copy.deepcopy(llama())
    factors = torch.linspace(0.5, 2, 64)
    with torch.no_grad():
        for layer in model.model.layers:
            layer.post_attention_layernorm.weight *= factors
            for each in (layer.mlp.gate_proj, layer.mlp.up_proj):
                each.weight /= factors
            layer.self_attn.q_proj.weight *= 4
            layer.self_attn.k_proj.weight /= 4
    result = compared(reference, traced(model.to(dtype), tmp_path / "b"))
    assert result["verdict"] == "equivalent", result["summary"]
    assert "undone later" in result["summary"]
    model.model.layers[2].mlp.act_fn = nn.Tanh()
    assert (
        placed(compared(reference, traced(model, tmp_path / "b")))[0] == "model.layers.2.mlp.act_fn"
    )


def test_weights_that_changed_places_are_the_cause(reference, tmp_path):
    model = copy.deepcopy(llama())
    mlp = model.model.layers[1].mlp
    mlp.gate_proj.weight, mlp.up_proj.weight = mlp.up_proj.weight, mlp.gate_proj.weight
    name = "model.layers.1.mlp.gate_proj"
    assert placed(compared(reference, traced(model, tmp_path / "b")))[:3] == (name, name, "weights")
    port = ported(llama())
    port.stack[1], port.stack[2] = port.stack[2], port.stack[1]
    wanted = "model.layers.1.input_layernorm", "stack.1.pre", "weights"
    assert placed(compared(reference, traced(port, tmp_path / "b")))[:3] == wanted


def test_a_layer_that_is_not_run_is_placed(reference, tmp_path):
    port = ported(llama())
    del port.stack[2]
    result = compared(reference, traced(port, tmp_path / "b"))
    assert (result["verdict"], placed(result)[:3]) == ("different", ("model", "", "operation"))
    assert "Only A runs model.layers.2." in result["summary"]


def test_one_wrong_row_of_the_embedding_is_found(reference, tmp_path):
    port = ported(llama(), dtype=torch.bfloat16)
    with torch.no_grad():
        port.tok.weight[IDS[0, 11]] = 0
    result = compared(reference, traced(port, tmp_path / "b"))
    assert placed(result)[:3] == ("model.embed_tokens", "tok", "weights")


def test_an_overflow_is_placed(tmp_path):
    model = copy.deepcopy(llama())
    with torch.no_grad():
        model.model.layers[1].mlp.down_proj.weight *= 1e5
    a, b = traced(model, tmp_path / "a"), traced(ported(model, dtype=torch.half), tmp_path / "b")
    result = compared(a, b)
    assert placed(result)[:3] == ("model.layers.1.mlp.down_proj", "stack.1.ffn.w2", "operation")
    assert "B has NaN or Inf here, in float16" in result["summary"]


def test_another_loss_is_another_input(tmp_path):
    for name, scale in (("a", 1), ("b", 20)):
        with tensorloupe.trace(llama(), tmp_path / name):
            (scale * llama()(IDS).logits.square().mean()).backward()
    llama().zero_grad()
    assert placed(compared(tmp_path / "a", tmp_path / "b"))[2:] == ("inputs", "backward")


def test_a_run_that_ended_early_is_undecided(reference, tmp_path):
    port = ported(llama())
    port.stack[2].ffn.w2 = nn.Linear(3, 3)
    with pytest.raises(RuntimeError):
        traced(port, tmp_path / "b")
    result = compared(reference, tmp_path / "b")
    assert (result["verdict"], result["divergence"]) == ("undecided", None)
    assert "it ends early" in result["summary"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_lone_values_in_other_layouts_are_paired(reference, tmp_path, dtype):
    for fault in (None, "gate and up"):
        port = ported(llama(), fault, 1, dtype)
        with tensorloupe.trace(None, tmp_path / "b") as trace, torch.no_grad():
            x = port.tok(IDS.T)
            for n, block in enumerate(port.stack):
                x = block(x, None)
                trace.add(f"after{n}", x[:, 0].T.float().numpy())
            trace.add("scores", port.out(port.last(x))[-1, 0].float().numpy())
        result = compared(reference, tmp_path / "b")
        if fault:
            assert placed(result)[:2] == ("model.layers.1", "after1")
            assert "do not have its weights" in result["summary"]
        else:
            assert (result["verdict"], len(result["pairs"])) == ("equivalent", 4)


def test_images_with_their_channels_last_are_paired(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AvgPool2d(2), nn.Conv2d(16, 8, 3))
    image = torch.randn(2, 3, 18, 14)
    traced(model, tmp_path / "a", image)
    for pool, wanted in ((model[2], None), (nn.MaxPool2d(2), "2")):
        with tensorloupe.trace(None, tmp_path / "b") as trace, torch.no_grad():
            x = image
            for n, step in enumerate([model[0], model[1], pool, model[3]]):
                trace.add(f"step{n}", (x := step(x)).permute(0, 2, 3, 1).numpy())
        result = compared(tmp_path / "a", tmp_path / "b")
        assert len(result["pairs"]) == 4
        assert (result["divergence"] and result["divergence"]["a"]) == wanted


def test_experts_chosen_otherwise_in_bfloat16_are_no_fault(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 3, "vocab_size": 200}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = built(transformers.MixtralConfig(initializer_range=0.1, **sizes, **heads))
    ids = torch.randint(3, 200, (2, 60), generator=torch.Generator().manual_seed(0))
    a = traced(model, tmp_path / "a", ids)
    result = compared(a, traced(model.bfloat16(), tmp_path / "b", ids))
    assert max(pair["worst"] for pair in result["pairs"]) > 0.3
    assert result["verdict"] == "equivalent", result["summary"]


def test_rules_overrule(reference, tmp_path):
    port, rules = traced(ported(llama()), tmp_path / "b"), tmp_path / "rules.toml"
    rules.write_text('format = 1\n[[pair]]\na = "model.layers.#.mlp"\nb = "stack.#.mixer"\n')
    ruled = [p for p in compared(reference, port, rules=rules)["pairs"] if p["paired_by"] == "rule"]
    assert [p["module_b"] for p in ruled] == [f"stack.{n}.mixer.wo" for n in range(3)]
    rules.write_text('format = 1\nignore = ["*mlp*"]\n')
    assert not any("mlp" in p["a"] for p in compared(reference, port, rules=rules)["pairs"])
    rules.write_text('format = 1\n[[pair]]\na = "nothing"\nb = "out"\n')
    with pytest.raises(tensorloupe.Error, match="no module or tensor 'nothing'"):
        compared(reference, port, rules=rules)
