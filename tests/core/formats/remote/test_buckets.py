import pickle
import socket

import fsspec
import numpy as np
import pytest
import torch
from huggingface_hub import save_torch_state_dict
from safetensors.numpy import save, save_file

from tensorloupe.api.feeds import feed_of
from tensorloupe.api.sources import open_source
from tensorloupe.engine.job import Job
from tensorloupe.system.errors import Error, SourceChanged
from tests.servers import Answer

TENSORS = {f"h.{n}.weight": np.full((200, 300), n, np.float32) for n in range(4)}


@pytest.fixture
def filled(bucket, tmp_path):
    state = {name: torch.tensor(values) for name, values in TENSORS.items()}
    (tmp_path / "my model").mkdir()
    save_torch_state_dict(state, tmp_path / "my model", max_shard_size=500_000)
    (tmp_path / "my model" / "config.json").write_text('{"n_layer": 4}')
    torch.save(state, tmp_path / "last.pt")
    bucket.upload(tmp_path, ACL="public-read")
    return bucket


@pytest.mark.parametrize(
    "path", ["last.pt", "my model", "my model/", "my model/model.safetensors.index.json"]
)
def test_a_file_a_folder_and_an_index_open(filled, tmp_path, holds, path):
    snapshot = open_source(f"{filled.url}/{path}")
    holds(snapshot, TENSORS)
    assert snapshot.metadata == open_source(tmp_path / path).metadata
    assert all(file.identity and file.name.startswith(filled.url) for file in snapshot.files)


def test_a_pickled_array_takes_no_keys_along(filled):
    sent = pickle.dumps(open_source(f"{filled.url}/last.pt").entry("h.3.weight").array)
    assert b"dummy" not in sent
    assert np.array_equal(pickle.loads(sent).values(), TENSORS["h.3.weight"])


def test_a_public_bucket_needs_no_credentials(filled, monkeypatch, holds):
    filled.client.put_object(Bucket=filled.name, Key="private.pt", Body=b"x")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    holds(open_source(f"{filled.url}/last.pt"), TENSORS)
    with pytest.raises(Error, match="no credentials were found"):
        open_source(f"{filled.url}/private.pt").check_unchanged()


@pytest.mark.parametrize("size", [100_000, 10])
def test_an_object_that_is_replaced_is_noticed(bucket, size):
    def put(values):
        bucket.client.put_object(Bucket=bucket.name, Key="a.safetensors", Body=save({"w": values}))

    put(np.zeros(100_000, np.float32))
    array = open_source(f"{bucket.url}/a.safetensors").entry("w").array
    put(np.ones(size, np.float32))
    with pytest.raises(SourceChanged, match="was replaced on its server"):
        array.values()


def test_what_is_missing_is_named(bucket):
    for source in (f"{bucket.url}/absent.pt", "s3://absent-bucket/a.pt"):
        with pytest.raises(Error, match=f"{source} does not exist"):
            open_source(source)
    with pytest.raises(Error, match="protocol that is not known: s4"):
        open_source("s4://bucket/a.pt")


def test_a_refusal_and_no_connection_have_their_own_messages(web, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    web.hook = lambda asked: Answer(403)
    with pytest.raises(Error, match=r"is refused: the credentials"):
        open_source(f"{bucket.url}/a.pt")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(Error, match="Check the network"):
            open_source(f"{bucket.url}/a.pt")


def test_another_protocol_of_fsspec_opens(holds):
    fsspec.filesystem("memory").pipe("/models/model.safetensors", save(TENSORS))
    snapshot = open_source("memory://models")
    holds(snapshot, TENSORS)
    assert snapshot.files[0].identity is None


def test_a_run_in_a_bucket_has_the_history_of_its_copy_and_is_followed(bucket, tmp_path):
    def train(step):
        (folder := tmp_path / "run" / f"checkpoint-{step}").mkdir(parents=True)
        save_file({"w": np.arange(9, dtype=np.float32) * step}, folder / "model.safetensors")
        bucket.upload(tmp_path)

    for step in (1000, 200):
        train(step)
    feed = feed_of([f"{bucket.url}/run"])
    assert [step.number for step in feed.measure(Job()).steps] == [200, 1000]
    assert not list(feed.updates(Job()))
    train(1500)
    remote, local = feed.measure(Job()), feed_of([str(tmp_path / "run")]).measure(Job())
    assert remote.story == local.story
    assert [step.source for step in remote.steps] == [
        f"{bucket.url}/run/checkpoint-{step}" for step in (200, 1000, 1500)
    ]
    assert not any(step.problem for step in remote.steps)
