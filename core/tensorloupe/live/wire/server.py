"""The process's end of the transport: a socket on this machine, served by two threads.

One owns the socket and answers from the store. The other reads values, which can take any time
on an accelerator that hangs, so a stuck step keeps no status or series from being told.
"""

import hmac
import queue
import secrets
import socket
import threading
from collections import deque
from contextlib import suppress

import zmq

from tensorloupe.live.process.trouble import Trouble
from tensorloupe.live.wire import protocol
from tensorloupe.live.wire.answers import Answers, Reply, refusal
from tensorloupe.live.wire.protocol import Message

_WAITING_READS = 64
_UNSENT_REPLIES = 4
"""For each connection. One that does not take its replies loses those that follow."""
_CLOSING_SECONDS = 1.0
_FLUSH_MILLISECONDS = 200


class Server:
    def __init__(self, answers: Answers, trouble: Trouble) -> None:
        """Raises `OSError` or `zmq.ZMQError` if it cannot listen."""
        self.token = secrets.token_hex(32)
        self._answers, self._trouble = answers, trouble
        self._reads: queue.SimpleQueue[tuple[bytes, Message] | None] = queue.SimpleQueue()
        self._done: deque[tuple[bytes, Reply]] = deque()
        self._waiting = 0
        self._closed = False
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        # A context of its own, so that neither we nor the program can end the other's sockets.
        self._context = zmq.Context()
        try:
            self._socket = self._context.socket(zmq.ROUTER)
            self._socket.maxmsgsize = protocol.REQUEST_BYTES
            self._socket.sndhwm = self._socket.rcvhwm = _UNSENT_REPLIES
            self._socket.bind(f"tcp://{protocol.HOST}:*")
        except zmq.ZMQError:
            self._release()
            raise
        self.port = int(self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        self._threads = [
            threading.Thread(target=work, name=f"tensorloupe {name}", daemon=True)
            for name, work in (("server", self._serve), ("reader", self._read))
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._answers.await_follower()
        self._closed = True
        self._reads.put(None)
        self._ring()
        for thread in self._threads:
            thread.join(_CLOSING_SECONDS)

    def _ring(self) -> None:
        with suppress(OSError):
            self._bell.send(b".")

    def _release(self) -> None:
        self._context.destroy(linger=_FLUSH_MILLISECONDS)
        self._bell.close()
        self._ear.close()

    def _serve(self) -> None:
        poller = zmq.Poller()
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._ear.fileno(), zmq.POLLIN)
        with self._trouble.guard("Viewers can no longer attach"):
            while not self._closed:
                ready = dict(poller.poll())
                if self._ear.fileno() in ready:
                    self._ear.recv(4096)
                while self._done:
                    self._waiting -= 1
                    self._send(*self._done.popleft())
                if self._socket in ready:
                    self._take(self._socket.recv_multipart())
        self._release()

    def _take(self, frames: list[bytes]) -> None:
        if len(frames) != 3 or not hmac.compare_digest(frames[1], self.token.encode()):
            return
        peer = frames[0]
        try:
            request = protocol.decode(frames[2])
        except ValueError:
            self._send(peer, refusal("The request is not a JSON object."))
            return
        if not self._answers.reads_values(request):
            self._send(peer, self._answers.answer(request))
        elif self._waiting >= _WAITING_READS:
            self._send(peer, self._answers.busy())
        else:
            self._waiting += 1
            self._reads.put((peer, request))

    def _send(self, peer: bytes, reply: Reply) -> None:
        self._socket.send_multipart([peer, *reply], zmq.DONTWAIT)

    def _read(self) -> None:
        while (work := self._reads.get()) and not self._closed:
            self._done.append((work[0], self._answers.answer(work[1])))
            self._ring()
