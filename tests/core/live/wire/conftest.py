import json
from contextlib import ExitStack, closing

import pytest
import zmq

from tensorloupe import Inspector, InspectorConfig
from tensorloupe.live.wire import protocol
from tensorloupe.live.wire.registry import processes
from tests.watched import Program, Trainer


@pytest.fixture(autouse=True)
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLOUPE_LIVE_DIR", str(tmp_path / "registry"))
    return tmp_path / "registry"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def started(stack):
    def start(name="run", **config):
        return stack.enter_context(Inspector(InspectorConfig(**config)).start(name=name))

    return start


@pytest.fixture
def trainer(stack):
    return lambda **options: stack.enter_context(closing(Trainer(**options)))


@pytest.fixture
def program(stack):
    return lambda **env: stack.enter_context(closing(Program(**env)))


class Raw:
    """A bare connection to the only process of the test's registry."""

    def __init__(self, context):
        (process,) = processes()
        self.token = process.token_file.read_bytes().strip()
        self.socket = context.socket(zmq.DEALER)
        self.socket.rcvtimeo = 30_000
        self.socket.connect(f"tcp://{process.address}")

    def send(self, **request):
        self.socket.send_multipart([self.token, protocol.encode(request)])

    def reply(self):
        header, self.data = self.socket.recv_multipart()
        return json.loads(header)

    def ask(self, **request):
        self.send(**request)
        return self.reply()


@pytest.fixture
def raw():
    context = zmq.Context()
    made = []
    yield lambda: made.append(Raw(context)) or made[-1]
    context.destroy(linger=0)
