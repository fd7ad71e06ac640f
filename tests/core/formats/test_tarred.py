import gzip
import io
import tarfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save

from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tests.mutating import assert_survives, spoiled
from tests.recorded import FIXTURES, assert_holds, unreadable

ARRAYS = {name: np.random.default_rng(ord(name)).normal(size=(400, 300)) for name in "ab"}
WEIGHTS = save(ARRAYS)
SMALL = {"w": np.arange(6.0)}


def tar(files, form=tarfile.PAX_FORMAT):
    """A value that is a string is the target of a link."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=form) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname = tarfile.SYMTYPE, data
                archive.addfile(member)
            else:
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def opened(tmp_path, data):
    (tmp_path / "model").write_bytes(data)
    return open_path(tmp_path / "model")


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_models_folder_opens_inside_an_archive(form, wrap, tmp_path):
    inside = f"./out/{'long' * 40}"
    files = {
        f"{inside}/._model.safetensors": b"attributes",
        f"{inside}/model.safetensors": WEIGHTS,
        f"{inside}/config.json": b'{"width": 4}',
        "code/serve.py": b"pass",
    }
    snapshot = opened(tmp_path, wrap(tar(files, form)))
    assert_holds(snapshot, ARRAYS)
    assert (snapshot.metadata, snapshot.damage) == ({"config.width": 4}, ())


def test_a_nemo_file_opens(tmp_path):
    weights = io.BytesIO()
    torch.save({"w": torch.from_numpy(SMALL["w"])}, weights)
    files = {"./model_config.yaml": b"a: 1\n", "./model_weights.ckpt": weights.getvalue()}
    assert_holds(opened(tmp_path, tar(files)), SMALL)


def test_a_gzipped_checkpoint_opens_also_in_several_streams(tmp_path):
    for part in (WEIGHTS[:1001], b"", WEIGHTS[1001:]):
        with gzip.open(tmp_path / "model.gz", "ab", 1) as file:
            file.write(part)
    snapshot = open_path(tmp_path / "model.gz")
    assert_holds(snapshot, ARRAYS)
    assert snapshot.damage == ()


def test_links_are_followed_only_within_the_archive(tmp_path):
    files = {".blobs/1": save(SMALL), "m/model.safetensors": "../.blobs/1"}
    assert_holds(opened(tmp_path, tar(files)), SMALL)
    (tmp_path / "real").write_bytes(save(SMALL))
    for target in (str(tmp_path / "real"), "../real", "model.safetensors"):
        with pytest.raises(Error, match="does not exist"):
            opened(tmp_path, tar({"model.safetensors": target}))


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_cut_archive_keeps_its_whole_tensors(wrap, tmp_path):
    snapshot = opened(tmp_path, wrap(tar({"model.safetensors": WEIGHTS}))[:-100_000])
    assert_holds(snapshot, {"a": ARRAYS["a"]})
    assert unreadable(snapshot) == {"b"}
    assert "bytes are missing" in snapshot.damage[-1]


def test_a_failed_checksum_is_reported(tmp_path):
    data = bytearray(gzip.compress(save(SMALL), 0))
    data[-12] ^= 1
    assert "checksum does not match" in opened(tmp_path, data).damage[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": b"words"}, "without weights: it holds notes.txt"),
        ({f"{n}/model.safetensors": save(SMALL) for n in "xy"}, "several checkpoints"),
    ],
)
def test_an_archive_without_one_model_says_what_it_holds(files, message, tmp_path):
    with pytest.raises(Error, match=message):
        opened(tmp_path, tar(files))


def test_layers_and_their_growth_are_limited(tmp_path):
    data = save(SMALL)
    for _ in range(5):
        data = gzip.compress(data)
    with pytest.raises(Error, match="layers of tar and gzip"):
        opened(tmp_path, data)
    with pytest.raises(Error, match="bytes when decompressed"):
        opened(tmp_path, gzip.compress(gzip.compress(bytes(10**7))))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(["tract.nnef.tar", "tract.nnef.tgz"]), st.data())
def test_a_spoiled_archive_gives_a_snapshot_or_an_error(tmp_path_factory, name, data):
    path = tmp_path_factory.getbasetemp() / "spoiled.tar"
    path.write_bytes(data.draw(spoiled((FIXTURES / "nnef" / name).read_bytes())))
    assert_survives(path)


def test_many_small_gzip_streams_are_refused_after_one_reading(tmp_path, monkeypatch, cache):
    monkeypatch.setattr("tensorloupe.formats.tarred.gzipped.STREAMS", 20_000)
    (path := tmp_path / "model.gz").write_bytes(gzip.compress(b"x") * 20_001)

    def refuse():
        with pytest.raises(Error, match="more than 20,000 gzip streams"):
            open_path(path)

    assert cache.reading(refuse)[1] < 2 * path.stat().st_size
