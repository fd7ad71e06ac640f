"""Settings for every test: the same examples on every run, and no display needed."""

import os

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# No test sees the user's cache of results, or is answered by another's. The cache's own tests
# turn it on, in a folder of their own.
os.environ["TENSORLOUPE_CACHE"] = "off"

# No deadline: the first example may compile a kernel, and tests never depend on the clock.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_registry(tmp_path_factory):
    """No test sees the user's watched processes, or leaves an entry among them."""
    os.environ["TENSORLOUPE_LIVE_DIR"] = str(tmp_path_factory.mktemp("live"))
