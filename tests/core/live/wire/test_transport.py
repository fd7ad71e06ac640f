import logging
import os
import pickle
import select
import socket
import stat
import threading
from contextlib import suppress

import numpy as np
import pytest
import zmq

import tensorloupe
from tensorloupe import Error
from tensorloupe.live.wire import client, protocol, sources
from tensorloupe.live.wire.client import Client, Ended, Unreachable
from tensorloupe.live.wire.registry import processes
from tensorloupe.live.wire.snapshots import snapshot_of
from tensorloupe.live.wire.sources import connect
from tests.watched import until

READ = {"ask": "read", "part": "", "name": "a", "dtype": "float32", "shape": [50_000]}


def test_it_listens_on_loopback_only(started, monkeypatch):
    bound, bind = [], zmq.Socket.bind

    def noting(self, address):
        bind(self, address)
        bound.append(self.last_endpoint.decode())

    monkeypatch.setattr(zmq.Socket, "bind", noting)
    started()
    assert bound == [f"tcp://127.0.0.1:{processes()[0].port}"]


@pytest.mark.skipif(os.name != "posix", reason="Windows guards the user's folder instead")
def test_only_its_owner_can_read_the_token(started, registry):
    umask = os.umask(0)
    try:
        started(), started()
    finally:
        os.umask(umask)
    assert stat.S_IMODE(registry.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in registry.iterdir()} == {0o600}
    tokens = {process.token_file.read_text().strip() for process in processes()}
    assert [len(token) for token in tokens] == [64, 64]


@pytest.mark.parametrize(
    "ask", ["status", "since", "relations", "list", "read", "hold", "renew", "release"]
)
def test_a_request_without_the_token_gets_nothing(trainer, raw, ask):
    gate = trainer().gate
    link = raw()
    more = {"region": [[0, 1]], "cursor": [0, 0], "holder": "x", "anywhere": True}
    request = protocol.encode(READ | more | {"ask": ask})
    for wrong in b"", b"0" * 64, link.token[:-1], link.token + b"0", link.token.upper():
        link.socket.send_multipart([wrong, request])
    link.socket.send(request)
    link.socket.send_multipart([request, link.token])
    # Each thread answers in order, so anything owed to those would come before these.
    assert "knows no such request" in link.ask(ask="mark")["error"]
    assert "no part named" in link.ask(ask="list", part="mark")["error"]
    assert not gate.held


def test_a_wrong_token_is_named_as_a_cause(started):
    started()
    viewer = Client("it", processes()[0].port, b"wrong")
    with viewer, pytest.raises(Unreachable, match="the token is not its own"):
        viewer.status(0.1)


NONSENSE = [
    b"",
    b"\xff\xfe",
    b"[]",
    b"[" * 50_000,
    pickle.dumps({"ask": "status"}),
    b'{"version": 2, "ask": "status"}',
    *map(
        protocol.encode,
        [
            {},
            {"ask": ["status"]},
            {"ask": "write", "name": "a"},
            {"ask": "_release"},
            {"ask": "since", "cursor": "x"},
            {"ask": "since", "cursor": [float("nan"), 0]},
            {"ask": "relations"},
            {"ask": "hold"},
            {"ask": "hold", "holder": "x"},
            {"ask": "list", "part": None},
            READ | {"holder": "nobody", "region": [[0, 1]]},
            *(
                READ | {"region": region}
                for region in (
                    None,
                    [],
                    [[0, 1], [0, 1]],
                    [[-1, 1]],
                    [[0, 50_001]],
                    [[5, 0, -1]],
                    [[0, 5, 0]],
                    [[3, 3]],
                    [[0, 10**30]],
                    [[0.5, 2]],
                    ["ab"],
                )
            ),
        ],
    ),
]


def test_nonsense_is_refused_and_changes_and_logs_nothing(trainer, raw, caplog):
    caplog.set_level(logging.DEBUG)
    watched = trainer()
    link = raw()
    for frame in NONSENSE:
        link.socket.send_multipart([link.token, frame])
        assert link.reply()["error"].endswith("."), frame
        assert link.data == b""
    assert link.ask(ask="hold", part="", holder="y", anywhere=True)["held"]
    link.ask(ask="release", holder="y")
    with socket.create_connection(("127.0.0.1", processes()[0].port)) as browser:
        browser.sendall(b"GET / HTTP/1.1\r\n\r\n" + bytes(range(256)))
    watched.step()
    assert link.ask(**READ, region=[[0, 2]])["step"] == 1
    assert link.data == np.ones(2, np.float32).tobytes()
    assert not caplog.records


def test_sizes_are_limited_both_ways(trainer, raw):
    trainer(size=protocol.READ_BYTES // 4 + 1)
    link, size = raw(), protocol.READ_BYTES // 4 + 1
    assert "at most" in link.ask(**READ | {"shape": [size]}, region=[[0, size]])["error"]

    events = link.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    link.send(ask="status", padding="x" * protocol.REQUEST_BYTES)
    assert events.poll(30_000)
    events.close()
    assert not link.socket.poll(0)
    with connect("live:run") as viewer:
        with pytest.raises(Error, match="at most 65,536 bytes"):
            viewer.relations("x" * protocol.REQUEST_BYTES)
        assert viewer.status().name == "run"


def test_a_viewer_that_takes_no_replies_holds_up_nobody(trainer, raw):
    watched = trainer(size=250_000).train()
    slow = raw()
    slow.socket.rcvhwm = 1
    for _ in range(300):
        slow.send(**READ | {"shape": [250_000]}, region=[[0, 250_000]])
    step = watched.gate.step
    with tensorloupe.open("live:run") as snapshot:
        assert snapshot["a"][:3].numpy()[0] >= step
    until(lambda: watched.gate.step > step + 10)


def test_a_step_that_is_stuck_still_answers(trainer, monkeypatch):
    watched = trainer()
    watched.step()
    watched.inspector.inspect_tensor(np.array([np.nan]), "loss")
    watched.gate.begin("weights")
    monkeypatch.setattr(client, "PATIENCE", 0.5)
    with connect("live:run") as viewer:
        array = snapshot_of(viewer).entry("a").array
        with pytest.raises(Unreachable, match="stuck"):
            array.values()
        monkeypatch.undo()
        status, batch = viewer.status(), viewer.since()
        assert (status.step, status.state) == (1, "in a step")
        assert list(batch.names) == ["loss"] and [f.kind for f in batch.alerts] == ["nan"]
        watched.gate.end("weights")
        assert array.values()[0] == 1


def test_a_read_that_hangs_keeps_no_status_back(trainer, raw):
    watched, entered, go_on = trainer(), threading.Event(), threading.Event()
    watched.items = lambda part: entered.set() or (go_on.wait(30) and {})
    raw().send(ask="list", part="")
    assert entered.wait(30)
    with connect("live:run") as viewer:
        assert viewer.status().state == "between steps"
    go_on.set()


def test_a_fault_in_the_exhibit_is_the_viewers_to_hear(trainer):
    watched = trainer()
    watched.items = lambda part: 1 / 0
    with pytest.raises(Error, match="could not answer: ZeroDivisionError"):
        tensorloupe.open("live:run")
    del watched.items
    with tensorloupe.open("live:run") as snapshot:
        assert list(snapshot) == ["a", "b", "c"]


def test_a_follower_gets_what_came_just_before_the_end(started):
    inspector = started()
    with connect("live:run") as viewer:
        cursor = viewer.since().cursor
        inspector.inspect_tensor(np.array([np.inf]), "loss")
        closing = threading.Thread(target=inspector.close)
        closing.start()
        until(lambda: not processes())
        assert [finding.kind for finding in viewer.since(cursor).alerts] == ["inf"]
        closing.join()
        with pytest.raises(Ended, match="live:run has ended"):
            viewer.status()


TENSOR = {
    "name": "w",
    "dtype": "float32",
    "type": "float32",
    "shape": [2],
    "device": "cpu",
    "storage": 0,
    "storage_bytes": 8,
    "note": "",
}


@pytest.mark.parametrize(
    "replies",
    [
        [[b"not json", b""]],
        [[b"{}"]],
        [{"step": 0, "tensors": [3]}],
        [{"tensors": [TENSOR]}],
        *(
            [{"step": 0, "tensors": [TENSOR | wrong]}]
            for wrong in (
                {"dtype": "O"},
                {"dtype": "no such"},
                {"shape": [-1]},
                {"shape": [2**40, 2**40]},
                {"name": 3},
            )
        ),
        [{"step": 0, "tensors": [TENSOR]}, [protocol.encode({"step": 0}), b"short"]],
    ],
)
def test_an_answer_that_makes_no_sense_is_an_error(replies):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as server:
        server.rcvtimeo = 30_000
        port = server.bind_to_random_port("tcp://127.0.0.1")

        def serve():
            for reply in replies:
                frames = reply if isinstance(reply, list) else [protocol.encode(reply), b""]
                server.send_multipart([server.recv_multipart()[0], *frames])

        thread = threading.Thread(target=serve)
        thread.start()
        with Client("it", port, b"") as viewer, pytest.raises(Error, match="makes no sense"):
            snapshot_of(viewer).entry("w").array.values()
        thread.join()


def test_a_tunnel_serves_and_its_closing_is_told(started, monkeypatch):
    monkeypatch.setattr(sources, "_introduced", {})
    started("a/b").inspect_tensor(np.arange(3), "w")
    (process,) = processes()
    door, stop = socket.create_server(("127.0.0.1", 0)), threading.Event()

    def forward():
        others = {}
        with door:
            while not stop.is_set():
                for end in select.select([door, *others], [], [], 0.01)[0]:
                    if end is door:
                        near, far = (
                            door.accept()[0],
                            socket.create_connection(("127.0.0.1", process.port)),
                        )
                        others |= {near: far, far: near}
                        continue
                    with suppress(OSError):
                        others[end].sendall(end.recv(65536))
        for end in others:
            end.close()

    thread = threading.Thread(target=forward)
    thread.start()
    try:
        source = sources.introduce(f"localhost:{door.getsockname()[1]}", process.token_file)
        snapshot = tensorloupe.open(source)
        assert snapshot["w"].numpy().tolist() == [0, 1, 2]
    finally:
        stop.set()
        thread.join()
    with snapshot, pytest.raises(Ended, match="or the tunnel to it has closed"):
        snapshot["w"].numpy()
