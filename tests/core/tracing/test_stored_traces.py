"""The stored form of a trace, held against the safetensors library and numpy."""

import json

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import save_file

from tensorloupe import Error
from tensorloupe.formats.local import open_path
from tensorloupe.formats.trace import writer as writing
from tensorloupe.formats.trace.manifest import CALLS_KEY, FORMAT_KEY
from tensorloupe.formats.trace.writer import TraceWriter
from tensorloupe.tensor.calls import Call, Pass, Port, Trace

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def write(path):
    with TraceWriter(path) as writer:
        x, y = writer.add("x", X), writer.add("x", X.T)
        weight = writer.sketch("weights/m", "weight", X, "Q8_0", 0.01)
        lost = writer.sketch("pass0-backward/m", "weight", np.full(3, np.inf))
        forward = Call("", "Net", None, ended=False), Call("m", "M", 0, (Port("x", x),), (), 0.25)
        backward = Call("m", "M", None, outputs=(Port("x", y),), gradients=(lost,))
        passes = Pass(0, "forward", forward), Pass(0, "backward", (backward,))
        trace = Trace(passes, {"m": (weight,)}, {7: "é<b>"}, "net", "numpy", "it failed")
        writer.finish(trace)
    return trace


def test_a_trace_reads_back_as_written_under_any_name(tmp_path):
    trace = write(tmp_path / "run")
    snapshot = open_path(tmp_path / "run")
    assert vars(snapshot.trace) == vars(trace)
    assert snapshot.metadata == {"model": "net", "runtime": "numpy", "cut short": "it failed"}
    assert not snapshot.findings + snapshot.damage
    assert np.array_equal(snapshot.entry("x#2").array.values(), X.T)
    assert [each.name for each in tmp_path.iterdir()] == ["run"]


def test_the_library_reads_every_type_and_layout(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_PIECE", 5)
    arrays = {
        "flags": np.array([True, False, True]),
        "brain": X.astype(ml_dtypes.bfloat16)[:, ::-1],
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3), np.int32),
        "spread": np.broadcast_to(np.arange(4), (3, 4)),
        "swapped": X.astype(">f4"),
        "narrow": np.array([1, -2]).astype(ml_dtypes.int4),
    }
    with TraceWriter(tmp_path / "t") as writer:
        for name, values in arrays.items():
            writer.add(name, values)
        with pytest.raises(Error, match="does not hold numbers"):
            writer.add("words", np.array(["a"]))
        writer.finish(Trace(()))
    with safe_open(tmp_path / "t", "pt") as file:
        assert file.get_tensor("brain").dtype == torch.bfloat16
        for name, values in arrays.items():
            assert np.array_equal(file.get_tensor(name).double().numpy(), values.astype(float))


@pytest.mark.parametrize("shape", [(), (7,), (3, 11), (4, 3, 5), (0, 2)])
def test_a_sketch_has_the_sums_of_the_matrix(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(writing, "_PIECE", 4)
    values = np.asarray(np.random.default_rng(0).normal(size=shape) * 1e4, np.float16)
    with TraceWriter(tmp_path / "t") as writer:
        sketch = writer.sketch("weights/m", "weight", values)
        writer.finish(Trace(()))
    matrix = values.astype(float).reshape(shape[0] if shape else 1, int(np.prod(shape[1:])))
    with safe_open(tmp_path / "t", "np") as file:
        assert np.allclose(file.get_tensor(sketch.row_sums), matrix.sum(1), rtol=1e-12)
        assert np.allclose(file.get_tensor(sketch.column_sums), matrix.sum(0), rtol=1e-12)
    assert sketch.norm == pytest.approx(np.linalg.norm(matrix), rel=1e-12)
    assert (sketch.shape, sketch.dtype) == (shape, "float16")


def test_only_a_trace_is_replaced_and_only_by_a_whole_one(tmp_path):
    save_file({"w": X}, tmp_path / "model")
    with pytest.raises(Error, match="exists and is not a trace"):
        TraceWriter(tmp_path / "model")
    write(tmp_path / "t")
    write(tmp_path / "t")
    before = (tmp_path / "t").read_bytes()
    with TraceWriter(tmp_path / "t") as writer:
        writer.add("x", X)
    assert (tmp_path / "t").read_bytes() == before
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model", "t"]


def test_a_cut_off_trace_says_so(tmp_path):
    write(tmp_path / "t")
    data = (tmp_path / "t").read_bytes()
    (tmp_path / "t").write_bytes(data[:-8])
    snapshot = open_path(tmp_path / "t")
    assert snapshot.trace is not None
    assert "cut off" in snapshot.damage[0]
    (tmp_path / "t").write_bytes(data[:200])
    with pytest.raises(Error, match="cut off"):
        open_path(tmp_path / "t")


def test_a_newer_format_is_refused(tmp_path):
    save_file({"x": X}, tmp_path / "t", {FORMAT_KEY: "2", CALLS_KEY: "{}"})
    with pytest.raises(Error, match=r"in format 2.*Upgrade"):
        open_path(tmp_path / "t")


def one_call(**fields):
    call = {"module": "m", "kind": "M", "parent": None} | fields
    return json.dumps({"passes": [{"number": 0, "phase": "forward", "calls": [call]}]})


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "'passes' is missing"),
        (one_call(parent=0), "has not begun"),
        (one_call(module=3), "'module'"),
        (one_call(inputs=[["x", "y"]]), "'y', which the file lacks"),
        (one_call(outputs=["x"]), "not a slot and a tensor"),
        (one_call(precision=-1), "'precision'"),
        (one_call(gradients=[{"name": "w", "shape": [2], "row_sums": "x"}]), "do not fit"),
    ],
)
def test_damaged_calls_are_named_and_the_values_still_open(tmp_path, calls, cause):
    save_file({"x": X}, tmp_path / "t", {FORMAT_KEY: "1", CALLS_KEY: calls})
    snapshot = open_path(tmp_path / "t")
    assert snapshot.trace is None
    assert cause in snapshot.damage[0]
    assert list(snapshot.entries) == ["x"]
