"""Settings for every test: the same examples on every run, and no display needed."""

import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tensorloupe.storage.stamps import has_true_stamps

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# No test sees the user's cache of results, or is answered by another's. The cache's own tests
# turn it on, in a folder of their own.
os.environ["TENSORLOUPE_CACHE"] = "off"
# Or each of the many child processes would compile the whole source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Files in memory are never cached, and some systems keep /tmp there.
if not has_true_stamps(Path(tempfile.gettempdir()).stat().st_dev) and Path("/var/tmp").is_dir():
    tempfile.tempdir = "/var/tmp"

# A shell starts a background job with Ctrl-C ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No deadline: the first example may compile a kernel, and tests never depend on the clock.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The modules of torch and its like would otherwise make every collection take long."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _private_registry(tmp_path_factory):
    """No test sees the user's watched processes, or leaves an entry among them."""
    os.environ["TENSORLOUPE_LIVE_DIR"] = str(tmp_path_factory.mktemp("live"))


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """Turns the cache of results on, empty."""
    from tests.caching import Cache

    return Cache(tmp_path_factory.mktemp("cache"), monkeypatch)


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A web server with the files of `tmp_path`, which is also the Hub."""
    from tests import servers

    servers.isolate(monkeypatch, tmp_path)
    with servers.serving(tmp_path) as server:
        servers.become_hub(monkeypatch, server.url)
        yield server


@pytest.fixture(scope="session")
def _s3_endpoint():
    from tests import servers

    with servers.s3_server() as url:
        yield url


@pytest.fixture
def bucket(_s3_endpoint, tmp_path, monkeypatch):
    from tests import servers

    servers.isolate(monkeypatch, tmp_path)
    return servers.Bucket(monkeypatch, _s3_endpoint, f"bucket-{os.urandom(4).hex()}")


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    """Meanwhile `ssh://far/` is this machine. Gives the folder of the keys and configs."""
    from tensorloupe.storage.ssh.connection import close_all
    from tests import sshd

    folder = tmp_path_factory.mktemp("ssh")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in sshd.set_up(folder).items():
            patch.setenv(name, value)
        yield folder
        close_all()
