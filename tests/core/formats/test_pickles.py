import argparse
import collections
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorloupe.formats.local import open_path
from tests.mutating import assert_survives, spoiled

FIXTURES = Path(__file__).parents[2] / "fixtures" / "pickle"
GRID = np.arange(2400.0).reshape(40, 60)


@pytest.fixture
def dumped(tmp_path):
    def dump(*values, **options):
        (tmp_path / "file").write_bytes(b"".join(pickle.dumps(v, **options) for v in values))
        return tmp_path / "file"

    return dump


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_and_tensors_read_at_every_protocol(dumped, holds, protocol):
    tensor = torch.from_numpy(GRID).bfloat16()
    weights = {"c": GRID, "f": np.asfortranarray(GRID), "i": np.arange(3, dtype=">i2")}
    weights |= {"tensor": tensor, "view": tensor.T[3::2], "parameter": torch.nn.Parameter(tensor)}
    path = dumped({"model": weights, "__author__": "someone"}, protocol=protocol)
    snapshot = holds(path, {f"model.{name}": value for name, value in weights.items()})
    assert (snapshot.metadata, snapshot.findings) == ({"__author__": "someone"}, ())


@pytest.mark.parametrize("protocol", [0, 1, 4])
def test_any_container_may_be_outermost(dumped, holds, protocol):
    holds(dumped(GRID, protocol=protocol), {"array": GRID})
    holds(dumped(torch.ones(2), protocol=protocol), {"tensor": torch.ones(2)})
    for container in ([GRID], (GRID,), {0: GRID}, collections.OrderedDict({"0": GRID})):
        holds(dumped(container, protocol=protocol), {"0": GRID})


def test_pickles_end_to_end_are_numbered(dumped, holds):
    path = dumped({"w": GRID}, GRID + 1)
    holds(path, {"0.w": GRID, "1": GRID + 1})
    path.write_bytes(path.read_bytes()[:-100])
    snapshot = open_path(path)
    assert list(snapshot.entries) == ["w"] and "cut off" in snapshot.damage[0]


def test_out_of_band_buffers_are_named_as_the_cause(dumped, refused):
    refused(dumped(GRID, protocol=5, buffer_callback=lambda _: None), "out-of-band")


def test_a_joblib_dump_reads_as_joblib_loads_it(holds):
    with np.load(FIXTURES / "expected.npz") as expected:
        arrays = dict(expected) | {"words": expected["words"].astype(object)}
    assert holds(FIXTURES / "arrays.joblib", arrays).metadata == {"after": 7}


class Calls:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def test_a_tensor_with_wrong_arguments_hides_no_other(dumped):
    snapshot = open_path(dumped({"bad": Calls(torch._utils._rebuild_tensor_v2, 1), "w": GRID}))
    assert np.array_equal(snapshot.entries["w"].array.values(), GRID)
    assert snapshot.damage == (snapshot.entries["bad"].array.reason,)


def test_classes_are_listed_in_one_finding(dumped):
    values = [argparse.Namespace(w=GRID), torch.nn.ReLU(), torch.float16, torch.device("cpu")]
    (finding,) = open_path(dumped(values)).findings
    assert (finding.kind, finding.severity) == ("pickle", "info")
    assert "names argparse.Namespace, torch.nn.modules.activation.ReLU. " in finding.message


def test_a_saved_random_generator_is_no_cause_for_a_warning(dumped):
    (finding,) = open_path(dumped(np.random.default_rng(0))).findings
    assert finding.severity == "info"


@pytest.mark.parametrize("function", [os.system, eval, subprocess.Popen, open])
@pytest.mark.parametrize("protocol", [2, 4])
def test_what_could_run_code_is_a_warning_even_if_its_result_is_dropped(dumped, function, protocol):
    path = dumped(Calls(function, "0"), protocol=protocol)
    path.write_bytes(path.read_bytes()[:-1] + pickle.POP + pickle.dumps(GRID, 2))
    warning, info = open_path(path).findings
    assert (warning.kind, warning.severity, info.severity) == ("pickle", "warning", "info")
    assert f".{function.__name__}," in warning.message


@pytest.mark.parametrize("protocol", [0, 2, 5, "joblib"])
def test_a_spoiled_pickle_opens_or_is_refused(tmp_path, protocol):
    if protocol == "joblib":
        data = (FIXTURES / "arrays.joblib").read_bytes()
    else:
        data = pickle.dumps({"a": GRID[:2, :3], "b": [np.array(["x"], object), 1.5]}, protocol)

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(st.data())
    def check(draws):
        (tmp_path / "file").write_bytes(draws.draw(spoiled(data)))
        assert_survives(tmp_path / "file")

    check()
