"""What an Inspector takes, keeps and gives back."""

import gc
import json
import random
import time
import uuid
import weakref

import numpy as np
import pytest
import torch

from tensorloupe import Error, Inspector, InspectorConfig, Tensor, TensorStats
from tests.oracle import assert_stats, numpy_stats, weights


class Producer:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__
        self.__dlpack_device__ = values.__dlpack_device__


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
    assert [(alert.kind, alert.step) for alert in inspector.alerts()] == [("nan", 0)]
