"""The figures that the probe records, against float64 numpy, and the values that it shows."""

import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import tensorloupe
from tensorloupe.live.probe import budget, steps
from tensorloupe.live.process.gate import Busy
from tensorloupe.live.wire.sources import connect
from tests.core.live.probe.training import Training, rows_by_name, spoiled


def exact(tensor):
    return tensor.detach().to_dense().cpu().double().numpy().copy()


def assert_describes(row, values):
    assert (row["count"], row["zero_count"], row["sampled"]) == (
        values.size,
        (values == 0).sum(),
        0,
    )
    figures = [row[name] for name in ("min", "max", "mean", "std", "l1_norm", "l2_norm")]
    norms = np.abs(values).sum(), np.linalg.norm(values)
    expected = values.min(), values.max(), values.mean(), values.std(), *norms
    np.testing.assert_allclose(figures, expected, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize(
    "options", [{}, {"scaled": True}, {"scaled": True, "fused": True}, {"micro_batches": 2}]
)
def test_a_steps_rows_describe_its_weights_activations_gradients_and_update(device, watch, options):
    training = Training(device, **options)
    inspector = watch(training.model, training.optimizer, time_budget=1.0)
    training.steps(3)
    layer, outputs, gradients = training.model.blocks[1].up, [], []
    before, scale = exact(layer.weight), training.scaler.get_scale()
    with layer.register_forward_hook(lambda _, __, y: outputs.append(exact(y))):
        training.step(gradients=lambda: gradients.append(exact(layer.weight.grad) / scale))
    rows = rows_by_name(inspector)
    assert_describes(rows["blocks.1.up.weight"][3], before)
    assert_describes(rows["activations/blocks.1.up"][3], outputs[0])
    assert_describes(rows["gradients/blocks.1.up.weight"][3], gradients[0])
    change = np.linalg.norm(exact(layer.weight) - before) / np.linalg.norm(before)
    assert rows["blocks.1.up.weight"][3]["rel_change"] == pytest.approx(change)
    assert set(training.model.state_dict()) < set(rows)
    assert {tuple(steps) for steps in rows.values()} == {(0, 1, 2, 3)}


@pytest.mark.parametrize("fused", [False, True])
def test_a_skipped_step_has_neither_gradients_nor_an_update(device, watch, fused):
    training = Training(device, scaled=True, fused=fused)
    inspector = watch(training.model, training.optimizer, time_budget=1.0)
    training.step()
    training.step_with("blocks.1.gate", "backward")
    training.step()
    rows = rows_by_name(inspector)
    assert list(rows["gradients/head.weight"]) == [0, 2]
    assert [math.isnan(row["rel_change"]) for row in rows["head.weight"].values()] == [0, 1, 0]


def test_a_large_tensor_is_estimated_but_its_nans_are_counted(device, watch):
    torch.manual_seed(0)
    model = nn.Linear(512, 256, device=device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    inspector = watch(model, optimizer)
    norm = np.linalg.norm(exact(model.weight))
    for step in range(3):
        model(torch.ones(1, 512, device=device)).sum().backward()
        model.weight.grad = spoiled(model.weight.grad, math.nan if step == 2 else 0.0)
        optimizer.step()
    inspector.close()
    rows = rows_by_name(inspector)["weight"]
    assert (rows[0]["sampled"], rows[0]["count"]) == (4096, 512 * 256)
    assert rows[0]["l2_norm"] == pytest.approx(norm, rel=0.03)
    assert rows[3]["nan_count"] == 1


def test_a_sparse_gradient_counts_its_zeros(device, watch):
    model = nn.Embedding(50, 4, sparse=True, device=device)
    optimizer = torch.optim.SparseAdam(model.parameters())
    inspector = watch(model, optimizer)
    model(torch.tensor([1, 7, 7], device=device)).square().sum().backward()
    optimizer.step()
    assert_describes(rows_by_name(inspector)["gradients/weight"][0], exact(model.weight.grad))


def test_the_few_rows_that_a_batch_touches_in_an_embedding_are_not_missed(device, watch):
    model = nn.Embedding(50_000, 16, device=device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    inspector = watch(model, optimizer)
    model(torch.tensor([1, 777, 31_000], device=device)).square().sum().backward()
    optimizer.step()
    rows = rows_by_name(inspector)
    assert_describes(rows["gradients/weight"][0], exact(model.weight.grad))
    assert rows["weight"][0]["rel_change"] != 0


@pytest.mark.parametrize(("dtype", "within"), [(torch.float32, 1e-4), (torch.bfloat16, 0.01)])
@pytest.mark.parametrize("shape", [(3000, 64), (3000, 8, 8), (192_000,)])
def test_a_few_massive_values_are_not_missed(device, watch, dtype, within, shape):
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(shape, dtype=dtype, device=device))

        def forward(self, x):
            return self.weight * x

    model, x = Scale(), torch.randn(shape, dtype=dtype, device=device)
    x.view(-1)[[12_345, 99_999]] = x.new_tensor([20_000, -9000])
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    inspector = watch(model, optimizer)
    model(x).sum().backward()
    optimizer.step()
    rows, values = rows_by_name(inspector), exact(x)
    activation, gradient = rows["activations/(model)"][0], rows["gradients/weight"][0]
    assert (activation["min"], activation["max"]) == (values.min(), values.max())
    for row in activation, gradient:
        expected = np.linalg.norm(values), values.std()
        assert (row["l2_norm"], row["std"]) == pytest.approx(expected, rel=within)


def test_a_resumed_run_goes_on_under_its_true_steps(watch):
    saved, training = Training(), Training()
    saved.steps(7)
    inspector = watch(training.model, training.optimizer)
    training.optimizer.load_state_dict(saved.optimizer.state_dict())
    training.step()
    assert list(rows_by_name(inspector)["head.weight"]) == [7]


@pytest.mark.parametrize(("warm_up", "is_followed"), [(0.0, False), (3.0, False), (0.0, True)])
def test_measuring_keeps_to_its_share_of_the_time(watch, monkeypatch, warm_up, is_followed):
    clock = [0.0]
    monkeypatch.setattr(budget, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))
    training = Training()
    inspector = watch(training.model, training.optimizer, time_budget=0.01 / (1 + is_followed))
    if is_followed:
        monkeypatch.setattr(steps, "LINGER", math.inf)
        with connect(f"live:{inspector.name}") as viewer:
            viewer.since()
    append, delays = inspector._store.append, iter([warm_up])

    def slow_append(*rows):
        clock[0] += 0.02 + next(delays, 0)
        append(*rows)

    monkeypatch.setattr(inspector._store, "append", slow_append)
    for _ in range(100):
        clock[0] += 0.1
        training.step()
    measured = list(rows_by_name(inspector)["head.weight"])
    late = [step for step in measured if step >= 20]  # The first few are on credit.
    assert len(late) >= 4
    assert {after - before for before, after in itertools.pairwise(late)} <= {19, 20, 21}
    assert 0.02 * (len(measured) - 1) <= 0.01 * (clock[0] + 10)


def test_the_run_up_to_a_divergence_is_measured_out_of_turn(place, watch):
    training = Training(place)
    inspector = watch(training.model, training.optimizer, time_budget=1e-9)
    training.steps(40)
    for _ in range(4):
        training.model.head.weight.data *= 100
        training.step()
    assert [step for step in rows_by_name(inspector)["head.weight"] if step > 10] == [41, 42, 43]


def test_an_optimizer_is_found_inside_the_wrappers_of_accelerate_and_lightning(watch):
    training = Training()
    wrapped = SimpleNamespace(optimizer=SimpleNamespace(optimizer=training.optimizer))
    inspector = watch(training.model, wrapped, time_budget=1.0)
    training.step()
    assert rows_by_name(inspector)["head.weight"][0]["rel_change"] > 0


def test_a_given_step_comes_before_the_optimizers_own_count(watch):
    training = Training()
    training.steps(3)
    inspector = watch(training.model, training.optimizer, step=np.int64(2), time_budget=1.0)
    training.steps(2)
    assert list(rows_by_name(inspector)["head.weight"]) == [2, 3]
    for wrong in -1, 1.5, "7", 2**63:
        with pytest.raises(tensorloupe.Error, match="must be an integer from 0 up"):
            watch(training.model, step=wrong)


def test_nothing_is_recorded_while_monitoring_is_off(watch):
    training = Training()
    inspector = watch(training.model, training.optimizer, time_budget=1.0)
    for is_on in True, False, False, True:
        inspector.enable_monitoring(is_on)
        training.step()
    assert list(rows_by_name(inspector)["head.weight"]) == [0, 3]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_viewer_reads_the_state_dict_as_it_is_now(device, watch, dtype):
    training = Training(device)
    inspector = watch(training.model, training.optimizer)
    training.steps(2)
    training.model.to(dtype)
    with tensorloupe.open(f"live:{inspector.name}") as live:
        assert list(live) == list(training.model.state_dict())
        for name, tensor in training.model.state_dict().items():
            np.testing.assert_array_equal(np.asarray(live[name]).astype("f8"), exact(tensor))


@pytest.mark.parametrize("where", ["forward", "optimizer"])
def test_values_can_be_read_after_an_interrupted_step(watch, where):
    def interrupt(*_):
        with pytest.raises(Busy):
            inspector._gate.read(list, buffer=True)
        raise KeyboardInterrupt

    training = Training()
    inspector = watch(training.model, training.optimizer)
    training.step()
    hook = {
        "forward": training.model.head.register_forward_hook,
        "optimizer": training.optimizer.register_step_pre_hook,
    }[where]
    with hook(interrupt), pytest.raises(KeyboardInterrupt):
        training.step()
    with tensorloupe.open("live:run") as snapshot:
        for name in "head.weight", "stem.1.running_mean":
            assert np.array_equal(snapshot[name].numpy(), training.model.state_dict()[name])


def test_weights_can_be_read_in_the_forward_pass_of_a_closure_and_not_in_its_update(watch):
    training, steps = Training(), []
    gate = watch(training.model, training.optimizer)._gate
    training.model.head.register_forward_hook(lambda *_: steps.append(gate.read(list)[1]))

    def closure():
        training.model(torch.randn(6, 8)).sum().backward()
        with pytest.raises(Busy):
            gate.read(list)

    for _ in range(2):
        training.optimizer.step(closure)
    assert steps == [0, 1]


def test_buffers_can_be_read_from_a_loop_of_closures_that_never_rests(watch):
    training, done = Training(), threading.Event()
    gate = watch(training.model, training.optimizer)._gate
    is_in_forward = threading.Event()

    def await_reader(*_):
        is_in_forward.set()
        while not (gate._turn_until or done.wait(0.001)):
            pass

    def train():
        while not done.is_set():
            training.optimizer.step(lambda: training.model(torch.randn(6, 8)).sum().backward())

    training.model.head.register_forward_hook(await_reader)
    with ThreadPoolExecutor() as pool:
        trained = pool.submit(train)
        try:
            assert is_in_forward.wait(30)
            assert gate.read(list, buffer=True) == ([], 0)
        finally:
            done.set()
    trained.result()


def test_gradients_and_activations_are_kept_only_while_someone_looks(device, watch):
    training = Training(device)
    inspector = watch(training.model, training.optimizer)
    training.step()
    parts = "gradients", "activations"
    assert [inspector._exhibit.items(part) for part in parts] == [{}, {}]
    head, seen = training.model.head, {}
    with head.register_forward_hook(lambda _, __, y: seen.update(head=exact(y))):
        training.step(gradients=lambda: seen.update({"head.weight": exact(head.weight.grad)}))
    for part, name in zip(parts, ("head.weight", "head"), strict=True):
        with tensorloupe.open(f"live:{inspector.name}/{part}") as live:
            np.testing.assert_array_equal(np.asarray(live[name]), seen[name])


def test_a_gradient_for_which_there_is_no_room_says_so(watch):
    training = Training()
    inspector = watch(training.model, training.optimizer, max_kept_bytes=200)
    inspector._exhibit.items("gradients")
    training.step()
    with tensorloupe.open(f"live:{inspector.name}/gradients") as live:
        assert np.asarray(live["head.bias"]).any()
        with pytest.raises(tensorloupe.Error, match="no room"):
            np.asarray(live["blocks.1.up.weight"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(({},), "takes a torch module, not a dict"), ((nn.ReLU(), "adam"), "not a str")],
)
def test_what_cannot_be_watched_is_refused(arguments, message):
    with pytest.raises(tensorloupe.Error, match=message):
        tensorloupe.watch(*arguments)
