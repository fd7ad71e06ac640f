"""What people do to a model on purpose is no fault, though it moves rows, layers and scales."""

import ml_dtypes
import numpy as np
import pytest

from tests.core.comparison.by_value.test_exports import diff, found, model


def critical(a, b):
    return [finding[1:] for finding in found(diff(a, b)) if finding[0] == "critical"]


def stacked(*order):
    """The layers of one model, under new numbers."""
    source = model(9)
    return {"embed.weight": source["embed.weight"]} | {
        f"h.{place}.{role}.weight": source[f"h.{n}.{role}.weight"]
        for place, n in enumerate(order)
        for role in "qkvo"
    }


@pytest.mark.parametrize(
    "order",
    [(0, 1, 2, 3, 5), (0, 2, 4), (3, 4, 5), (0, 1, 7, 2, 3, 8, 4, 5), (0, 1, 1, 2, 3, 4, 5)],
)
def test_layers_that_close_a_gap_or_make_room_are_not_swapped(order):
    assert diff(model(), stacked(*order))["verdict"] == "different"
    assert not critical(model(), stacked(*order))


@pytest.mark.parametrize("order", [(0, 2, 1, 3, 4), (0, 1, 5, 3), (1, 2, 3, 4, 5, 0)])
def test_layers_out_of_order_are_swapped_at_any_depth(order):
    assert {kind for kind, *_ in critical(model(), stacked(*order))} == {"swapped"}


def test_a_copied_layer_makes_another_model_unless_all_layers_are_tied():
    deeper = stacked(0, 1, 2, 3, 4, 5, 5)
    assert diff(model(), deeper)["verdict"] == diff(deeper, model())["verdict"] == "different"
    assert diff(stacked(0, 0, 0, 0), stacked(0))["verdict"] == "equivalent"


@pytest.mark.parametrize("start", [40, 100, 200])
def test_rows_that_close_the_gap_of_pruned_ones_are_no_fault(start):
    a = model()
    pruned = np.delete(a["embed.weight"], range(start, start + 8), 0)
    assert not critical(a, a | {"embed.weight": pruned})


@pytest.mark.parametrize("how", ["drawn anew", "centred"])
def test_a_table_that_keeps_only_its_mean_row_is_not_shuffled(how):
    rng = np.random.default_rng(1)
    mean = rng.normal(0, 0.1, 32)
    rows = mean + rng.normal(0, 0.1, (3000, 32))
    other = mean + rng.normal(0, 0.1, rows.shape)
    if how == "centred":
        other = rows - rows.mean(1, keepdims=True) + 0.01 * other
    assert not critical(model() | {"embed.weight": rows}, model() | {"embed.weight": other})


@pytest.mark.parametrize(
    ("factor", "trained", "is_fault"),
    [(0.97, "h.5.q.weight", False), (0.97, "h.1.q.weight", True), (2, "h.5.q.weight", True)],
)
def test_a_gain_that_decayed_in_a_trained_layer_is_not_a_wrong_scale(factor, trained, is_fault):
    rng = np.random.default_rng(1)
    a = model() | {f"h.{n}.norm.weight": rng.normal(1, 0.1, 32).astype("f4") for n in range(6)}
    b = a | {
        "h.5.norm.weight": factor * a["h.5.norm.weight"],
        trained: a[trained] + rng.normal(0, 0.01, (32, 32)),
    }
    b = {name: values.astype(ml_dtypes.bfloat16) for name, values in b.items()}
    assert critical(a, b) == [("scale", "h.5.norm.weight")] * is_fault
