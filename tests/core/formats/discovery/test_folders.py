import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from tensorloupe.formats.local import open_path
from tensorloupe.formats.shards import Index
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error

MODEL = {name: torch.arange(6.0) + at for at, name in enumerate("abc")}
OTHER = {"other": torch.ones(2)}
SHARD = "model-{:05}-of-00003.safetensors"
INDEX = "model.safetensors.index.json"


def save(tensors, path):
    (save_file if path.suffix == ".safetensors" else torch.save)(tensors, path)


def shard(folder, pattern=SHARD, index=INDEX):
    homes = {name: pattern.format(at) for at, name in enumerate(MODEL, 1)}
    for name, home in homes.items():
        save({name: MODEL[name]}, folder / home)
    if index:
        (folder / index).write_text(json.dumps({"metadata": {"size": 72}, "weight_map": homes}))


@pytest.mark.parametrize(
    ("pattern", "index"),
    [
        (SHARD, INDEX),
        (SHARD, None),
        ("pytorch_model-{:05}-of-00003.bin", "pytorch_model.bin.index.json"),
        ("model.fp16-{:05}-of-00003.safetensors", "model.safetensors.index.fp16.json"),
        ("model-{:05}-of-00003.fp16.safetensors", None),
        ("model.safetensors-{:05}-of-00003.safetensors", None),
        ("part{}.safetensors", INDEX),
    ],
)
def test_shards_open_as_one_model(tmp_path, holds, pattern, index):
    shard(tmp_path, pattern, index)
    snapshot = holds(tmp_path, MODEL)
    assert list(snapshot.entries) == list(MODEL)
    assert snapshot.entries["b"].file == str(tmp_path / pattern.format(2))
    assert snapshot.findings == ()
    if index:
        assert holds(tmp_path / index, MODEL).metadata["index.size"] == 72


def test_one_shard_opens_alone(tmp_path, holds):
    shard(tmp_path)
    holds(tmp_path / SHARD.format(2), {"b": MODEL["b"]})


@pytest.mark.parametrize("index", [INDEX, None])
def test_a_missing_shard_is_named_and_the_rest_opens(tmp_path, index):
    shard(tmp_path, index=index)
    (tmp_path / SHARD.format(2)).unlink()
    snapshot = open_path(tmp_path)
    assert list(snapshot.entries) == ["a", "c"]
    (sentence,) = snapshot.damage
    assert SHARD.format(2) in sentence
    assert ("with 1 tensor" in sentence) == bool(index)


def test_the_bytes_of_a_missing_shard_follow_from_the_index(tmp_path):
    save({"a": torch.ones(10)}, tmp_path / "a.safetensors")
    homes = {"a": "a.safetensors", "b": "b.safetensors"}
    index = {"metadata": {"total_size": 1240}, "weight_map": homes}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "1 tensor and 1,200 bytes" in open_path(tmp_path).damage[0]


def test_a_shard_that_is_an_error_page_is_damage(tmp_path):
    shard(tmp_path)
    (tmp_path / SHARD.format(1)).write_text("<html>403</html>")
    snapshot = open_path(tmp_path)
    assert list(snapshot.entries) == ["b", "c"]
    assert "HTML" in snapshot.damage[0] and "leaves out 1 tensor" in snapshot.damage[0]


def test_a_tensor_that_its_shard_lacks_is_damage(tmp_path):
    shard(tmp_path)
    save(OTHER, tmp_path / SHARD.format(3))
    assert "lacks 1 tensor that the index places there: c" in open_path(tmp_path).damage[0]


def test_of_a_tensor_in_two_shards_the_indexed_one_keeps_the_name(tmp_path, holds):
    shard(tmp_path)
    save({"a": MODEL["a"], "c": torch.zeros(1)}, tmp_path / SHARD.format(1))
    holds(tmp_path, MODEL | {"c#2": torch.zeros(1)})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"weight_map": {"a": "gone.bin"}}', "missing 1 of its 1 shard"),
        ('{"weight_map": {"a": "mod', "cut off"),
        ('{"weight_map": {"a": 1}}', "weight_map"),
        ('{"weight_map": {}}', "names no tensors"),
        ('{"weight_map": {"a": "../x"}}', "outside"),
        ('{"weight_map": {"a": "sub/../../x"}}', "outside"),
        ('{"weight_map": {"a": "/x"}}', "outside"),
        ('{"weight_map": {"a": "x\\u0000"}}', "not a valid path"),
        (json.dumps({"weight_map": {"a": INDEX}}), "itself an index"),
    ],
)
def test_a_bad_index_is_refused(tmp_path, refused, text, cause):
    (tmp_path / INDEX).write_text(text)
    refused(tmp_path, cause)


def test_a_failure_closes_what_was_opened(tmp_path, monkeypatch):
    closed = []
    monkeypatch.setattr(FileStorage, "close", lambda self: closed.append(self.path.name))
    (tmp_path / "shard").touch()
    (tmp_path / INDEX).write_text('{"weight_map": {"a": "shard"}}')
    with pytest.raises(Error, match="empty"):
        open_path(tmp_path / INDEX)
    assert closed == [INDEX, "shard"]


def test_a_hub_cache_opens_at_main_without_resolving_links(tmp_path, holds, refused):
    for name in ("blobs", "refs", "snapshots/old", "snapshots/new"):
        (tmp_path / name).mkdir(parents=True)
    revision = tmp_path / "snapshots/new"
    shard(revision)
    for number, file in enumerate(list(revision.iterdir())):
        file.rename(tmp_path / f"blobs/{number}")
        file.symlink_to(f"../../blobs/{number}")
    refused(tmp_path, "snapshots/new, snapshots/old")
    (tmp_path / "refs/main").write_text("new")
    for path in (tmp_path, revision, revision / INDEX):
        snapshot = holds(path, MODEL)
        assert (snapshot.name, snapshot.beside(INDEX).path) == (str(path), revision / INDEX)


def test_a_trainer_folder_opens_its_model(tmp_path, holds):
    save(MODEL, tmp_path / "adapter_model.safetensors")
    for name in ("optimizer.pt", "scheduler.pt", "rng_state_0.pth", "training_args.bin"):
        save(OTHER, tmp_path / name)
    assert holds(tmp_path, MODEL).findings == ()


@pytest.mark.parametrize(
    ("taken", "left"),
    [
        ("model.safetensors", "pytorch_model.bin"),
        ("model.safetensors", "model.fp16.safetensors"),
        ("model.safetensors", "consolidated.safetensors"),
        ("pytorch_model.bin", "projector.safetensors"),
        ("net.safetensors", "net.pt"),
    ],
)
def test_a_choice_among_files_is_reported(tmp_path, holds, taken, left):
    save(MODEL, tmp_path / taken)
    save(OTHER, tmp_path / left)
    snapshot = holds(tmp_path, MODEL)
    assert snapshot.findings[0].message == f"Opened {taken}; the folder also holds {left}."
    (alternative,) = snapshot.alternatives
    holds(Path(alternative), OTHER)


def test_an_index_whose_shards_were_not_downloaded_is_passed_over(tmp_path, holds):
    (tmp_path / INDEX).write_text('{"weight_map": {"a": "gone.safetensors"}}')
    save(MODEL, tmp_path / "consolidated.safetensors")
    holds(tmp_path, MODEL)


def test_a_lone_checkpoint_is_found_by_its_content(tmp_path, holds):
    save(MODEL, tmp_path / "best")
    (tmp_path / "log.txt").write_text("loss 0.1")
    holds(tmp_path, MODEL)


def test_unrelated_checkpoints_are_named_and_not_merged(tmp_path, refused):
    for name in ("rank10.pt", "rank9.pt"):
        save(MODEL, tmp_path / name)
    refused(tmp_path, "choose one of them: rank9.pt, rank10.pt")


def test_a_folder_without_weights_says_what_it_holds(tmp_path, refused):
    refused(tmp_path, "no files")
    (tmp_path / "config.json").write_text("{}")
    refused(tmp_path, "no weights, only config.json")
    (tmp_path / "run").mkdir()
    save(MODEL, tmp_path / "run/model.safetensors")
    refused(tmp_path, "choose a folder in it: run")


def test_the_config_joins_the_metadata_of_the_model_beside_it(tmp_path):
    save(MODEL, tmp_path / "model.safetensors")
    save(OTHER, tmp_path / "notes.pt")
    (tmp_path / "config.json").write_text('{"text": {"layers": 2}, "names": ["x"]}', "utf-8-sig")
    for path in (tmp_path, tmp_path / "model.safetensors"):
        assert open_path(path).metadata == {"config.text.layers": 2, "config.names": ["x"]}
    assert open_path(tmp_path / "notes.pt").metadata == {}


def test_a_broken_config_is_only_mentioned(tmp_path, holds):
    save(MODEL, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{")
    (finding,) = holds(tmp_path, MODEL).findings
    assert finding.severity == "info"
    assert "config.json" in finding.message


def test_numbered_shards_open_without_a_broken_index_and_the_cause_is_given(tmp_path, holds):
    shard(tmp_path)
    (tmp_path / INDEX).write_text('{"weight_map": {"a": ')
    (finding,) = holds(tmp_path, MODEL).findings
    assert f"{INDEX} is cut off or damaged" in finding.message


def test_an_index_that_is_replaced_while_the_folder_opens_is_read_again(tmp_path, monkeypatch):
    shard(tmp_path)
    look = Index.of

    def replaced(storage):
        index = look(storage)
        document = index.document | {"metadata": {"size": 7200}}
        monkeypatch.undo()
        (tmp_path / INDEX).write_text(json.dumps(document))
        return index

    monkeypatch.setattr(Index, "of", replaced)
    assert open_path(tmp_path).metadata["index.size"] == 7200
