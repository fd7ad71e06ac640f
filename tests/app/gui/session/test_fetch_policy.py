from types import SimpleNamespace

import pytest

from tensorloupe_app.gui.session.fetch_policy import FetchPolicy
from tensorloupe_app.gui.sheets import costs

LARGE = costs.UNASKED_BYTES + 1


def sheet_of(*, remote):
    return SimpleNamespace(snapshots=[SimpleNamespace(host=None, remote=remote)], names=["a", "b"])


@pytest.fixture(autouse=True)
def _every_tensor_is_large(monkeypatch):
    monkeypatch.setattr(costs, "cost_of_sides", lambda *_: LARGE)


def test_nothing_local_is_withheld():
    policy, sheet = FetchPolicy(), sheet_of(remote=False)
    policy.begin(sheet)
    assert policy.samples and not policy.recalls
    assert policy.withheld(sheet, 0, (), is_scanned=False) == 0


def test_leave_to_fetch_holds_for_one_tensor_and_one_sheet():
    policy, sheet = FetchPolicy(), sheet_of(remote=True)
    policy.begin(sheet)
    policy.allow("a")
    assert [policy.withheld(sheet, row, (), is_scanned=False) for row in (0, 1)] == [0, LARGE]
    policy.begin(sheet)
    assert policy.withheld(sheet, 0, (), is_scanned=False) == LARGE


def test_figures_from_the_cache_are_no_leave_to_fetch():
    policy, sheet = FetchPolicy(), sheet_of(remote=True)
    policy.begin(sheet)
    assert policy.recalls and policy.withheld(sheet, 0, (), is_scanned=True) == LARGE
    policy.allow_scan()
    assert policy.withheld(sheet, 0, (), is_scanned=True) == 0
