"""GGUF's settings and vocabulary against `config.json` and `tokenizer.json`."""

import json
from contextlib import closing

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.comparison.metadata import compare_metadata
from tensorloupe.formats.local import open_path
from tests.quantizers import write_folder, write_gguf

WEIGHT = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32)
CONFIG = {"rope_theta": 100000, "rms_norm_eps": 1e-5, "num_attention_heads": 4}
TOKENS = ["<s>", "</s>", "play", "##ing"]


def pair(folder, config=CONFIG, base=1e5, epsilon=1e-5, heads=4, tokens=(), weight=WEIGHT):
    (source := folder / "hf").mkdir()
    save_file({"model.embed_tokens.weight": WEIGHT}, source / "model.safetensors")
    (source / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 64}))
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    (source / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama")
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_head_count(heads)
    writer.add_layer_norm_rms_eps(epsilon)
    writer.add_token_list(tokens or ["<s>", "</s>", "▁play", "ing", "[PAD4]"])
    if base:
        writer.add_rope_freq_base(base)
    writer.add_tensor("token_embd.weight", weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return source, folder / "m.gguf"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"config": {"rope_theta": "1e5", "rms_norm_eps": "1e-05", "num_attention_heads": 4.0}},
        {"config": {"rope_theta": 10000.0}, "base": None},
        {"config": {"num_attention_heads": 9, "text_config": CONFIG}},
    ],
)
def test_a_faithful_conversion_agrees_however_its_settings_are_written(tmp_path, options):
    document = tensorloupe.compare(*pair(tmp_path, **options)).to_dict()
    assert (document["verdict"], document["findings"]) == ("equivalent", [])


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"base": 1e4}, "llama.rope.freq_base is 10,000 in B, but config.rope_theta is 100,000"),
        ({"config": {"rope_parameters": {"rope_theta": 5e5}}}, "rope_theta is 500,000 in A"),
        ({"epsilon": 1e-6}, "epsilon is 1e-06 in B, but config.rms_norm_eps is 1e-05 in A"),
        ({"heads": 2}, "head_count is 2 in B"),
        ({"tokens": ["</s>", "<s>", "▁play", "ing"]}, "0 is “<s>” in A and “</s>” in B"),
    ],
)
def test_right_weights_under_a_wrong_setting_are_not_the_same_model(tmp_path, options, told):
    a, b = pair(tmp_path, **options)
    document = tensorloupe.compare(a, b).to_dict()
    assert document["verdict"] == "different"
    assert [finding["severity"] for finding in document["findings"]] == ["warning"]
    assert told in document["summary"]
    assert tensorloupe.compare(b, a).verdict == "different"


def test_a_setting_that_gguf_leaves_out_is_one_that_llama_cpp_gets_wrong(tmp_path):
    document = tensorloupe.compare(*pair(tmp_path, base=None)).to_dict()
    assert document["verdict"] == "different"
    assert "B has no rotary base, so llama.cpp takes 10,000" in document["summary"]


def test_the_same_tensors_are_not_identical_under_another_setting(tmp_path_factory):
    (_, a), (_, b) = (pair(tmp_path_factory.mktemp("m"), base=base) for base in (1e4, 1e6))
    document = tensorloupe.compare(a, b).to_dict()
    assert document["verdict"] == "different"
    assert "freq_base is 1,000,000 in B" in document["summary"]


def test_a_fine_tune_may_change_its_settings(tmp_path):
    sources = pair(tmp_path, base=1e6, weight=WEIGHT + 0.1 * WEIGHT[::-1])
    assert not tensorloupe.compare(*sources).to_dict()["findings"]


def test_the_metadata_table_lines_up_a_setting_under_its_two_names(tmp_path):
    source, converted = pair(tmp_path, base=1e4)
    with closing(open_path(source)) as a, closing(open_path(converted)) as b:
        changes = {each.key: each.change for each in compare_metadata(a, b)}
    assert changes["config.rope_theta → llama.rope.freq_base"] == "changed"
    assert changes["config.rms_norm_eps → llama.attention.layer_norm_rms_epsilon"] == "same"
    assert "config.rope_theta" not in changes


@pytest.mark.parametrize(
    ("config", "key", "right", "wrong"),
    [
        ({"num_hidden_layers": 2}, "block_count", 2, 1),
        ({"n_groups": 8}, "ssm.group_count", 8, 1),
        ({"model_type": "glm4_moe"}, "expert_gating_func", 2, 1),
        ({"model_type": "bert"}, "attention.causal", False, True),
        (
            {"layer_types": ["sliding_attention", "full_attention"]},
            "attention.sliding_window_pattern",
            [True, False],
            [False, True],
        ),
    ],
)
def test_a_key_that_the_config_implies(tmp_path, config, key, right, wrong):
    tensors = {f"model.layers.{n}.mlp.up_proj.weight": WEIGHT + n for n in range(2)}
    source = write_folder(tmp_path / "hf", tensors, **config)
    for value, verdict in ((right, "equivalent"), (wrong, "different")):
        writer = gguf.GGUFWriter(path := tmp_path / f"{verdict}.gguf", "llama")
        add = {int: writer.add_uint32, bool: writer.add_bool, list: writer.add_array}[type(value)]
        add(f"llama.{key}", value)
        for n in range(2):
            writer.add_tensor(f"blk.{n}.ffn_up.weight", WEIGHT + n)
        write_gguf(writer)
        assert tensorloupe.compare(source, path).verdict == verdict
