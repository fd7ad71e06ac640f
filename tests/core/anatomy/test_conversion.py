"""A sample of the sweep. The real converter wrote the files, and so decides what is right."""

import json
import shutil
import tarfile
from pathlib import Path

import gguf
import pytest

import tensorloupe
from sweep.gguf import judge, table
from tests.fixtures.converter.make import HERE, SAMPLE


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    with tarfile.open(HERE / "sample.tar.xz") as tar:
        tar.extractall(folder := tmp_path_factory.mktemp("sample"), filter="data")
    return folder


@pytest.fixture
def copied(sample, tmp_path):
    return lambda name: Path(shutil.copytree(sample / name, tmp_path / name))


def compared(home):
    return tensorloupe.compare(home / "model", home / "model.gguf").to_dict()


def tensor_of(home, name):
    return next(
        t for t in gguf.GGUFReader(home / "model.gguf", "r+").tensors if t.name == name
    ).data


def edit_config(home, **changes):
    path = home / "model" / "config.json"
    config = json.loads(path.read_text())
    config["rope_parameters"] |= changes.pop("rotary", {})
    path.write_text(json.dumps(config | changes))


def replace_bytes(home, old, new):
    written = (home / "model.gguf").read_bytes()
    assert old in written
    (home / "model.gguf").write_bytes(written.replace(old, new))


@pytest.mark.parametrize("name", SAMPLE)
def test_a_right_conversion_passes_and_each_fault_is_blamed(sample, tmp_path, name):
    assert list(judge.healthy(sample / name)) == []
    assert list(judge.faults(sample / name))
    assert list(judge.missed(sample / name, tmp_path)) == []
    assert list(judge.unnoticed(sample / name, tmp_path)) == []


@pytest.mark.parametrize(
    ("name", "target", "told"),
    [
        ("FalconH1ForCausalLM", "blk.0.ssm_a", "but llama.cpp needs −exp of it"),
        ("FalconH1ForCausalLM", "blk.0.attn_k.weight", "lacks the factor"),
        ("FalconForCausalLM-grouped", "blk.0.attn_qkv.weight", "needs them regrouped"),
        ("Gemma2ForCausalLM", "blk.0.attn_norm.weight", "lacks the 1"),
        ("GPT2LMHeadModel", "blk.0.attn_output.weight", "left untransposed"),
        ("MixtralForCausalLM", "blk.0.ffn_up_exps.weight", "was swapped"),
        ("XLMRobertaModel", "position_embd.weight", "holds other rows"),
    ],
)
def test_the_step_that_was_left_out_is_named_from_either_side(copied, name, target, told):
    home = copied(name)
    tensor_of(home, target)[...] = next(v for n, _, v in judge.faults(home) if n == target)
    backwards = tensorloupe.compare(home / "model.gguf", home / "model").to_dict()
    assert told in compared(home)["summary"] and told in backwards["summary"]


@pytest.mark.parametrize(
    ("name", "changes", "told"),
    [
        ("LlamaForCausalLM-llama3", {"rotary": {"factor": 32.0}}, "Rotary frequency"),
        ("Phi3ForCausalLM-long", {"rotary": {"long_factor": [2.0] * 4}}, "in long texts"),
        ("Qwen3ForCausalLM-yarn", {"rotary": {"rope_type": "linear"}}, "Rotary frequency"),
        ("Gemma2ForCausalLM", {"rotary": {"partial_rotary_factor": 0.5}}, "rotary width"),
        ("DeepseekV3ForCausalLM", {"norm_topk_prob": False}, "expert_weights_norm is true"),
    ],
)
def test_settings_are_compared_by_what_they_come_to(copied, name, changes, told):
    edit_config(home := copied(name), **changes)
    result = compared(home)
    assert result["verdict"] == "different" and told in result["summary"]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("DeepseekV3ForCausalLM", b"expert_weights_scale"),
        ("GptOssForCausalLM", b"attention.sliding_window"),
        ("MixtralForCausalLM", b"head_count_kv"),
        ("MixtralForCausalLM", b"layer_norm_rms_epsilon"),
    ],
)
def test_a_key_that_llama_cpp_reads_must_be_there(copied, name, key):
    replace_bytes(home := copied(name), key, key.upper())
    assert compared(home)["summary"].startswith("Different: B has no ")


def test_the_manual_lists_the_rows():
    assert table.table() in table.PAGE.read_text("utf-8")


def test_a_parameter_in_the_metadata_is_compared(copied):
    reader = gguf.GGUFReader((home := copied("ApertusForCausalLM")) / "model.gguf", "r+")
    reader.fields["xielu.alpha_p"].parts[-1][0] += 1
    assert "xielu.alpha_p[3] is" in compared(home)["summary"]


def test_an_architecture_without_a_row_leaves_the_verdict_open(copied):
    replace_bytes(other := copied("Qwen3NextForCausalLM"), b"qwen3next", b"qwen9next")
    assert compared(other)["verdict"] == "undecided"
    assert "cannot be confirmed" in compared(other)["summary"]


def test_factors_that_only_a_config_gives_leave_the_verdict_open(copied):
    (home := copied("FalconH1ForCausalLM")).joinpath("model", "config.json").unlink()
    result = compared(home)
    assert result["verdict"] == "undecided" and "_multiplier" in result["summary"]
