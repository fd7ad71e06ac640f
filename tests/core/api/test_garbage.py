"""The API puts full collections off while it works, and then restores the settings."""

import gc

import numpy as np
import pytest

import tensorloupe
from tensorloupe.system.garbage import full_collections_put_off

pytestmark = pytest.mark.usefixtures("usual_thresholds")


@pytest.fixture
def usual_thresholds():
    before = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    yield
    gc.set_threshold(*before)


def test_the_settings_are_restored_after_a_result_and_after_an_error(tmp_path):
    before, model = gc.get_threshold(), {"w": np.ones(3)}
    tensorloupe.scan(model).to_dict()
    tensorloupe.compare(model, model).to_dict()
    with pytest.raises(tensorloupe.Error):
        tensorloupe.scan(tmp_path / "absent")
    assert gc.get_threshold() == before


def test_calls_that_overlap_restore_them_in_either_order():
    before = gc.get_threshold()
    for order in (1, -1):
        calls = [full_collections_put_off(), full_collections_put_off()]
        for call in calls:
            call.__enter__()
        for call in calls[::order]:
            call.__exit__(None, None, None)
        assert gc.get_threshold() == before


def test_what_the_program_sets_meanwhile_stays():
    with full_collections_put_off():
        gc.set_threshold(900, 20, 30)
        chosen = gc.get_threshold()
    assert gc.get_threshold() == chosen


def test_young_garbage_is_still_collected():
    before = [each["collected"] for each in gc.get_stats()]
    with full_collections_put_off():
        for _ in range(20_000):
            cycle = []
            cycle.append(cycle)
    assert sum(each["collected"] for each in gc.get_stats()) - sum(before) > 10_000
