import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants, save_torch_state_dict
from safetensors.numpy import save_file

from tensorloupe.anatomy.tokenizer.tokens import read_tokens
from tensorloupe.api.feeds import feed_of
from tensorloupe.api.sources import open_source
from tensorloupe.engine.job import Job
from tensorloupe.system.errors import Error
from tests.servers import COMMIT, Answer, serving

FIXTURES = Path(__file__).parents[3] / "fixtures"
TENSORS = {f"h.{n}.weight": np.full((200, 300), n, np.float32) for n in range(4)}


@pytest.fixture
def home(tmp_path):
    """A model in shards, with the same in another format, and a conversion."""
    home = tmp_path / "ann" / "tiny" / COMMIT
    (home / "fp16").mkdir(parents=True)
    state = {name: torch.tensor(values) for name, values in TENSORS.items()}
    save_torch_state_dict(state, home, max_shard_size=500_000)
    torch.save(state, home / "pytorch_model.bin")
    save_file({"w": np.ones(3, np.float16)}, home / "fp16" / "model.safetensors")
    (home / "config.json").write_text('{"n_layer": 4}')
    (home / "tokenizer.json").write_text(json.dumps({"model": {"vocab": {"a": 0, "b": 1}}}))
    return home


def test_a_repository_opens_as_its_download_does(web, home, holds):
    remote, local = open_source("hf://ann/tiny"), open_source(home)
    assert web.moved < 100_000
    assert (remote.format, remote.metadata) == ("safetensors, 2 shards", local.metadata)
    assert remote.alternatives == (
        "hf://ann/tiny/pytorch_model.bin",
        "hf://ann/tiny/fp16/model.safetensors",
    )
    holds(remote, TENSORS)
    holds(open_source(remote.alternatives[0]), TENSORS)
    assert list(open_source("hf://ann/tiny/fp16/").entries) == ["w"]
    assert read_tokens(remote).all_spelled() == ("a", "b")


@pytest.mark.parametrize(
    "source",
    [
        "hf://ann/tiny@refs/pr/1/pytorch_model.bin::h.2",
        "hf://ann/tiny@refs%2Fpr%2F1::h.2",
        "hf://models/ann/tiny@refs/pr/1::h.2",
        "{}/ann/tiny/blob/refs%2Fpr%2F1/pytorch_model.bin::h.2",
        "{}/ann/tiny/resolve/refs/pr/1/pytorch_model.bin?download=true::h.2",
        "{}/ann/tiny/tree/refs%2Fpr%2F1::h.2",
    ],
)
def test_a_revision_is_taken_from_a_name_or_a_pasted_link(web, home, holds, source):
    web.revisions = {"refs/pr/1": COMMIT}
    holds(open_source(source.format(web.url)), {"weight": TENSORS["h.2.weight"]})


def test_a_push_does_not_change_what_is_open(web, home, holds):
    before = open_source("hf://ann/tiny")
    (later := home.with_name("1" * 40)).mkdir()
    save_file({"new": np.ones(2)}, later / "model.safetensors")
    web.revisions["main"] = later.name
    holds(before, TENSORS)
    after = open_source("hf://ann/tiny")
    assert list(after.entries) == ["new"]
    assert None not in {file.identity for file in (*before.files, *after.files)}


def test_the_token_goes_to_the_hub_alone(web, home, tmp_path, monkeypatch, holds):
    monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    with serving(tmp_path) as store:
        web.hook = lambda a: "/resolve/" in a.path and Answer(302, {"Location": store.url + a.path})
        snapshot = open_source("hf://ann/tiny")
        holds(snapshot, TENSORS)
    assert {asked.authorization for asked in web.asked} == {"Bearer hf_dummy"}
    assert {asked.authorization for asked in store.asked} == {None}
    assert b"hf_dummy" not in pickle.dumps(snapshot.files)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("hf://ann/absent", r"hf://ann/absent is not on the Hub\. If it is private, log in"),
        ("hf://ann/tiny@v9", "has no branch, tag or commit named 'v9'"),
        ("hf://ann/tiny/absent.bin", r"hf://ann/tiny/absent\.bin does not exist"),
        ("hf://ann/ti..ny", "not a valid name"),
        ("hf://", "names no model"),
    ],
)
def test_what_is_missing_is_named(web, home, source, words):
    with pytest.raises(Error, match=words):
        open_source(source)


@pytest.mark.parametrize(
    ("status", "words"), [(404, "is not on the Hub"), (403, "is refused by the Hub.*the name")]
)
def test_a_mirror_that_gives_no_cause_has_the_revision_named(web, home, status, words):
    web.hook = lambda asked: Answer(status)
    with pytest.raises(Error, match=f"hf://ann/tiny@v9 {words}"):
        open_source("hf://ann/tiny@v9")


@pytest.mark.parametrize("source", ["hf://ann/tiny", "hf://ann/tiny/pytorch_model.bin"])
def test_a_gated_model_says_how_to_get_in(web, home, source):
    web.hook = lambda asked: (
        "/resolve/" in asked.path and Answer(401, {"X-Error-Code": "GatedRepo"})
    )
    with pytest.raises(Error, match=r"hf://ann/tiny is gated\. Ask for access .* HF_TOKEN"):
        open_source(source)


def test_offline_mode_is_respected(web, home, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(Error, match="HF_HUB_OFFLINE"):
        open_source("hf://ann/tiny")
    assert not web.asked


@pytest.mark.parametrize(
    "path",
    [
        "flax/train_state.msgpack",
        "gguf/tiny-00002-of-00003.gguf",
        "keras/model.keras",
        "keras/sharded.weights.json",
        "nnef/tract.nnef",
        "nnef/tract.nnef.tgz",
        "pickle/arrays.joblib",
    ],
)
def test_other_formats_hold_what_they_hold_locally(web, home, holds, path):
    shutil.copytree(FIXTURES / path.partition("/")[0], home / path.partition("/")[0])
    remote, local = open_source(f"hf://ann/tiny/{path}"), open_source(FIXTURES / path)
    assert (remote.format, remote.damage) == (local.format, ())
    holds(remote, {name: entry.array.values() for name, entry in local.entries.items()})


def test_orbax_says_that_it_must_be_downloaded(web, home):
    shutil.copytree(FIXTURES / "orbax" / "standard", home / "orbax")
    with pytest.raises(Error, match="download it first"):
        open_source("hf://ann/tiny/orbax")


def test_revisions_are_the_steps_of_a_history(web, home):
    web.revisions = {"step3000": COMMIT, "step500": COMMIT}
    history = feed_of([f"hf://ann/tiny@{name}" for name in web.revisions]).measure(Job())
    assert [(step.number, step.problem) for step in history.steps] == [(500, ""), (3000, "")]


@pytest.mark.parametrize(
    "source", ["hf://buckets/ann/runs/step 1", "{}/buckets/ann/runs/tree/step%201"]
)
def test_a_bucket_opens_and_a_replaced_file_is_noticed(web, home, tmp_path, holds, source):
    folder = shutil.copytree(home, tmp_path / "buckets" / "ann" / "runs" / "step 1")
    holds(open_source(source.format(web.url)), TENSORS)
    snapshot = open_source(source.format(web.url))
    for file in folder.glob("*.safetensors"):
        shutil.copy(file, tmp_path / "new")
        (tmp_path / "new").replace(file)
    with pytest.raises(Error, match="was replaced"):
        holds(snapshot, TENSORS)
    with pytest.raises(Error, match="a bucket has none"):
        open_source("hf://buckets/ann/runs@main")


def test_the_rate_limit_is_waited_out_or_told(web, home, monkeypatch):
    waits = []
    monkeypatch.setattr("tensorloupe.storage.remote.requests.sleep", waits.append)
    limited = {"RateLimit": '"api";r=7;t=900, "resolvers";r=0;t=41', "Retry-After": "5"}
    web.hook = lambda asked: not waits and Answer(429, limited)
    assert len(open_source("hf://ann/tiny").entries) == len(TENSORS)
    assert waits == [42]
    web.hook = lambda asked: Answer(429, {"RateLimit": '"api";r=0;t=250'})
    with pytest.raises(Error, match=r"429 Too Many Requests\. Try again in 251 s"):
        open_source("hf://ann/tiny")
