import gc
import json
import random
import subprocess
import sys
import time
import uuid
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

from tensorloupe import Error, Inspector, InspectorConfig, Tensor, TensorStats, scan
from tests.oracle import assert_stats, numpy_stats, weights

MANUAL = Path(__file__).parents[3] / "docs" / "inspector.md"


class Producer:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__
        self.__dlpack_device__ = values.__dlpack_device__


def kinds(findings):
    return [(finding.kind, finding.step) for finding in findings]


def test_a_record_has_statistics_an_inspection_its_place_and_its_time():
    inspector, values, start = Inspector(), weights((700, 300)), time.time()
    id = inspector.inspect_tensor(values[:, ::2], "w", layer="fc", operation="matmul")
    info = inspector.tensor_info(id)
    assert isinstance(id, uuid.UUID)
    assert (info.id, info.name, info.layer, info.operation) == (id, "w", "fc", "matmul")
    assert (info.dtype, info.shape, info.device, info.step) == ("float32", (700, 150), "cpu", 0)
    assert start <= info.time <= time.time()
    assert_stats(info.stats, numpy_stats(values[:, ::2]))
    assert (info.inspection.sampled_values, info.inspection.extrema_complete) == (4096, False)
    assert (info.inspection.strides, info.inspection.retained_bytes) == ((300, 2), values.nbytes)
    assert inspector.tensor_info(str(id)) == info


def test_names_repeat_over_steps_and_share_one_series():
    inspector = Inspector()
    ids = [inspector.inspect_tensor([step, step + 2.0], "w", layer=step % 2) for step in range(3)]
    other = inspector.inspect_tensor([np.nan], "b")
    inspector.update_time_series(ids[0], TensorStats.of([7.0, 0.0]))
    assert len(set(ids)) == 3
    assert inspector.tensor_id_for_name("w") == ids[2]
    assert [info.id for info in inspector.all_tensors()] == [*ids, other]
    assert [info.id for info in inspector.tensors_by_layer(0)] == ids[::2]
    series = inspector.time_series(ids[1])
    assert [(p.step, p.stats.mean) for p in series] == [(0, 1), (1, 2), (2, 3), (3, 3.5)]
    assert series[3].stats == TensorStats.of([7.0, 0.0])
    assert series[0].stats.merge(series[3].stats).std == pytest.approx(np.std([0, 2, 7, 0]))
    assert [p.time for p in series] == sorted(p.time for p in series)
    assert inspector.time_series(other)[0].stats == TensorStats(1, 1)


@pytest.mark.parametrize("budget", [0, 2**30])
@pytest.mark.parametrize("device", ["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def test_every_kind_of_tensor_is_taken_left_alone_and_let_go(budget, device):
    base = torch.from_numpy(weights((90, 70))).bfloat16().float()
    expected = base.T.numpy().copy()
    makers = (
        lambda: expected.copy(),
        lambda: np.asfortranarray(expected).astype(">f8"),
        lambda: base.to(device, copy=True).T.requires_grad_(),
        lambda: (torch.nn.Parameter(base.to(device)) * 1).bfloat16().T,
        lambda: base.to(device).T.to_sparse(),
        lambda: torch.complex(base, -base).conj().imag.T,  # Read by regions, as on a GPU.
    )
    inspector = Inspector(InspectorConfig(max_kept_bytes=budget))
    reference = inspector.inspect_tensor(expected, "reference")
    wrapped = [(make, wrap) for make in makers for wrap in (lambda x: x, Tensor)]
    for make, wrap in [*wrapped, (lambda: base.to(device).bfloat16().T, Producer)]:
        x = make()
        id = inspector.inspect_tensor(wrap(x), "x")
        inspector.inspect_gradients(id, wrap(x))
        assert np.array_equal(Tensor(x).numpy(), expected)
        if isinstance(x, torch.Tensor) and not x.is_sparse:
            alive = [weakref.ref(x), weakref.ref(x.untyped_storage())]
            x.detach().zero_()
        else:
            alive = [weakref.ref(x)]
            x *= 0
        del x
        assert not any(ref() is not None for ref in alive)
        info, result = inspector.tensor_info(id), inspector.compare_tensors(reference, id)
        assert_stats(info.stats, numpy_stats(expected))
        assert_stats(info.gradient_stats, numpy_stats(expected))
        assert (result.max_abs, result.sampled) == (0, not budget)


def test_odd_tensors_are_recorded():
    inspector = Inspector()
    for x in np.float32(2), np.zeros((0, 3)), np.array(["a", "b"]), [True, False], [1 + 2j, 3j]:
        id = inspector.inspect_tensor(x, "x")
        assert inspector.tensor_info(id).stats == TensorStats.of(x)
        assert inspector.compare_tensors(id, id).shape_match
        assert inspector.detect_anomalies(id) == []
    assert not any(inspector.analyze_relationships().values())
    json.dumps(inspector.report().to_dict(), allow_nan=False)


def test_no_random_state_is_touched_and_ids_do_not_follow_the_seed():
    def states():
        return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()

    values, ids = weights((100, 100)), set()
    for _ in range(2):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        before = states()
        inspector = Inspector(InspectorConfig(sampling_rate=0.5))
        ids |= {inspector.inspect_tensor(torch.from_numpy(values), "w") for _ in range(3)}
        inspector.analyze(values, values), inspector.analyze_relationships()
        assert states() == before
    assert len(ids - {None}) == 4


def test_a_lasting_fault_is_one_alert_and_another_when_it_returns():
    inspector = Inspector()
    for value in 1, np.nan, np.nan, 1, np.nan, np.inf:
        id = inspector.inspect_tensor([[0.5, 2], [3, value]], "x")
    assert kinds(inspector.alerts()) == [("nan", 1), ("nan", 4), ("inf", 5)]
    alert = inspector.alerts()[0]
    assert (alert.severity, alert.tensors, alert.index) == ("critical", ("x",), (1, 1))
    assert kinds(inspector.detect_anomalies(id)) == [("inf", 5)]
    assert len(inspector.report().to_dict()["problems"]) == 4


def test_alerts_are_the_findings_of_a_scan():
    tensors = {f"{name}.weight": weights((500, 300), seed=n) for n, name in enumerate("abcde")}
    tensors["a.weight"][[7, 480]] = 0
    tensors["b.weight"][3, 4] = 1e9
    tensors["c.weight"][:] = 0
    tensors["d.weight"][499, 1] = np.nan
    inspector, messages = Inspector(), []
    for name, values in tensors.items():
        inspector.inspect_tensor(values, name)
        messages += (found["message"] for found in scan({name: values}).to_dict()["findings"])
    assert [alert.kind for alert in inspector.alerts()] == ["dead_rows", "extreme", "zero", "nan"]
    assert [alert.message for alert in inspector.alerts()] == messages


def test_statistics_alone_raise_alerts_but_a_mask_raises_none():
    inspector, mask = Inspector(), [0, -np.inf]
    for name, first, later in ("mask", mask, mask), ("x", [1.0, 2.0], [np.nan, np.inf]):
        id = inspector.inspect_tensor(first, name)
        for _ in range(2):
            inspector.update_time_series(id, TensorStats.of(later))
    assert kinds(inspector.alerts()) == [("nan", 1), ("inf", 1)]
    assert {alert.tensors for alert in inspector.alerts()} == {("x",)}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.1, []),
        (np.nan, [("nan", 0)]),
        (np.inf, [("inf", 0)]),
        (51, [("exploding_gradient", 0)]),
        (4e-9, [("vanishing_gradient", 0)]),
    ],
)
def test_gradients_are_judged(value, expected):
    inspector = Inspector()
    id = inspector.inspect_tensor(weights((2, 2)), "w")
    inspector.inspect_gradients(id, np.full(4, value))
    assert kinds(inspector.alerts()) == kinds(inspector.tensor_info(id).findings) == expected
    inspector.inspect_gradients(id, np.ones(4))
    assert inspector.tensor_info(id).findings == ()
    assert inspector.tensor_info(id).gradient_stats.l2_norm == 2


def test_thresholds_can_be_set_and_kinds_ignored():
    inspector = Inspector(InspectorConfig(thresholds={"exploding_gradient": 1}, ignore=["nan"]))
    id = inspector.inspect_tensor([np.nan, 1], "w")
    inspector.inspect_gradients(id, [1, 1])
    assert kinds(inspector.alerts()) == [("exploding_gradient", 0)]


def series_of(means, scales):
    inspector, values = Inspector(), np.array([-1.0, 1.0])
    first, *rest = [
        values * s + m for m, s in zip(*np.broadcast_arrays(means, scales), strict=True)
    ]
    id = inspector.inspect_tensor(first, "x")
    for later in rest:
        inspector.update_time_series(id, TensorStats.of(later))
    return inspector, id


@pytest.mark.parametrize(
    ("means", "scales", "kind", "steps"),
    [
        (np.r_[np.zeros(30), np.full(10, 5)], 1, "jump", [30]),
        (0, np.r_[np.ones(12), np.full(28, 20)], "jump", [12]),
        (np.r_[np.zeros(20), np.linspace(0, 3, 20)], 1, "drift", range(20, 25)),
        (0, np.geomspace(1, 30, 40), "drift", range(8)),
        (0, np.geomspace(0.01, 1e-5, 40), "drift", range(8)),
    ],
)
def test_jumps_and_drift_are_found_and_alerted_once(means, scales, kind, steps):
    inspector, id = series_of(means, scales)
    assert inspector.alerts() == []
    (found,) = inspector.detect_anomalies(id)
    assert found.kind == kind and found.step in steps
    assert inspector.detect_anomalies(id) == inspector.alerts() == [found]


@pytest.mark.parametrize("seed", range(5))
def test_a_mean_that_wanders_near_zero_is_no_anomaly(seed):
    noise = np.random.default_rng(seed).normal(size=200)
    for means in noise * 1e-3, np.cumsum(noise) * 1e-3, noise * 10.0 ** -(np.arange(200) % 9 + 2):
        inspector, id = series_of(means, 1)
        assert inspector.detect_anomalies(id) == []


def test_a_bias_that_grows_out_of_zero_is_no_anomaly():
    inspector, id = series_of(0, np.linspace(0, 0.04, 100))
    assert inspector.detect_anomalies(id) == []


def test_modest_growth_is_told_but_raises_no_alert():
    inspector, id = series_of(0, np.linspace(1, 5, 100))
    assert [(f.kind, f.severity) for f in inspector.detect_anomalies(id)] == [("drift", "info")]
    assert inspector.alerts() == []


@pytest.mark.parametrize(
    ("shape", "means", "scales", "severity"),
    [
        ((64,), np.linspace(0, -0.1, 50), np.linspace(0, 0.05, 50), "info"),
        ((64,), 0, np.linspace(0, 0.5, 50), "info"),
        ((64,), np.linspace(1, 0.3, 50), 0.01, "info"),
        ((), np.geomspace(10, 0.1, 50), 0, "info"),
        ((), np.geomspace(0.1, 10, 50), 0, "warning"),
        ((8, 8), np.linspace(0, -0.1, 50), 0.03, "warning"),
        ((8, 8), 0, np.linspace(0.02, 0.5, 50), "warning"),
    ],
)
def test_biases_and_gains_that_learn_and_a_loss_that_falls_raise_no_alert(
    shape, means, scales, severity
):
    inspector, noise = Inspector(), np.random.default_rng(0).normal(size=shape)
    for mean, scale in np.broadcast(means, scales):
        id = inspector.inspect_tensor(mean + scale * (noise - np.mean(noise)), "x")
    assert [(f.kind, f.severity) for f in inspector.detect_anomalies(id)] == [("drift", severity)]


@pytest.mark.parametrize(("ignore", "left"), [("jump", []), (["drift"], [("jump", 8)])])
def test_jumps_can_be_ignored(ignore, left):
    inspector = Inspector(InspectorConfig(ignore=ignore))
    for scale in [1.0] * 8 + [50.0] * 3:
        id = inspector.inspect_tensor([-scale, scale], "x")
    assert kinds(inspector.detect_anomalies(id)) == kinds(inspector.alerts()) == left


def test_analyze_judges_gradients_as_the_alerts_do():
    inspector, ones = Inspector(InspectorConfig(thresholds={"exploding_gradient": 2})), np.ones(9)
    assert inspector.analyze(ones, ones).gradient_stability.status == "exploding"
    assert Inspector().analyze(ones, ones).gradient_stability.status == "stable"


def test_a_lasting_fault_is_one_line_of_the_report():
    inspector = Inspector()
    for value in 1.0, np.nan, np.nan, np.inf:
        inspector.inspect_tensor([value, 2.0], "w")
    assert "problems: 1\n  w, 3 steps from 1 to 3: nan, inf\n" in str(inspector.report())


def test_a_real_divergence_is_found_where_it_began():
    torch.manual_seed(0)
    model, x, y = torch.nn.Linear(8, 4), torch.randn(64, 8), torch.randn(64, 4)
    optimizer, inspector, first_bad = torch.optim.SGD(model.parameters(), 0.01), Inspector(), None
    for step in range(60):
        optimizer.param_groups[0]["lr"] = 0.01 if step < 20 else 300
        optimizer.zero_grad()
        (model(x) - y).square().mean().backward()
        id = inspector.inspect_tensor(model.weight, "weight")
        inspector.inspect_gradients(id, model.weight.grad)
        if first_bad is None and not model.weight.grad.isfinite().all():
            first_bad = step
        optimizer.step()
    assert kinds(inspector.alerts())[0] in (("exploding_gradient", 21), ("exploding_gradient", 22))
    assert min(a.step for a in inspector.alerts() if a.severity == "critical") == first_bad
    assert min(found.step for found in inspector.detect_anomalies(id)) == 21


def test_look_ups_and_events_count_as_accesses():
    inspector = Inspector()
    a, b, c = (inspector.inspect_tensor([1, 2], name, layer=name) for name in "abc")
    inspector.tensor_info(b), inspector.tensor_id_for_name("b"), inspector.time_series(b)
    inspector.tensors_by_layer("b"), inspector.all_tensors(), inspector.report()
    for event in "modified", "accessed", "destroyed":
        inspector.record_lifecycle_event(a, event)
    assert [inspector.lifecycle(id).access_count for id in (a, b, c)] == [1, 4, 0]
    events = inspector.lifecycle(a).events
    assert [event.kind for event in events] == ["created", "modified", "accessed", "destroyed"]
    assert [info.id for info in inspector.frequent_tensors(1)] == [b, a]
    assert [info.id for info in inspector.frequent_tensors(4)] == [b]
    assert inspector.report().to_dict()["memory"]["tensor_bytes"] == 2 * 16


def test_a_finalizer_can_report_a_tensor_as_destroyed():
    inspector, values = Inspector(), np.ones(3)
    id = inspector.inspect_tensor(values, "x")
    weakref.finalize(values, inspector.record_lifecycle_event, id, "destroyed")
    del values
    gc.collect()
    assert inspector.lifecycle(id).events[-1].kind == "destroyed"


@pytest.mark.parametrize("unknown", [uuid.UUID(int=1), "nonsense", 7, [1]])
def test_an_unknown_id_is_none_from_a_look_up_and_an_error_from_the_rest(unknown):
    inspector = Inspector()
    id = inspector.inspect_tensor([1.0], "x")
    for look_up in inspector.tensor_info, inspector.lifecycle, inspector.time_series:
        assert look_up(unknown) is None
    assert inspector.tensor_id_for_name("y") is None
    for member, *arguments in (
        (inspector.inspect_gradients, unknown, [1.0]),
        (inspector.update_time_series, unknown, TensorStats()),
        (inspector.track_dependency, unknown, id, "add", 1),
        (inspector.track_dependency, id, unknown, "add", 1),
        (inspector.record_lifecycle_event, unknown, "modified"),
        (inspector.compare_tensors, id, unknown),
        (inspector.compare_tensors, None, id),
        (inspector.detect_anomalies, unknown),
    ):
        with pytest.raises(Error, match=r"\bid\b"):
            member(*arguments)


def test_bad_input_is_an_error_and_records_nothing():
    inspector = Inspector()
    id = inspector.inspect_tensor([1.0, 2.0], "x")
    before = inspector.report().to_dict()
    for message, member, *arguments in (
        ("not a tensor", inspector.inspect_tensor, object(), "y"),
        ("name must be", inspector.inspect_tensor, "y", [1.0]),
        ("layer must be", inspector.inspect_tensor, [1.0], "y", torch.nn.ReLU()),
        ("has 3 values, but x has 2", inspector.inspect_gradients, id, [1, 2, 3]),
        ("not numbers", inspector.inspect_gradients, id, ["a", "b"]),
        ("x has no gradient", inspector.inspect_gradients, id, None),
        ("TensorStats", inspector.update_time_series, id, {"mean": 1}),
        ("finite number", inspector.track_dependency, id, id, "add", np.nan),
        ("not an event", inspector.record_lifecycle_event, id, "moved"),
        ("3", inspector.analyze, [1.0, 2.0], [1.0, 2.0, 3.0]),
        ("InspectorConfig", Inspector, {"sampling_rate": 1}),
    ):
        with pytest.raises(Error, match=message):
            member(*arguments)
    assert inspector.report().to_dict() == before


@pytest.mark.parametrize(
    "options",
    [
        {"max_tracked_tensors": 0},
        {"max_series_length": 2.5},
        {"max_kept_bytes": -1},
        {"sampling_rate": 1.5},
        {"sampling_rate": np.nan},
        {"sampling_rate": "1"},
        {"thresholds": {"huge": 1}},
        {"ignore": ["all"]},
    ],
)
def test_a_bad_config_is_refused(options):
    with pytest.raises(Error):
        InspectorConfig(**options)


def test_nothing_is_recorded_while_off_or_once_closed():
    def record():
        new = inspector.inspect_tensor([np.nan], "x")
        for each in new, id:
            inspector.inspect_gradients(each, [np.nan])
            inspector.update_time_series(each, TensorStats())
            inspector.track_dependency(id, each, "add", 1)
            inspector.record_lifecycle_event(each, "destroyed")
        return inspector.report().to_dict()

    with Inspector() as inspector:
        id = inspector.inspect_tensor([1.0], "x")
        before = inspector.report().to_dict()
        inspector.enable_monitoring(False)
        assert record() == before
        inspector.enable_monitoring(True)
        assert (after := record()) != before
    assert record() == after
    assert inspector.tensor_info(id).name == "x"
    with pytest.raises(Error, match="closed"):
        inspector.enable_monitoring(True)


def test_clear_forgets_everything():
    inspector = Inspector(InspectorConfig(max_tracked_tensors=1, sample_limit=1))
    for _ in range(2):
        id = inspector.inspect_tensor([np.nan, 1], "x")
    inspector.track_dependency(id, id, "add", 1), inspector.compare_tensors(id, id)
    inspector.clear()
    assert inspector.report().to_dict() == Inspector().report().to_dict()
    assert inspector.tensor_info(id) is inspector.tensor_id_for_name("x") is None
    inspector.inspect_tensor([np.nan], "x")
    assert kinds(inspector.alerts()) == [("nan", 0)]


def test_analyze_is_the_tensors_own_analysis():
    values, gradients = weights((20, 10)), weights((20, 10), seed=1)
    result = Inspector().analyze(torch.from_numpy(values), gradients)
    assert result.to_dict() == Tensor(values).analyze(gradients).to_dict()


def test_the_report_is_text_and_strict_json():
    inspector = Inspector(InspectorConfig(sample_limit=2))
    a = inspector.inspect_tensor([1.0, 2.0, 3.0], "a")
    b = inspector.inspect_tensor([1.0, 4.0, np.nan], "b\x1b[2J", layer=np.int64(3))
    inspector.compare_tensors(a, b), inspector.track_dependency(a, b, "add", 0.5)
    report = inspector.report()
    inspector.clear()
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (data["totals"]["tracked_tensors"], data["totals"]["dependencies"]) == (2, 1)
    assert [data["memory"][f"{x}_bytes"] for x in ("tensor", "kept", "sample")] == [48, 48, 32]
    assert [(p["id"], p["layer"], p["kinds"]) for p in data["problems"]] == [(str(b), 3, ["nan"])]
    assert [(alert["kind"], alert["index"]) for alert in data["alerts"]] == [("nan", [2])]
    assert [(c["a"], c["mse"]) for c in data["comparisons"]] == [(str(a), pytest.approx(2))]
    assert "critical, step 0: b\\x1b[2J holds 1 NaN value" in str(report)
    assert "a against b\\x1b[2J: mse 2.000, mae 1.000" in str(report)


ONLY_NUMPY = """
import sys

class Gate:
    def find_spec(self, name, path=None, target=None):
        allowed = {"tensorloupe", "numpy", "ml_dtypes", *sys.stdlib_module_names}
        if name.partition(".")[0] not in allowed and not name.startswith("_sysconfig"):
            raise ModuleNotFoundError(f"{name} is not installed")

sys.meta_path.insert(0, Gate())
import numpy as np
from tensorloupe import Inspector, InspectorConfig, Tensor, TensorStats

x = np.random.default_rng(0).normal(size=(600, 500)).astype("float32").T
inspector = Inspector(InspectorConfig(max_kept_bytes=2 * x.nbytes))
a = inspector.inspect_tensor(x, "模型.weight", "layer", "operation")
b = inspector.inspect_tensor(Tensor(x).cast("bfloat16"), "模型.weight")
c = inspector.inspect_tensor(np.full(x.shape, np.nan), "模型.bias")
SERVING = {"start", "name"}
calls = {
    "inspect_tensor": (np.zeros((300, 300)), "zero.weight"),
    "inspect_gradients": (a, x),
    "update_time_series": (a, TensorStats.of(x)),
    "track_dependency": (a, b, "cast", 1.0),
    "record_lifecycle_event": (a, "modified"),
    "compare_tensors": (a, b),
    "analyze": (x[:300, :300], x[:300, :300]),
    "tensor_id_for_name": ("模型.bias",),
    "tensors_by_layer": ("layer",),
    "frequent_tensors": (1,),
    "enable_monitoring": (True,),
    **dict.fromkeys(["tensor_info", "lifecycle", "time_series", "detect_anomalies"], (a,)),
    **dict.fromkeys(["all_tensors", "alerts", "dependencies", "analyze_relationships"], ()),
}
for member, arguments in calls.items():
    getattr(inspector, member)(*arguments)
assert "NaN" in str(inspector.report()) and inspector.report().to_dict()["comparisons"]
assert np.isclose(TensorStats.of(x).std, x.std(dtype=float), rtol=1e-12, atol=0)
inspector.clear(), inspector.close()
assert {*calls, "report", "clear", "close"} == {n for n in dir(Inspector) if n[0] != "_"} - SERVING
"""


def test_every_member_works_with_only_numpy_and_ml_dtypes():
    done = subprocess.run([sys.executable, "-c", ONLY_NUMPY], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_manuals_examples_give_what_it_shows():
    done = subprocess.run([sys.executable, "-m", "doctest", "-v", MANUAL], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
    assert done.stdout.count(b"Trying:") > 15
