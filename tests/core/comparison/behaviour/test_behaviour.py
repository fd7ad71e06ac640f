"""Equal weights under another tokenizer, chat template or config are another model."""

import json
from pathlib import Path

import pytest

import tensorloupe
from tests.chat_models import BYTE_LEVEL, MERGES, TEMPLATE, TOKENS, WEIGHT, converted, folder

ADDS_START = {"type": "TemplateProcessing", "single": [{"SpecialToken": {}}, {"Sequence": {}}]}
DIGITS = {"type": "Digits", "individual_digits": True}


def diff(a, b, **options):
    return tensorloupe.compare(a, b, **options).to_dict()


def assert_told(document, told):
    assert document["verdict"] == "different"
    assert told in document["summary"]
    found = [(finding["kind"], finding["message"]) for finding in document["findings"]]
    assert found == [(change["kind"], change["message"]) for change in document["behaviour"]]


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ({}, {}),
        ({}, {"token_list": [*TOKENS, f"[PAD{len(TOKENS)}]"], "tokenizer_pre": "olmo"}),
        ({}, {"chat_template": TEMPLATE.replace("'", '"').replace("%}\n", " %}{# Hm #}") + "\n"}),
        ({}, {"chat_template": TEMPLATE.replace("\n", "\r\n"), "add_bos_token": False}),
        ({"post_processor": ADDS_START}, {"add_bos_token": True}),
        ({"tokens": [*TOKENS, "<beyond the embedding>"]}, {}),
        ({"template": None, "settings": {"chat_template": TEMPLATE}}, {}),
        ({"settings": {"eos_token": "<|pad|>"}, "config": {"eos_token_id": [0, 2]}}, {}),
        (
            {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [DIGITS, BYTE_LEVEL]}},
            {"tokenizer_pre": "smollm"},
        ),
    ],
)
def test_a_faithful_conversion_is_the_same_model(tmp_path, source, changes):
    a, b = folder(tmp_path / "a", **source), converted(tmp_path / "b", **changes)
    for document in diff(a, b), diff(b, a):
        assert document["summary"].startswith("The same model.")
        assert not (document["behaviour"] or document["unchecked"] or document["findings"])


@pytest.mark.parametrize("first", [folder, converted])
@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"eos_token_id": 0}, "The end token is “<|pad|>” in B, but “<|end|>” in A"),
        ({"eos_token_id": None}, "The end token is not set in B"),
        ({"bos_token_id": 0}, "The start token is “<|pad|>” in B"),
        ({"eot_token_id": 5}, "Only B ends answers at “w1”"),
        ({"add_bos_token": True}, "B adds the start token"),
        ({"add_eos_token": True}, "B adds the end token"),
        ({"chat_template": None}, "B has no chat template"),
        ({"chat_template": TEMPLATE.replace("<|end|>", "")}, "The chat template differs"),
        ({"chat_template": TEMPLATE.replace("}}\n", "}} \n")}, "The chat template differs"),
        ({"tokenizer_pre": "qwen2"}, "“qwen2” (GPT-4's rules, single digits) in B"),
        ({"tokenizer_pre": None}, "llama.cpp's fallback"),
        ({"token_merges": None}, "B's tokenizer has 0 merges"),
        ({"token_merges": [*MERGES[:-1], "w x"]}, "other merges, from number 1,199 on"),
        ({"token_list": [*TOKENS[:-1], "[PAD1204]"]}, "lacks 1 token that A has: “<tool>”"),
        ({"token_list": [*TOKENS[:-1], "<call>"]}, "1204 is “<tool>” in A and “<call>” in B"),
        ({"token_types": [3, 3, *[1] * (len(TOKENS) - 3), 4]}, "may be split: “<|end|>”"),
        ({"token_list": None}, "B has no tokenizer"),
        ({"rope_scaling_factor": 4.0}, "A has no scaling of rotary positions"),
    ],
)
def test_a_fault_in_gguf_is_found_against_either_format(tmp_path, first, changes, told):
    assert_told(diff(first(tmp_path / "a"), converted(tmp_path / "b", **changes)), told)


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"tokens": TOKENS[:-1]}, "lacks 1 token"),
        ({"merges": MERGES[1:]}, "1,199 merges"),
        ({"template": None}, "B has no chat template"),
        ({"settings": {"eos_token": "<|pad|>"}}, "The end token is “<|pad|>”"),
        ({"config": {"eos_token_id": [0, 2]}}, "stops at the end token 0, 2 in B"),
        ({"post_processor": ADDS_START}, "B adds the start token"),
        ({"normalizer": {"type": "Lowercase"}}, "case of letters is lowered in B"),
        ({"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}, "add_prefix_space"),
        ({"config": {"rope_theta": 1e6}}, "config.rope_theta is 1,000,000 in B, but 10,000 in A"),
        ({"config": {"rope_scaling": {"factor": 4}}}, "config.rope_scaling.factor is 4 in B"),
        ({"config": {"hidden_act": "gelu"}}, "config.hidden_act is “gelu” in B"),
    ],
)
def test_two_folders_with_equal_tensors_can_be_two_models(tmp_path, changes, told, by_name):
    a, b = folder(tmp_path / "a"), folder(tmp_path / "b", **changes)
    assert_told(diff(a, b, by_name=by_name), told)


def test_what_another_version_of_transformers_writes_otherwise_does_not_matter(tmp_path):
    old = {
        "transformers_version": "4.40",
        "use_cache": True,
        "head_dim": None,
        "rope_scaling": None,
    }
    old |= {"sliding_window": 4096, "use_sliding_window": False}
    new = old | {"transformers_version": "5.2", "use_cache": False, "head_dim": 8}
    new |= {"sliding_window": None, "hidden_act": "swish", "rope_parameters": {"rope_theta": 1e4}}
    more = {"pre_tokenizer": BYTE_LEVEL | {"trim_offsets": True}}
    document = diff(folder(tmp_path / "a", config=old), folder(tmp_path / "b", config=new, **more))
    assert document["summary"] == "Identical: 1 identical."


def test_a_template_s_change_is_a_diff(tmp_path):
    b = converted(tmp_path / "b", chat_template=TEMPLATE.replace(" + '<|end|>'", ""))
    (change,) = diff(folder(tmp_path / "a"), b)["behaviour"]
    changed = [line for line in change["diff"].splitlines()[2:] if line[0] in "-+"]
    assert changed == ["-{{ m['content'] + '<|end|>' }}", "+{{ m['content'] }}"]


def test_a_fine_tune_lists_its_changes_without_a_warning(tmp_path):
    b = folder(tmp_path / "b", template="{{ x }}", weight=WEIGHT + 0.1 * WEIGHT[::-1])
    document = diff(folder(tmp_path / "a"), b)
    assert not document["findings"] and "Also changed: the chat template." in document["summary"]


def test_what_cannot_be_compared_is_said_and_spoils_nothing(tmp_path):
    a = folder(tmp_path / "a", config={"novel": 1})
    unknown = diff(a, converted(tmp_path / "b", tokenizer_pre="novel"))
    assert unknown["summary"].startswith("The same weights.") and "“novel”" in unknown["summary"]
    b = folder(tmp_path / "b", config={"novel": 2})
    document = diff(a, b)
    assert document["verdict"] == "identical" and "config.novel differs" in document["summary"]


@pytest.mark.parametrize("file", ["tokenizer.json", "config.json", "generation_config.json"])
def test_a_file_that_cannot_be_read_leaves_the_verdict_open(tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    a, b = folder(Path("a")), folder(Path("b"))
    (b / file).write_text("{")
    document = diff(a, b)
    assert document["verdict"] == "undecided" and f": {b / file} is" in document["summary"]


@pytest.mark.parametrize(
    "part", ["model", "added_tokens", "normalizer", "pre_tokenizer", "post_processor", "decoder"]
)
@pytest.mark.parametrize(
    "odd", [3, "x", [1], {"type": 1}, {"type": "Sequence"}, [{}], {"vocab": 1}]
)
def test_a_tokenizer_of_any_form_ends_in_a_verdict(tmp_path, part, odd):
    b = folder(tmp_path / "b", **{part: odd})
    for a in folder(tmp_path / "a"), converted(tmp_path / "a"):
        assert {pair["status"] for pair in diff(a, b)["pairs"]} == {"identical"}


def test_older_tokenizer_files_are_read_as_windows_saves_them(tmp_path):
    a, b = folder(tmp_path / "a"), folder(tmp_path / "b", template=None)
    (b / "tokenizer.json").unlink()
    (b / "vocab.json").write_text(json.dumps({t: at for at, t in enumerate(TOKENS)}))
    for name, content in (
        ("merges.txt", ["#version: 0.2", *MERGES]),
        ("chat_template.jinja", [TEMPLATE]),
    ):
        (b / name).write_text("\n".join(content), "utf-8-sig", newline="\r\n")
    assert not diff(a, b)["behaviour"]
    (b / "merges.txt").write_text("\n".join(MERGES[:5]))
    assert_told(diff(a, b), "5 merges")


def test_a_part_of_a_model_or_a_loose_file_is_only_its_tensors(tmp_path):
    a, b = folder(tmp_path / "a"), folder(tmp_path / "b", template=None)
    assert diff(f"{a}::model", f"{b}::model")["verdict"] == "identical"
    loose = (b / "model.safetensors").rename(b / "download.safetensors")
    assert diff(a, loose)["verdict"] == "identical"
