"""What an Inspector finds wrong with values, gradients and series."""

import numpy as np
import pytest
import torch

from tensorloupe import Inspector, InspectorConfig, Tensor, TensorStats, scan
from tensorloupe.checks.thresholds import DEFAULTS
from tests.oracle import weights


def kinds(findings):
    return [(finding.kind, finding.step) for finding in findings]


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


def test_a_real_divergence_is_found_where_it_began():
    torch.manual_seed(0)
    model, x, y = torch.nn.Linear(8, 4), torch.randn(64, 8), torch.randn(64, 4)
    optimizer, inspector, first_bad = torch.optim.SGD(model.parameters(), 0.01), Inspector(), None
    first_large = None
    for step in range(60):
        optimizer.param_groups[0]["lr"] = 0.01 if step < 20 else 300
        optimizer.zero_grad()
        (model(x) - y).square().mean().backward()
        id = inspector.inspect_tensor(model.weight, "weight")
        inspector.inspect_gradients(id, model.weight.grad)
        if first_large is None and model.weight.grad.double().norm() > DEFAULTS.exploding_gradient:
            first_large = step
        if first_bad is None and not model.weight.grad.isfinite().all():
            first_bad = step
        optimizer.step()
    assert kinds(inspector.alerts())[0] == ("exploding_gradient", first_large)
    assert first_large == 21
    assert min(a.step for a in inspector.alerts() if a.severity == "critical") == first_bad
    assert min(found.step for found in inspector.detect_anomalies(id)) == 21


def test_analyze_is_the_tensors_own_analysis():
    values, gradients = weights((20, 10)), weights((20, 10), seed=1)
    result = Inspector().analyze(torch.from_numpy(values), gradients)
    assert result.to_dict() == Tensor(values).analyze(gradients).to_dict()
