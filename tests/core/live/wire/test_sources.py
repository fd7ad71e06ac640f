import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe import Error
from tensorloupe.api.sources import opened
from tensorloupe.live.wire import protocol
from tensorloupe.live.wire.client import Link
from tensorloupe.live.wire.sources import connect

OWN = [np.bool, np.int8, np.uint16, np.int32, np.int64, np.uint64, np.float16, np.float32]
OWN += [np.float64, np.complex64, np.complex128]
SMALL = [name for name in ml_dtypes.__all__ if name.startswith(("float", "bfloat", "int", "uint"))]


@pytest.mark.parametrize("dtype", [*OWN, *(getattr(ml_dtypes, name) for name in SMALL)])
def test_every_dtype_arrives_bit_for_bit(started, dtype):
    raw = np.random.default_rng(0).integers(0, 256, 60 * np.dtype(dtype).itemsize, np.uint8)
    values = (raw & 1 if dtype is np.bool else raw).view(dtype).reshape(3, 4, 5)
    started().inspect_tensor(values, "x")
    with tensorloupe.open("live:run") as snapshot:
        arrived = snapshot["x"].numpy()
    assert arrived.dtype == dtype and arrived.shape == values.shape
    assert arrived.tobytes() == values.tobytes()


def test_a_long_double_arrives_with_all_its_precision(started):
    """Its bytes include padding, which numpy leaves undefined."""
    values = np.arange(60, dtype=np.longdouble).reshape(3, 4, 5) / 3
    started().inspect_tensor(values, "x")
    with tensorloupe.open("live:run") as snapshot:
        np.testing.assert_array_equal(snapshot["x"].numpy(), values, strict=True)


def test_any_layout_and_region_is_read_right(trainer, monkeypatch):
    monkeypatch.setattr(protocol, "READ_BYTES", 64)
    base = np.arange(6 * 7 * 40, dtype=np.float32).reshape(6, 7, 40)
    arrays = {
        "plain": base,
        "turned": base.transpose(2, 0, 1)[::-1],
        "swapped": base.astype(">f4"),
        "scalar": np.array(2.5),
        "empty": np.empty((0, 3)),
    }
    trainer(**arrays)
    with tensorloupe.open("live:run") as snapshot:
        for name, values in arrays.items():
            np.testing.assert_array_equal(snapshot[name].numpy(), values)
        for key in np.s_[1:5:2, ::-3, 3:], np.s_[2], np.s_[..., 7], np.s_[:1, :1]:
            np.testing.assert_array_equal(snapshot["plain"][key].numpy(), base[key])


def test_a_process_is_identical_to_its_checkpoint_until_it_moves(trainer, tmp_path):
    watched = trainer(wide=np.random.default_rng(0).normal(size=(700, 900)))
    watched.step()
    save_file(watched.arrays, path := tmp_path / "step1.safetensors")
    result = tensorloupe.compare("live:run", path).to_dict()
    assert (result["verdict"], result["findings"]) == ("identical", [])
    assert tensorloupe.scan("live:run").to_dict()["tensors"][3]["std"] == pytest.approx(
        watched.arrays["wide"].std(), rel=1e-12
    )
    watched.arrays["wide"][3, 4] += 1
    pair = tensorloupe.compare(path, "live:run").to_dict()["pairs"][0]
    assert (pair["a"], pair["changed_count"], pair["first_changed_index"]) == ("wide", 1, [3, 4])


def test_an_analysis_is_of_values_read_once(trainer):
    matrix = np.random.default_rng(0).normal(size=(40, 30))
    largest, watched = np.linalg.norm(matrix, 2), trainer(w=matrix)
    look = watched.item

    def then_spoil(*which):
        item = look(*which)
        watched.arrays["w"] = np.full_like(matrix, np.nan)
        return item

    watched.item = then_spoil
    with tensorloupe.open("live:run") as snapshot:
        assert snapshot["w"].analyze().spectrum.spectral_norm == pytest.approx(largest)


def test_each_tensor_knows_the_steps_of_its_reads(trainer):
    watched = trainer(**{"layer.x": np.ones(1), "layer.y": np.ones(1)})
    with opened("live:run::layer") as snapshot:
        assert snapshot.span() is None
        for name in "xy":
            watched.step()
            snapshot.entry(name).array.values()
        assert [snapshot.span(name) for name in ("x", "y", None)] == [(1, 1), (2, 2), (1, 2)]


def test_a_tensor_that_changed_shape_is_not_misread(trainer):
    watched = trainer()
    with tensorloupe.open("live:run") as snapshot:
        watched.arrays["a"] = np.zeros(60_000, np.float32)
        del watched.arrays["b"]
        for name in "ab":
            with pytest.raises(Error, match="has changed its shape, or is gone"):
                snapshot[name].numpy()
    with pytest.raises(Error, match="closed"):
        snapshot["c"].numpy()


def test_a_program_shows_the_newest_copy_of_each_name():
    with tensorloupe.Inspector(tensorloupe.InspectorConfig(max_tracked_tensors=3)) as inspector:
        inspector.inspect_tensor(np.full(5000, 7), "once")
        inspector.start(name="run")
        weight = np.zeros((2, 3))
        for _ in range(9):
            weight += 1
            inspector.inspect_gradients(inspector.inspect_tensor(weight, "w"), -weight.ravel())
        weight += 100
        with tensorloupe.open("live:run") as now, tensorloupe.open("live:run/gradients") as slope:
            assert now.metadata["step"] == 8
            np.testing.assert_array_equal(now["once"].numpy(), np.full(5000, 7))
            np.testing.assert_array_equal(now["w"].numpy(), np.full((2, 3), 9))
            np.testing.assert_array_equal(slope["w"].numpy(), np.full((2, 3), -9))
        inspector.clear()
        with pytest.raises(Error, match="live:run has no tensors"):
            tensorloupe.open("live:run")


def test_a_sample_is_not_passed_off_as_the_tensor(started):
    inspector = started(max_kept_bytes=100_000, max_tracked_tensors=4)
    sizes = {"forgotten": 1, "pushed out": 10_000, "too large": 20_000, "newest": 10_000}
    for name, size in sizes.items():
        inspector.inspect_tensor(np.ones(size), name)
    inspector.inspect_tensor(np.array(["a", "b"]), "words")
    with tensorloupe.open("live:run") as snapshot:
        assert list(snapshot) == [*list(sizes)[1:], "words"]
        assert snapshot["newest"].numpy().sum() == 10_000
        for name in "pushed out", "too large":
            assert snapshot[name].shape == (sizes[name],)
            with pytest.raises(Error, match=r"Only a sample .* max_kept_bytes"):
                snapshot[name].numpy()
        with pytest.raises(Error, match="Only numbers"):
            snapshot["words"].numpy()


def test_a_name_that_begins_with_a_part_is_shown_in_it(started):
    inspector = started()
    for value, name in enumerate(["x", "activations/x", "gradients/x"]):
        inspector.inspect_tensor(np.array(value), name)
    for value, part in enumerate(["", "/activations", "/gradients"]):
        with tensorloupe.open(f"live:run{part}") as snapshot:
            assert {name: tensor.item() for name, tensor in snapshot.items()} == {"x": value}


def test_what_a_watched_program_inspects_stays_out_of_the_model(trainer):
    trainer().inspector.inspect_tensor(np.ones(2), "activations/x")
    with tensorloupe.open("live:run") as model, tensorloupe.open("live:run/inspected") as more:
        assert (list(model), list(more)) == (["a", "b", "c"], ["activations/x"])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("live:", "No process named ''.* These are: run"),
        ("live:rnu", "These are: run"),
        ("live:run/grads", "no part 'grads'"),
        ("live:run/activations", "has no tensors"),
        ("live:run/evidence", "first go non-finite"),
        ("live:run::x", "no tensors under 'x'"),
    ],
)
def test_a_source_that_names_nothing_says_why(started, source, cause):
    started().inspect_tensor(np.ones(1), "w")
    with pytest.raises(Error, match=cause):
        tensorloupe.open(source)


def test_dependencies_and_lifecycle_are_told_by_name_and_count_no_access(started):
    inspector = started()
    for _ in range(3):
        x, y, z = (inspector.inspect_tensor(np.ones(1), name) for name in "xyz")
        inspector.track_dependency(x, y, "matmul", 0.5)
        inspector.track_dependency(y, z, "relu")
    inspector.record_lifecycle_event(y, "accessed")
    with connect("live:run") as viewer:
        relations = viewer.relations("y")
        assert viewer.relations("y") == relations and viewer.relations("other") is None
    assert relations.made_from == (Link("x", "matmul", 0.5),)
    assert relations.used_by == (Link("z", "relu", 1.0),)
    assert (relations.events, relations.access_count) == (inspector.lifecycle(y).events, 1)
