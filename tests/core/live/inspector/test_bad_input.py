import uuid

import numpy as np
import pytest
import torch

from tensorloupe import Error, Inspector, InspectorConfig, TensorStats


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
