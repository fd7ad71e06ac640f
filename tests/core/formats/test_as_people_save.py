"""Text files as other tools and editors save them, and folders as people have them."""

import errno
import json
import math
import os
import tarfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.anatomy.tokenizer.tokens import read_tokens
from tensorloupe.formats.local import open_path
from tensorloupe.storage.files import unreadable
from tensorloupe.system.errors import Error

MODEL = {"a.lora_A": np.arange(4.0), "b": np.arange(3.0)}
INDEX = "model.safetensors.index.json"
HOMES = {"a.lora_A": "partié1.safetensors", "b": "partié2.safetensors"}
DOCUMENTS = {
    INDEX: {"weight_map": HOMES},
    "config.json": {"name": "café"},
    "adapter_config.json": {"lora_alpha": 16},
    "tokenizer.json": {"model": {"vocab": {"é": 0}}},
}
METADATA = {"config.name": "café", "adapter.lora_alpha": 16}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1234\n"


def spelled(file):
    return json.dumps(DOCUMENTS[file], indent=1, ensure_ascii=False)


@pytest.fixture
def folder(tmp_path):
    for name, home in HOMES.items():
        save_file({name: MODEL[name]}, tmp_path / home)
    for file in DOCUMENTS:
        (tmp_path / file).write_text(spelled(file), "utf-8")
    return tmp_path


@pytest.fixture
def is_clean(holds):
    def check(path):
        snapshot = holds(path, MODEL)
        assert (snapshot.metadata, snapshot.findings, snapshot.alternatives) == (METADATA, (), ())
        assert read_tokens(snapshot).all_spelled() == ("é",)

    return check


def said_about(folder):
    try:
        snapshot = open_path(folder)
        read_tokens(snapshot)
    except Error as error:
        return str(error)
    return " ".join(finding.message for finding in snapshot.findings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_the_encoding_and_line_ends_of_json_do_not_matter(folder, is_clean, encoding):
    mark = "\ufeff" if "16" in encoding else ""
    for file in DOCUMENTS:
        (folder / file).write_text(mark + spelled(file), encoding, newline="\r\n")
    is_clean(folder)
    is_clean(folder / INDEX)


@pytest.mark.parametrize("file", DOCUMENTS)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: f"// mine\n{text}", "has a comment at line 1"),
        (lambda text: text.replace("{\n", "{\n /* mine */", 1), "has a comment at line 2"),
        (lambda text: text.replace("{", '{"x": [1,\n],', 1), "has a trailing comma at line 1"),
        (lambda text: text.replace("{\n", '{\n"x": "\udce9",', 1), "is not UTF-8 at line 2"),
        (lambda text: text[:-2], "is cut off"),
        (lambda text: "", "is empty"),
        (lambda text: POINTER, "is a Git LFS pointer"),
        (lambda text: "<html><title>Sign in</title>", "is an HTML page"),
    ],
)
def test_what_is_not_json_is_named_with_its_cause(folder, file, spoil, cause):
    (folder / file).write_text(spoil(spelled(file)), "utf-8", "surrogateescape")
    assert f"{file} {cause}" in said_about(folder)


@pytest.mark.parametrize("file", DOCUMENTS)
def test_a_dangling_link_in_place_of_json_is_named(folder, file):
    (folder / file).unlink()
    (folder / file).symlink_to("../../blobs/gone")
    assert f"{file} is a link to ../../blobs/gone" in said_about(folder)


@pytest.mark.parametrize(
    "text", ["{", '{"lora_alpha": "r"}', '{"alpha_pattern": {"q": NaN}}', '{"use_rslora": "no"}']
)
def test_an_adapter_without_its_scale_is_a_warning(folder, text):
    (folder / "adapter_config.json").write_text(text)
    assert [finding.severity for finding in open_path(folder).findings] == ["warning"]


def test_pythons_own_numbers_are_read(folder):
    (folder / "config.json").write_text(json.dumps({"limit": [0.0, math.inf], "loss": math.nan}))
    metadata = open_path(folder).metadata
    assert metadata["config.limit"] == [0.0, math.inf] and math.isnan(metadata["config.loss"])


def test_the_last_value_of_a_repeated_key_counts_and_that_is_told(folder):
    text = '{"rope": null, "same": NaN, "same": NaN, "rope": {"factor": 4}}'
    (folder / "config.json").write_text(text)
    assert open_path(folder).metadata["config.rope.factor"] == json.loads(text)["rope"]["factor"]
    assert said_about(folder).endswith("gives several values for rope; the last one counts.")


@pytest.mark.parametrize(
    "respell",
    ["./{}".format, ".\\{}".format, str.upper, lambda name: unicodedata.normalize("NFD", name)],
)
def test_an_index_may_spell_its_shards_as_another_system_does(folder, is_clean, respell):
    homes = {name: respell(home) for name, home in HOMES.items()}
    (folder / INDEX).write_text(json.dumps({"weight_map": homes}))
    is_clean(folder)


def test_shards_in_a_folder_may_be_named_with_backslashes(folder, is_clean):
    (folder / "parts").mkdir()
    for home in HOMES.values():
        (folder / home).rename(folder / "parts" / home)
    homes = {name: f"parts\\{home}" for name, home in HOMES.items()}
    (folder / INDEX).write_text(json.dumps({"weight_map": homes}))
    is_clean(folder)


@pytest.mark.parametrize(
    ("home", "cause"), [("..\\x", "outside"), ("C:\\x", "outside"), ("\udd00", "not a valid path")]
)
def test_no_spelling_leads_out_of_the_folder(folder, refused, home, cause):
    (folder / INDEX).write_text(json.dumps({"weight_map": {"a": home}}))
    refused(folder, cause)


def test_names_in_capitals_are_found(folder, is_clean):
    for file in list(folder.iterdir()):
        file.rename(folder / file.name.upper())
    is_clean(folder)


def test_what_macos_and_jupyter_leave_behind_is_passed_over(folder, is_clean, refused):
    for file in list(folder.iterdir()):
        (folder / f"._{file.name}").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(4096, b"\0"))
    (folder / ".ipynb_checkpoints").mkdir()
    save_file(MODEL, folder / ".ipynb_checkpoints/model.safetensors")
    (folder / "circle").symlink_to("circle")
    is_clean(folder)
    refused(folder / f"._{INDEX}", "macOS")


def test_a_tar_has_the_metadata_of_its_folder(folder, tmp_path_factory, holds):
    with tarfile.open(path := tmp_path_factory.mktemp("tar") / "packed.tar", "w") as archive:
        archive.add(folder, "tuned")
    assert holds(path, MODEL).metadata == METADATA


@pytest.mark.parametrize("name", ["my 模型", "a::b", "a:b", "run#1", "100%25", "why?", "[a]*"])
def test_no_character_of_a_local_path_has_a_meaning(tmp_path, name):
    (home := tmp_path / name).mkdir()
    save_file(MODEL, file := home / f"{name}.safetensors")
    for source in (home, file, file.as_uri()):
        with tensorloupe.open(source) as whole, tensorloupe.open(f"{source}::a") as part:
            assert (set(whole), set(part)) == (set(MODEL), {"lora_A"})


@pytest.mark.parametrize(
    ("broken", "sound"), [("model.safetensors", "model.npz"), ("a.npz", "b.npz")]
)
def test_a_preferred_file_that_cannot_be_read_is_named(tmp_path, holds, broken, sound):
    np.savez(tmp_path / sound, **MODEL)
    for file in (broken, "tf_model.h5")[: 1 + (sound == "model.npz")]:
        (tmp_path / file).write_text(POINTER)
    (finding,) = holds(tmp_path, MODEL).findings
    assert f"{broken} is a Git LFS pointer" in finding.message and "h5" not in finding.message


def test_a_file_that_aria2_has_not_finished_is_a_warning(folder):
    (folder / f"{HOMES['b']}.aria2").touch()
    (finding,) = open_path(folder).findings
    assert finding.severity == "warning" and HOMES["b"] in finding.message


def test_a_file_that_appears_after_it_was_missed_still_gets_a_sentence():
    error = unreadable(Path(__file__), FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)))
    assert str(error) == f"{__file__} does not exist."
