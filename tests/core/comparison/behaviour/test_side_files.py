"""Settings that only one folder has, and those outside `config.json`.

The defaults are those of transformers' `LlamaConfig`, `T5Config` and `GenerationConfig`.
"""

import json

import pytest

import tensorloupe
from tests.chat_models import TOKENS, folder

LLAMA = {"model_type": "llama", "num_attention_heads": 4}
MODULES = [
    {"path": "", "type": "sentence_transformers.models.Transformer"},
    {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    {"path": "2_Normalize", "type": "sentence_transformers.models.Normalize"},
]
POOLING = "1_Pooling/config.json"
MEAN = {"modules.json": MODULES, POOLING: {"pooling_mode_mean_tokens": True}}
UNCASED = {"type": "BertNormalizer", "lowercase": True, "strip_accents": None}


def generating(**keys):
    return {"generation_config.json": {"eos_token_id": 2} | keys}


def unigram(score):
    return {"model": {"type": "Unigram", "vocab": [[token, score] for token in TOKENS]}}


def compared(tmp_path, first, second):
    """Keys that end in .json are files, and the others are arguments of `folder`."""
    for name, given in (("a", first), ("b", second)):
        files = {key: value for key, value in given.items() if key.endswith(".json")}
        path = folder(tmp_path / name, **{k: v for k, v in given.items() if k not in files})
        for file, document in files.items():
            (path / file).parent.mkdir(exist_ok=True)
            (path / file).write_text(json.dumps(document))
    orders = (("a", "b"), ("b", "a"))
    return [tensorloupe.compare(tmp_path / x, tmp_path / y).to_dict() for x, y in orders]


@pytest.mark.parametrize(
    ("first", "second", "told"),
    [
        ({"config": LLAMA | {"rms_norm_eps": 1e-5}}, {"config": LLAMA}, "takes 1e-06"),
        ({"config": LLAMA | {"tie_word_embeddings": True}}, {"config": LLAMA}, "takes false"),
        ({"config": LLAMA | {"num_key_value_heads": 2}}, {"config": LLAMA}, "as many as"),
        ({"config": {"id2label": {"0": "bad"}}}, {}, "B has no labels"),
        ({}, generating(do_sample=True), "do_sample is true in B"),
        (generating(suppress_tokens=[5]), generating(), "suppress_tokens"),
        (generating(), {"generation_config.json": {"pad_token_id": 0}}, "has no end token"),
        (MEAN, MEAN | {POOLING: {"pooling_mode": "cls"}}, "“cls” in B, but “mean”"),
        (MEAN, MEAN | {"modules.json": MODULES[:2]}, "list of modules"),
        (
            {"preprocessor_config.json": {"hop_length": 160}},
            {"processor_config.json": {"feature_extractor": {"hop_length": 80}}},
            "hop_length is 80 in B",
        ),
        ({}, {"settings": {"add_prefix_space": True}}, "add_prefix_space is true in B"),
        (
            {"normalizer": UNCASED},
            {"normalizer": UNCASED, "settings": {"strip_accents": False}},
            "strip_accents is false in B",
        ),
        (unigram(-1.5), unigram(-2.5), "other scores"),
        ({"settings": {"eos_token": None}}, {"settings": {"eos_token": "w1"}}, "“w1” in B"),
    ],
)
def test_what_changes_the_answers_is_a_difference(tmp_path, first, second, told):
    forwards, backwards = compared(tmp_path, first, second)
    assert forwards["verdict"] == backwards["verdict"] == "different"
    assert told in forwards["summary"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"config": LLAMA}, {"config": LLAMA | {"rms_norm_eps": 1e-6, "num_key_value_heads": 4}}),
        ({"config": LLAMA}, {"config": LLAMA | {"rope_interleaved": False, "head_dim": 4}}),
        (
            {"config": {"model_type": "t5"}},
            {"config": {"model_type": "t5", "dense_act_fn": "gelu_new", "is_gated_act": True}},
        ),
        ({}, generating(top_k=50, num_beams=1, suppress_tokens=[])),
        (generating(temperature=0.6), generating()),
        ({"config": {"num_beams": 4}}, generating(num_beams=4)),
        (MEAN, MEAN | {POOLING: {"pooling_mode": "mean"}}),
        ({"normalizer": UNCASED}, {"normalizer": UNCASED, "settings": {"do_lower_case": True}}),
        ({"settings": {"eos_token": None}}, {}),
    ],
)
def test_a_default_that_is_written_out_is_no_difference(tmp_path, first, second):
    for document in compared(tmp_path, first, second):
        assert document["summary"] == "Identical: 1 identical."


@pytest.mark.parametrize("files", [MEAN, {"preprocessor_config.json": {"size": 224}}])
def test_a_file_that_one_side_lacks_is_named(tmp_path, files):
    forwards, backwards = compared(tmp_path, files, {})
    assert forwards["unchecked"][0].startswith("Only A")
    assert backwards["unchecked"][0].startswith("Only B")
