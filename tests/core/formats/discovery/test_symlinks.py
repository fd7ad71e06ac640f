"""A link in a stranger's folder brings none of the user's files in, and linked models open."""

import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable

SECRET = "hunter2-hunter2-"
W = np.frombuffer(b"public--" * 256, np.uint8)
HIDDEN = np.frombuffer(SECRET.encode() * 128, np.uint8)
ORBAX = Path(__file__).parents[3] / "fixtures" / "orbax"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def with_config(folder, values, text):
    save_file({"w": W}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"token": text}))
    return "model.safetensors", "config.json"


def with_tokenizer(folder, values, text):
    save_file({"w": W}, folder / "net.safetensors")
    (folder / "tokenizer.json").write_text(json.dumps({"token": text}))
    return "net.safetensors", "tokenizer.json"


def with_external_data(folder, values, text):
    graph = onnx.helper.make_graph([], "g", [], [], [onnx.numpy_helper.from_array(values, "w")])
    model = onnx.helper.make_model(graph)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    return "m.onnx", "m.data"


def with_hdf5_link(folder, values, text):
    (folder / "far").mkdir()
    with h5py.File(folder / "far/w.h5", "w") as far, h5py.File(folder / "m.h5", "w") as near:
        far["w"], near["own"], near["w"] = values, W, h5py.ExternalLink("far/w.h5", "/w")
    return "m.h5", "far/w.h5"


def with_raw_file(folder, values, text):
    (folder / "w.raw").write_bytes(values.tobytes())
    with h5py.File(folder / "m.h5", "w") as file:
        file.create_dataset("w", W.shape, W.dtype, external=[("w.raw", 0, W.nbytes)])
    return "m.h5", "w.raw"


def with_pickled_shard(folder, values, text):
    save_file({"w": W}, folder / "a.safetensors")
    (folder / "b.bin").write_bytes(pickle.dumps({"token": text}))
    index = {"weight_map": {"w": "a.safetensors", "token": "b.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return "model.safetensors.index.json", "b.bin"


def with_component(folder, values, text):
    for name in ("unet", "scheduler"):
        (folder / name).mkdir()
    save_file({"w": W}, folder / "unet/diffusion_pytorch_model.safetensors")
    (folder / "scheduler/config.json").write_text(json.dumps({"token": text}))
    (folder / "model_index.json").write_text(json.dumps({"unet": [], "scheduler": []}))
    return "", "scheduler/config.json"


WRITERS = [
    *(with_config, with_tokenizer, with_external_data, with_hdf5_link, with_raw_file),
    *(with_pickled_shard, with_component),
]


def all_of(path):
    """Whatever an export or a report could show."""
    try:
        snapshot = open_path(path)
        arrays = (entry.array for entry in snapshot.entries.values())
        values = [a.values().tobytes() for a in arrays if not isinstance(a, Unreadable)]
        file = snapshot.beside("tokenizer.json")
    except Error as error:
        return str(error)
    told = [snapshot.metadata, snapshot.damage, snapshot.findings]
    return repr([values, *told, file and file.read(0, file.size)])


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("way", ["the file", "its folder", "two hops"])
def test_a_link_to_a_private_file_is_named_and_not_read(folder, home, write, way):
    source, part = write(folder, HIDDEN, SECRET)
    assert SECRET in all_of(folder / source)
    top = Path(part).parts[0]
    (folder / top).rename(home / top)
    if way == "its folder":
        (folder / top).symlink_to(f"../home/{top}")
    else:
        (folder / ".hop").symlink_to(home / part)
        (folder / part).parent.mkdir(exist_ok=True)
        (folder / part).symlink_to(folder / ".hop" if way == "two hops" else home / part)
    told = all_of(folder / source)
    assert SECRET not in told and "outside the model" in told


def in_the_hub(real, number):
    (real.parent / "repository/snapshots").mkdir(parents=True, exist_ok=True)
    return real.parent / f"repository/blobs/{number}"


def in_an_annex(real, number):
    return real.parent / f".git/annex/objects/Xy/WORM-{number}/WORM-{number}"


def by_hash(real, number):
    return real.parent / f"store/{number}/{number:030x}"


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("store", [None, in_the_hub, in_an_annex, by_hash])
def test_a_model_made_of_links_opens_as_the_real_one(folder, home, write, store):
    source, _ = write(home, W, "public")
    expected = all_of(home / source)
    for number, file in enumerate([path for path in home.rglob("*") if path.is_file()]):
        (link := folder / file.relative_to(home)).parent.mkdir(exist_ok=True)
        link.symlink_to(file)
        if store:
            (stored := store(home, number)).parent.mkdir(parents=True, exist_ok=True)
            file.rename(stored)
            file.symlink_to(stored)
    assert all_of(home / source) == expected
    if write is not with_pickled_shard:
        assert all_of(folder / source) == expected.replace(str(home), str(folder))


def test_a_linked_model_lends_no_trust_to_its_own_links(folder, home, tmp_path):
    source, part = with_external_data(home, HIDDEN, SECRET)
    (home / part).symlink_to((home / part).rename(tmp_path / "private"))
    for name in (source, part):
        (folder / name).symlink_to(home / name)
    assert SECRET not in all_of(folder / source)


def test_shards_may_lie_anywhere_and_a_config_with_another_model(folder, home, tmp_path, holds):
    with_config(home, W, "the base's")
    (folder / "config.json").symlink_to("../home/config.json")
    for number in (1, 2):
        save_file({f"w{number}": W}, tmp_path / f"{number}")
        (folder / f"model-0000{number}-of-00002.safetensors").symlink_to(tmp_path / f"{number}")
    assert holds(folder, {"w1": W, "w2": W}).metadata["config.token"] == "the base's"


@pytest.mark.parametrize("name", ["standard", "plain_zarr"])
def test_orbax_chunks_are_followed_only_with_their_tree(folder, home, name):
    real = shutil.copytree(ORBAX / name, home / name)
    linked = shutil.copytree(real, folder / name, copy_function=lambda a, b: Path(b).symlink_to(a))
    assert all_of(linked) == all_of(real)
    (folder / "step_5").symlink_to(real)
    assert set(open_path(folder).entries) == set(open_path(real).entries)
    chunk = max((f for f in real.rglob("*") if f.parent.name == "d" or f.name == "0"), key=size)
    chunk.symlink_to(chunk.rename(folder / "private"))
    assert "outside the model" in all_of(real)


def size(path):
    return path.stat().st_size
