"""Servers on loopback: a web server that can fail and stands in for the Hub, and moto's S3."""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34


class Asked(NamedTuple):
    path: str
    query: str
    authorization: str | None
    start: int
    stop: int


class Answer(NamedTuple):
    status: int
    headers: dict = {}  # noqa: RUF012
    body: bytes = b""
    cut_at: int | None = None


class WebServer(ThreadingHTTPServer):
    """Serves a folder. `hook` may answer a request in its place, or hold it up."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.hook = lambda asked: None
        self.tag = "strong"
        self.ranges = True
        self.revisions = {"main": COMMIT}
        """As the Hub, it has the files of owner/model in the folder owner/model/COMMIT."""
        self.forget()

    def forget(self):
        self.asked, self.sent = [], []

    @property
    def moved(self):
        return sum(self.sent)

    def handle_error(self, request, address):
        """A client may hang up at any time."""

    def answer(self, asked):
        if listing := re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?", asked.path):
            return self._listing(listing[1], listing[2] or "main")
        if bucket := re.fullmatch(r"/api/(buckets/[^/]+/[^/]+)/tree.*", asked.path):
            home = self.folder / bucket[1]
            paths = (path.relative_to(home).as_posix() for path in home.rglob("*.*"))
            told = [{"type": "file", "path": path, "size": 0, "xetHash": ""} for path in paths]
            return Answer(200, body=json.dumps(told).encode())
        file = self.folder / asked.path.replace("/resolve/", "/").lstrip("/")
        if not file.is_file():
            return Answer(404)
        status = file.stat()
        tag = hashlib.md5(f"{status.st_ino} {status.st_mtime_ns}".encode()).hexdigest()
        headers = {
            "strong": {"ETag": f'"{tag}"'},
            "weak": {"ETag": f'W/"{tag}"'},
            "nginx": {"ETag": f'"{int(status.st_mtime):x}-{status.st_size:x}"'},
            "none": {},
        }[self.tag]
        if not self.ranges:
            return Answer(200, headers, file.read_bytes())
        if asked.start >= status.st_size:
            return Answer(416, headers | {"Content-Range": f"bytes */{status.st_size}"})
        with file.open("rb") as stream:
            stream.seek(asked.start)
            body = stream.read(asked.stop - asked.start)
        told = f"bytes {asked.start}-{asked.start + len(body) - 1}/{status.st_size}"
        return Answer(206, headers | {"Content-Range": told}, body)

    def _listing(self, model, revision):
        if not (self.folder / model).is_dir():
            return Answer(401)  # To a stranger, what is missing looks like what is private.
        if revision not in self.revisions:
            return Answer(404, {"X-Error-Code": "RevisionNotFound"})
        home = self.folder / model / self.revisions[revision]
        files = [path.relative_to(home).as_posix() for path in home.rglob("*") if path.is_file()]
        info = {"id": model, "sha": home.name, "siblings": [{"rfilename": f} for f in files]}
        return Answer(200, body=json.dumps(info).encode())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        first, last = re.findall("[0-9]+", self.headers.get("Range", "0-0"))
        login = self.headers.get("Authorization")
        asked = Asked(unquote(url.path), url.query, login, int(first), int(last) + 1)
        self.server.asked.append(asked)
        answer = self.server.hook(asked) or self.server.answer(asked)
        self.server.sent.append(len(answer.body))
        self.send_response(answer.status)
        for name, value in (answer.headers | {"Content-Length": len(answer.body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(answer.body[: answer.cut_at])
        self.close_connection = answer.cut_at is not None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with WebServer(folder) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def isolate(monkeypatch, folder):
    """No real credentials, proxy or host, and no pause between tries."""
    from huggingface_hub import constants

    from tensorloupe.storage.remote import requests

    for name in list(os.environ):
        if re.match("(?i)AWS_|FSSPEC_|HF_TOKEN|HF_HUB_OFFLINE|HUGGING_FACE|.*_proxy$", name):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(folder / "absent"))
    for name in ("NETRC", "HF_TOKEN_PATH"):
        monkeypatch.setenv(name, str(folder / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(folder / "absent"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(requests, "PAUSES", (0,) * len(requests.PAUSES))


def become_hub(monkeypatch, url):
    from huggingface_hub import constants

    monkeypatch.setenv("HF_ENDPOINT", url)
    # The library has read the variable when it was imported.
    monkeypatch.setattr(constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@contextmanager
def s3_server():
    """Gives its URL."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield "http://{}:{}".format(*server.get_host_and_port())
    finally:
        server.stop()


class Bucket:
    def __init__(self, monkeypatch, endpoint, name):
        import boto3

        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        self.name, self.url = name, f"s3://{name}"
        self.client = boto3.Session().client("s3")
        self.client.create_bucket(Bucket=name)

    def upload(self, folder, **options):
        for path in (path for path in folder.rglob("*") if path.is_file()):
            key = path.relative_to(folder).as_posix()
            self.client.put_object(Bucket=self.name, Key=key, Body=path.read_bytes(), **options)
