import numpy as np
import pytest
import torch

import tensorloupe
from tensorloupe import Error, InspectorConfig
from tensorloupe.live.inspector.store import Store
from tensorloupe.live.rows.batch import Batch
from tensorloupe.live.viewer import accumulator
from tensorloupe.live.viewer.accumulator import Accumulator
from tensorloupe.live.wire.client import Client
from tensorloupe.tensor.findings import Finding
from tests.series import NAMES, ROLES, alert_of, batch_of, healthy, numbers, read, sized, told


def history_of(rows, *alerts, filters=()):
    series = Accumulator("run", filters)
    series.add(batch_of(rows, alerts))
    return series.history()


def test_a_long_run_is_thinned_and_keeps_the_exact_steps_of_its_faults():
    series, largest = Accumulator("run"), 0
    alert = alert_of("inf", "critical", "activations/m", 77_777, "m overflowed in step ", 77_777)
    for first in range(0, 200_000, 5000):
        rows = healthy(range(first, first + 5000))
        step = rows["step"][:, 0]
        sized(rows[:, 1], np.where(step == 12_345, 500, rows["std"][:, 1]))
        sized(rows[:, 0], 0.1 * 3.0 ** np.clip(step - 100_002, 0, 6))
        rows["nan_count"][:, 0] = step == 123_457
        series.add(batch_of(rows, [alert] * (first == 75_000)))
        largest = max(largest, sum(map(len, series._parts)))
    history = series.history()
    assert told(history) == [
        ("surge", 12_345, "gradients/w"),
        ("inf", 77_777, "activations/m"),
        ("explosion", 100_003, "w"),
        ("nan", 123_457, "w"),
    ]
    steps = np.array(numbers(history))
    assert 500 < len(steps) <= accumulator.MOST_STEPS and largest < 100_000
    assert (steps[0], steps[-1]) == (0, 199_999) and np.diff(steps).max() <= 512
    np.testing.assert_allclose(history.figures["mean"], np.tile(steps * 1e-9, (3, 1)))


def test_series_that_share_no_steps_stay_bounded():
    series, rows = Accumulator("run"), healthy(range(30_000), 1).ravel()
    rows["series"] = np.arange(30_000)
    series.add(Batch(tuple(f"x{n}" for n in range(30_000)), ("state",) * 30_000, rows))
    history = series.history()
    assert 0 < history.figures["mean"].size < 1e6 and told(history) == [("steps", None)]


def test_a_late_viewer_gets_the_whole_run_and_its_first_fault():
    store, series, cursor = Store(InspectorConfig()), Accumulator("run"), (0, 0)
    rows = healthy(range(10_000))
    rows["nan_count"][1233:, 0] = 1
    for number, step in enumerate(rows):
        store.append(NAMES, step, ROLES)
        store.alert(Finding("extreme", "warning", ("w",), "w is large.", number))
    while cursor[0] < 30_000:
        fields, data = store.since(cursor).encoded()
        series.add(batch := Batch.decoded(fields, data))
        cursor = batch.cursor
    history = series.history()
    assert told(history) == [*(("extreme", n, "w") for n in range(4)), ("nan", 1233, "w")]
    assert (numbers(history)[0], numbers(history)[-1]) == (0, 9999)


@pytest.mark.parametrize(
    "change",
    [{"names": ["w"]}, {"alerts": [[1]], "facts": [None]}, {"facts": [{}]}, {"cursor": None}],
)
def test_a_batch_that_makes_no_sense_is_an_error(change):
    fields, data = batch_of(healthy([0])).encoded()
    viewer = Client("it", 0, b"")
    viewer.ask = lambda request: ({"batch": fields | change}, data)
    with pytest.raises(Error, match="no sense"):
        viewer.since()


def test_a_skipped_steps_gradients_and_a_masks_inf_are_no_faults():
    rows = healthy(range(50))
    rows["inf_count"][:, 2] = rows["inf_count"][10, 1] = rows["nan_count"][11, 1] = 5
    rows["rel_change"][:15, 0] = 0
    assert history_of(rows).findings == ()


@pytest.mark.parametrize(("zeros", "found"), [(0, [("frozen", 0, "w")]), (100, [])])
def test_a_still_sample_is_frozen_unless_it_misses_the_gradient(zeros, found):
    rows = healthy(range(50))
    rows["mean"], rows["sampled"], rows["rel_change"][:, 0] = 0, 10, 0
    rows["zero_count"][:, 1] = zeros
    history = history_of(rows)
    assert (told(history), history.estimated) == (found, (True,) * 3)


def test_a_flood_of_alerts_is_one_finding_that_starts_with_the_first():
    flood = [
        alert_of("nan", "critical", f"t{n}", 5, f"t{n} holds NaN", detail=", alas.")
        for n in range(99)
    ]
    history = history_of(healthy(range(9)), *flood)
    assert told(history) == [("nan", 5, *(f"t{n}" for n in range(99)))]
    assert history.story == "From step 0 to 8, t0 holds NaN at step 5."


def test_an_alert_without_a_headline_is_told_by_its_kind():
    history = history_of(healthy(range(9)), Finding("nan", "critical", ("w",), "It broke.", 5))
    assert history.story == "From step 0 to 8, an alert of kind nan was raised at step 5."
    assert history.findings[0].message == "Step 5: It broke."


def test_a_filter_takes_a_weights_gradients_and_alerts():
    alerts = [Finding("nan", "critical", (name,), "It broke.", 1) for name in NAMES[1:]]
    history = history_of(healthy(range(3)), *alerts, filters=["w"])
    assert (history.names, told(history)) == (NAMES[:2], [("nan", 1, "gradients/w")])


def train(path, steps, is_scaled=False, broken_at=None):
    torch.manual_seed(0)
    nn, centres = torch.nn, torch.randn(10, 16)
    layers = nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    scaler = torch.amp.GradScaler("cpu", 2.0**24, growth_interval=10, enabled=is_scaled)
    with tensorloupe.watch(model, optimizer, record=path):
        for step in range(steps):
            if step == broken_at:
                layers[2].forward = torch.log
            labels = torch.randint(10, (16,))
            with torch.autocast("cpu", torch.float16, enabled=is_scaled):
                logits = model(centres[labels] + torch.randn(16, 16))
                loss = nn.functional.cross_entropy(logits, labels)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    return read(path)


@pytest.mark.parametrize("is_scaled", [False, True])
def test_healthy_training_has_no_faults(tmp_path, is_scaled):
    history = train(tmp_path / "run.loupe", 300, is_scaled)
    assert {"weight", "gradient", "activation"} <= set(history.regimes)
    assert [finding for finding in history.findings if finding.severity != "info"] == []


def test_the_story_names_the_first_module_and_step(tmp_path):
    history = train(tmp_path / "run.loupe", 40, broken_at=33)
    assert told(history)[0] == ("nan", 33, "activations/2")
    assert "step 33" in history.story.split(";")[0]
