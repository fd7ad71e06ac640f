"""DeepSpeed's and Megatron Core's own files, and the layouts of Meta and vLLM."""

import argparse
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from tensorloupe_app.cli.main import run
from tests.core.formats.ranks.wholes import alarms, assert_holds, damage_of, values_in
from tests.mutating import assert_survives

FIXTURES = Path(__file__).parents[3] / "fixtures"
ZERO, MEGATRON = FIXTURES / "deepspeed", FIXTURES / "megatron"


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_zero_gives_what_zero_to_fp32_gives_and_the_moments(stage):
    assert_holds(ZERO / f"zero{stage}", load_file(ZERO / f"zero{stage}.safetensors"))


def test_zero_2_without_its_optimizer_gives_the_narrow_weights(tmp_path):
    shutil.copy(ZERO / "zero2/global_step1/mp_rank_00_model_states.pt", tmp_path)
    wanted = load_file(ZERO / "zero2.safetensors")
    assert_holds(tmp_path, {k: v.bfloat16() for k, v in wanted.items() if "optimizer" not in k})


@pytest.mark.parametrize("name", ["stages", "experts"])
def test_megatron_gives_what_its_sharded_state_says(name):
    truth, found = load_file(MEGATRON / f"{name}.safetensors"), values_in(MEGATRON / name)
    assert sum(each.size for each in found.values()) == sum(map(torch.numel, truth.values()))
    for own, values in found.items():
        key = re.sub(r"local_experts\.\d+", "experts", re.sub(r"layers\.\d+", "layers", own))
        key = key.replace("input_layernorm.", "self_attention.linear_qkv.layer_norm_")
        key = (
            key if key in truth else key.replace("pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_")
        )
        at = tuple(map(int, re.findall(r"\.(\d+)(?=\.)", own)))
        assert torch.equal(torch.tensor(values), truth[key][at]), own
    assert alarms(MEGATRON / name) == []


@pytest.mark.parametrize(
    ("source", "lost", "told"),
    [
        (ZERO / "zero2", "*/*rank_2_*optim*", "missing rank 2 of 3"),
        (ZERO / "zero3", "*/*rank_1_*optim*", "missing rank 1 of 3"),
        (ZERO / "zero3", "*/*optim*", "missing rank 0, rank 1, rank 2 of 3"),
        (ZERO / "zero3", "*/*rank_1_*model*", "rank 1 of 3 among the model's files"),
        (MEGATRON / "stages", "mp_rank_01_001/*", "tensor rank 1 of 2 in pipeline rank 1"),
        (MEGATRON / "stages", "mp_rank_*_001/*", "missing pipeline rank 1 of 2"),
        (MEGATRON / "experts", "mp_rank_*_000/*", "missing expert rank 0 of 2"),
    ],
)
def test_a_missing_rank_is_named(tmp_path, source, lost, told):
    folder = shutil.copytree(source, tmp_path / "copy")
    for file in folder.glob(lost):
        file.unlink()
    assert told in damage_of(folder)


def edited(path, change):
    saved = torch.load(path, weights_only=False)
    change(saved)
    torch.save(saved, path)


def test_a_norm_that_drifted_is_named_with_its_ranks(tmp_path):
    folder = shutil.copytree(MEGATRON / "stages", tmp_path / "copy")
    name = "decoder.layers.0.input_layernorm.weight"
    edited(folder / "mp_rank_01_001/model_optim_rng.pt", lambda it: it["model1"][name].mul_(1.01))
    (finding,) = alarms(folder)
    assert finding["tensors"] == ["decoder.layers.3.input_layernorm.weight"]
    assert "the copy on tensor rank 1, pipeline rank 1 differs by 1.00 %" in finding["message"]


def test_a_weight_of_an_unknown_cut_is_not_guessed_at(tmp_path):
    folder = shutil.copytree(MEGATRON / "experts", tmp_path / "copy")
    for path in folder.glob("*_000/*"):
        edited(path, lambda it: it["model"].update({"mixer.conv.weight": torch.ones(2, 2)}))
    assert "mixer.conv.weight" not in values_in(folder)
    assert "not known how the ranks share mixer.conv.weight" in alarms(folder)[0]["message"]


def test_megatrons_moments_join_as_their_weights_do(tmp_path):
    folder = shutil.copytree(MEGATRON / "experts", tmp_path / "copy")

    def add_optimizer(saved):
        weights = [v.requires_grad_() for v in saved["model"].values() if torch.is_tensor(v)]
        optimizer = torch.optim.SGD(weights, lr=0, momentum=0.9)
        sum(each.square().sum() for each in weights).backward()
        optimizer.step()
        saved["optimizer"] = {"optimizer": optimizer.state_dict()}

    for path in folder.glob("*/*"):
        edited(path, add_optimizer)
    found = values_in(folder)
    for name in values_in(MEGATRON / "experts"):
        assert (found[f"optimizer.state.{name}.momentum_buffer"] == 2 * found[name]).all()


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def share(whole, axis, rank, ranks):
    return whole if axis is None else whole.chunk(ranks, axis)[rank].clone()


@pytest.mark.parametrize("embedding", [0, 1], ids=["Llama 3", "Llama 2"])
def test_metas_files_join(tmp_path, embedding):
    cuts = {"wq": 0, "wk": 0, "wv": 0, "wo": 1}
    whole = {f"layers.0.attention.{n}.weight": normal(8 if n in "wk wv" else 16, 16) for n in cuts}
    whole |= {"tok_embeddings.weight": normal(24, 16), "norm.weight": normal(16)}
    axes = dict(zip(whole, [*cuts.values(), embedding, None], strict=True))
    (tmp_path / "params.json").write_text(json.dumps({"dim": 16, "n_heads": 4, "n_kv_heads": 2}))
    for rank in range(4):
        own = {
            name: share(v, axes[name], *((rank // 2, 2) if len(v) == 8 else (rank, 4)))
            for name, v in whole.items()
        }
        torch.save(own, tmp_path / f"consolidated.{rank:02}.pth")
    assert_holds(tmp_path, whole)
    (tmp_path / "consolidated.03.pth").unlink()
    assert "missing rank 3 of 4" in damage_of(tmp_path)


def test_vllm_loses_its_padding_and_its_repeated_keys(tmp_path):
    shapes = {"q": (16, 16), "k": (8, 16), "v": (8, 16), "o": (16, 16), "gate": (12, 16)}
    shapes |= {"up": (12, 16), "down": (16, 12)}
    w = {role: normal(*shape) + n for n, (role, shape) in enumerate(shapes.items())}
    table = normal(21, 16)
    config = {"hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 21}))
    for rank in range(4):
        keys = [share(w[role], 0, rank // 2, 2) for role in "kv"]
        own = {
            "embed_tokens.weight": share(torch.cat([table, torch.zeros(11, 16)]), 0, rank, 4),
            "x.qkv_proj.weight": torch.cat([share(w["q"], 0, rank, 4), *keys]),
            "x.gate_up_proj.weight": torch.cat([share(w[r], 0, rank, 4) for r in ("gate", "up")]),
            **{f"x.{r}_proj.weight": share(w[r], 1, rank, 4).contiguous() for r in ("o", "down")},
        }
        save_file(own, tmp_path / f"model-rank-{rank}-part-0.safetensors")
    assert_holds(tmp_path, {"embed_tokens.weight": table} | {f"x.{r}_proj.weight": w[r] for r in w})
    (tmp_path / "model-rank-3-part-0.safetensors").unlink()
    assert "missing rank 3 of 4" in damage_of(tmp_path)


ODD = st.sampled_from([0, -1, 1, 3, 10**12, None, "2", [2, 0], torch.ones(3), torch.ones(1, 2)])


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_odd_contents_give_a_snapshot_or_an_error(tmp_path, data):
    source = data.draw(st.sampled_from([MEGATRON / "stages", MEGATRON / "experts", ZERO / "zero3"]))
    shutil.rmtree(tmp_path / "copy", ignore_errors=True)
    folder = shutil.copytree(source, tmp_path / "copy")

    def spoil(saved):
        while True:
            fields = saved if isinstance(saved, dict | list) else vars(saved)
            key = data.draw(
                st.sampled_from(range(len(fields)) if type(fields) is list else [*fields])
            )
            saved = fields[key]
            is_open = isinstance(saved, dict | list) or type(saved).__name__ == "Namespace"
            if not (is_open and saved):
                fields[key] = data.draw(ODD)
                return

    edited(data.draw(st.sampled_from(sorted(folder.rglob("*model*.pt"))[:2])), spoil)
    assert_survives(folder)


@pytest.mark.parametrize("tag", ["global_step1", "pytorch_model", "mine"])
@pytest.mark.parametrize("opened", ["", "checkpoint-1"])
def test_a_trainers_checkpoint_opens_as_the_ranks_in_it(tmp_path, tag, opened):
    folder = tmp_path / "checkpoint-1"
    shutil.copytree(ZERO / "zero3/global_step1", folder / tag)
    (folder / "latest").write_text(tag)
    (folder / "zero_to_fp32.py").write_text('#!/usr/bin/env python\nindex = {"weight_map": {}}\n')
    for name in ("rng_state_0.pth", "rng_state_1.pth", "training_args.bin"):
        torch.save({"cpu": torch.get_rng_state()}, folder / name)
    assert_holds(tmp_path / opened, load_file(ZERO / "zero3.safetensors"))


def test_a_rank_of_another_step_is_named(tmp_path):
    folder = shutil.copytree(MEGATRON / "stages", tmp_path / "copy")
    file = folder / "mp_rank_01_001/model_optim_rng.pt"
    with torch.serialization.safe_globals([argparse.Namespace]):
        torch.save(torch.load(file) | {"iteration": 7}, file)
    (alarm,) = alarms(folder)
    assert re.search(r"different steps.*mp_rank_01_001.* of step 7", alarm["message"])


def test_a_lost_rank_of_a_model_with_a_tied_head_is_no_difference(tmp_path, capsys):
    folder = shutil.copytree(ZERO / "zero3", tmp_path / "copy")
    next(folder.glob("*/*rank_1_*optim*")).unlink()
    merged = load_file(ZERO / "zero3.safetensors")
    merged = {k: v for k, v in merged.items() if not k.startswith(("head", "optimizer"))}
    save_file(merged, tmp_path / "merged.safetensors")
    assert run(["diff", str(folder), str(tmp_path / "merged.safetensors"), "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["verdict"] == "undecided"


@pytest.mark.parametrize(("name", "drifted"), [("loss", []), ("temperature", ["temperature"])])
def test_each_rank_may_have_a_loss_of_its_own(tmp_path, name, drifted):
    for rank in range(2):
        state = {"fc.weight": torch.eye(4), name: torch.tensor(1.0 + rank)}
        torch.save(state, tmp_path / f"model_world_size_2_rank_{rank}.pt")
    assert [name for finding in alarms(tmp_path) for name in finding["tensors"]] == drifted
