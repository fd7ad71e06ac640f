"""Against the real converters' files, which `make fixtures` keeps from the sweep."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import tensorloupe
from sweep.devices import judge
from tensorloupe.anatomy.decoding import decoded
from tensorloupe.comparison.by_name.first_pairing import first_pairing
from tensorloupe.comparison.pipeline import compare
from tensorloupe.engine.job import Job
from tensorloupe.formats.common import flatbuffers, limits
from tensorloupe.formats.local import open_path
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable
from tests.mutating import assert_survives, spoiled
from tests.servers import COMMIT

SAMPLE = Path(__file__).parents[2] / "fixtures/devices/sample.tar.xz"
with tarfile.open(SAMPLE) as archive:
    CASES = sorted(name for name in archive.getnames() if "/" not in name and "-" in name)
SPEC = "model.mlpackage/Data/com.apple.CoreML/model.mlmodel"
BLOBS = "model.mlpackage/Data/com.apple.CoreML/weights/weight.bin"
VARIABLES = "model/variables/variables"
DATA = ".data-00000-of-00001"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    with tarfile.open(SAMPLE) as archive:
        archive.extractall(folder, filter="data")
    return folder


def copied(sample, case, tmp_path):
    return Path(shutil.copytree(sample / case, tmp_path / case))


def arrays(path, **options):
    with tensorloupe.open(path, **options) as checkpoint:
        return {name: np.array(checkpoint[name]) for name in checkpoint}


@pytest.mark.parametrize("case", CASES)
def test_values_are_the_makers_and_only_a_planted_mistake_is_blamed(sample, case):
    assert [*judge.misread(sample / case), *judge.misjudged(sample / case)] == []


@pytest.mark.parametrize("case", ["coreml-groups-attention", "executorch-int8-mobile"])
def test_a_swap_and_a_change_within_a_step_or_two_are_blamed(sample, case):
    source, model = arrays(sample / case / "source.safetensors"), judge.model_of(sample / case)
    one, other = (
        f"blocks.{n}.0.weight" if "mobile" in case else f"layers.{n}.o.weight" for n in (1, 2)
    )
    noise = np.random.default_rng(0).normal(0, 0.15 * source[one].std(), source[one].shape)
    for change in (
        {one: source[other], other: source[one]},
        {one: source[one] + np.float32(noise)},
    ):
        result = tensorloupe.compare(source | change, model).to_dict()
        blamed = {n for f in result["findings"] if f["severity"] != "info" for n in f["tensors"]}
        assert (result["verdict"], blamed) == ("different", set(change))


@pytest.mark.parametrize(("value", "verdict"), [(0, "equivalent"), (0.5, "different")])
def test_a_bias_may_be_dropped_only_if_it_is_zero(sample, value, verdict):
    home = sample / "openvino-int4-attention"
    source = arrays(home / "source.safetensors") | {"head.bias": np.full(48, value, np.float32)}
    assert tensorloupe.compare(source, home / "model.xml").verdict == verdict


def test_any_region_of_a_decoded_weight_is_that_part_of_the_whole(sample):
    for case in ("coreml-groups-attention", "coreml-pruned-mobile", "openvino-int4-attention"):
        snapshot = decoded(open_path(judge.model_of(sample / case)))
        weights = [e.array for e in snapshot.entries.values() if e.decoded_from]
        assert weights
        for array in weights:
            region = tuple(range(length // 3, length, 2) for length in array.shape)
            assert np.array_equal(array.values(region), array.values()[np.ix_(*region)])
        snapshot.close()


def test_a_checkpoint_whose_variables_are_cut_into_shards_opens_whole(sample):
    found = arrays(sample / "sliced")
    assert len(list((sample / "sliced").glob("*.data-*"))) > 2
    assert np.array_equal(found["table"], np.arange(1200, dtype=np.float32).reshape(300, 4))
    assert found["words"].tolist() == ["a", "", "ünï"]


@pytest.mark.parametrize(
    ("case", "ways"),
    [
        ("tensorflow-saved-mobile", ["model/saved_model.pb", "model/variables", VARIABLES]),
        ("tensorflow-saved-mobile", [f"{VARIABLES}.index", VARIABLES + DATA]),
        ("openvino-static-mobile", ["model.bin", "."]),
        ("coreml-pruned-mobile", ["model.mlpackage/Manifest.json", SPEC]),
        ("executorch-apart-mobile", ["."]),
        ("tflite-int8-mobile", ["."]),
    ],
)
def test_a_model_opens_by_its_folder_and_by_any_of_its_files(sample, tmp_path, case, ways):
    home = copied(sample, case, tmp_path)
    for path in (*home.glob("source.*"), *home.glob("turned.*"), home / "loaded.npz"):
        path.unlink()
    for way in ways:
        assert tensorloupe.compare(judge.model_of(home), home / way).verdict == "identical"


@pytest.mark.parametrize(
    ("case", "file", "share"),
    [
        ("tensorflow-saved-mobile", VARIABLES + DATA, 0.3),
        ("tensorflow-saved-mobile", f"{VARIABLES}.index", 0.6),
        ("tflite-int8-mobile", "model.tflite", 0.98),
        ("openvino-static-mobile", "model.bin", 0.6),
        ("openvino-static-mobile", "model.xml", 0.6),
        ("coreml-pruned-mobile", BLOBS, 0.6),
        ("coreml-pruned-mobile", SPEC, 0.6),
        ("coreml-network-mobile", "model.mlmodel", 0.6),
        ("executorch-int8-mobile", "model.pte", 0.9),
        ("executorch-apart-mobile", "_default_external_constant.ptd", 0.8),
    ],
)
def test_a_cut_off_model_keeps_what_is_whole_and_leaves_the_verdict_open(
    sample, tmp_path, case, file, share
):
    home, whole = copied(sample, case, tmp_path), arrays(judge.model_of(sample / case))
    data = (home / file).read_bytes()
    (home / file).write_bytes(data[: int(share * len(data))])
    snapshot = open_path(judge.model_of(home))
    kept = {n: e.array for n, e in snapshot.entries.items() if not isinstance(e.array, Unreadable)}
    assert "cut off" in snapshot.damage[0]
    assert len(kept) > 3
    right = {array.tobytes() for array in whole.values()}
    assert all(array.values().tobytes() in right for array in kept.values())
    source = open_path(next(home.glob("source.*")))
    assert compare(first_pairing(source, snapshot), None, Job()).verdict == "undecided"
    source.close()
    snapshot.close()


@pytest.mark.parametrize(
    ("case", "file"),
    [
        ("tensorflow-saved-mobile", VARIABLES + DATA),
        ("openvino-static-mobile", "model.bin"),
        ("coreml-pruned-mobile", BLOBS),
        ("executorch-apart-mobile", "_default_external_constant.ptd"),
    ],
)
def test_a_missing_file_of_values_is_named(sample, tmp_path, case, file):
    home = copied(sample, case, tmp_path)
    (home / file).unlink()
    snapshot = open_path(judge.model_of(home))
    assert "missing" in snapshot.damage[0]
    assert Path(file).suffix in snapshot.damage[0]
    snapshot.close()


def test_a_trained_models_checkpoint_has_its_weights_and_the_rest_is_training_state(sample):
    assert (
        tensorloupe.compare(sample / "trained/source.keras", sample / "trained/model").verdict
        == "equivalent"
    )


@pytest.mark.parametrize("case", [case for case in CASES if "mobile" in case])
def test_a_model_on_the_hub_holds_what_it_holds_locally(sample, tmp_path, web, case):
    shutil.copytree(sample / case, tmp_path / "ann/tiny" / COMMIT)
    model = judge.model_of(sample / case)
    remote, local = arrays(f"hf://ann/tiny/{model.name}"), arrays(model)
    assert {n: a.tobytes() for n, a in remote.items()} == {n: a.tobytes() for n, a in local.items()}


def test_what_is_folded_into_a_bias_is_allowed_for_and_hides_no_change(sample):
    source, model = arrays(sample / "gated/source.keras"), sample / "gated/model.tflite"
    assert tensorloupe.compare(source, model).verdict == "equivalent"
    for name in (name for name, values in source.items() if values.ndim == 1):
        assert (
            tensorloupe.compare(source | {name: source[name] * 1.01}, model).verdict == "different"
        )


def test_a_delegate_that_is_not_read_is_named(sample, tmp_path):
    data = (sample / "executorch-int8-mobile/model.pte").read_bytes()
    (path := tmp_path / "model.pte").write_bytes(data.replace(b"XnnpackBackend", b"AnotherBackend"))
    with pytest.raises(Error, match="delegates that are not read: AnotherBackend"):
        open_path(path)


@pytest.mark.parametrize("case", CASES)
def test_too_many_tensors_are_refused(sample, monkeypatch, case):
    monkeypatch.setattr(limits, "TENSORS", 5)
    with pytest.raises(limits.PastLimit, match="more than 5 tensors"):
        open_path(judge.model_of(sample / case))


def test_too_many_fields_and_entities_are_refused(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(flatbuffers, "READS", 100)
    with pytest.raises(limits.PastLimit, match="more than 100 fields"):
        open_path(sample / "tflite-int8-mobile/model.tflite")
    (path := tmp_path / "model.xml").write_text('<!DOCTYPE net [<!ENTITY a "b">]><net name="&a;"/>')
    with pytest.raises(Error, match="XML document"):
        open_path(path)


@pytest.mark.parametrize(
    ("case", "file"),
    [
        ("tensorflow-saved-mobile", f"{VARIABLES}.index"),
        ("sliced", "model.index"),
        ("tflite-int8-mobile", "model.tflite"),
        ("openvino-static-mobile", "model.xml"),
        ("coreml-pruned-mobile", SPEC),
        ("coreml-network-mobile", "model.mlmodel"),
        ("executorch-int8-mobile", "model.pte"),
        ("executorch-apart-mobile", "_default_external_constant.ptd"),
    ],
)
def test_a_spoiled_model_gives_a_snapshot_or_an_error(sample, tmp_path, case, file):
    home = copied(sample, case, tmp_path)
    model = home if case == "sliced" else judge.model_of(home)

    @settings(max_examples=15, derandomize=True, deadline=None)
    @given(spoiled((home / file).read_bytes()))
    def survives(data):
        (home / file).write_bytes(data)
        assert_survives(model)

    survives()
