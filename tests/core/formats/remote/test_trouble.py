import base64
import logging
import socket
import threading
import traceback

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.api.sources import open_source
from tensorloupe.storage.remote import requests
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error, SourceChanged, Unavailable
from tests.servers import Answer, serving

VALUES = np.arange(100_000, dtype=np.float32)


@pytest.fixture
def url(web, tmp_path):
    save_file({"w": VALUES}, tmp_path / "a.safetensors")
    return f"{web.url}/a.safetensors"


def read(source):
    return open_source(source).entry("w").array.values()


@pytest.mark.parametrize("fault", ["500", "429", "cut", "short"])
def test_a_request_that_fails_twice_is_tried_again(web, url, fault):
    def fail_two_of_three(asked):
        if len(web.asked) % 3 == 0 or (fault == "short" and asked.start == 0):
            return None
        if fault.isdecimal():
            return Answer(int(fault))
        whole = web.answer(asked)
        return whole._replace(cut_at=9) if fault == "cut" else whole._replace(body=whole.body[:9])

    web.hook = fail_two_of_three
    assert np.array_equal(read(url), VALUES)
    assert len(web.asked) == (3 if fault == "short" else 6)


def test_pauses_grow_and_heed_the_server(web, url, monkeypatch):
    pauses = []
    monkeypatch.setattr(requests, "PAUSES", (1, 4, 16))
    monkeypatch.setattr(requests, "sleep", pauses.append)
    web.hook = lambda asked: Answer(503, {"Retry-After": "7"} if len(web.asked) == 2 else {})
    with pytest.raises(Unavailable, match="answers 503 Service Unavailable"):
        open_source(url)
    assert pauses[0] <= 1 and pauses[1] == 7 and 8 <= pauses[2] <= 16


def test_a_server_that_goes_silent_times_out(web, url, monkeypatch):
    monkeypatch.setattr(requests, "SILENCE_SECONDS", 0.02)
    over = threading.Event()
    web.hook = lambda asked: over.wait(20) and None
    with pytest.raises(Unavailable, match="stopped answering"):
        open_source(url)
    over.set()


def test_a_failing_server_ends_a_scan_and_is_not_taken_for_damage(web, url):
    with tensorloupe.open(url) as snapshot:
        web.hook = lambda asked: Answer(502)
        with pytest.raises(Unavailable, match="502"):
            tensorloupe.scan(snapshot)
        web.hook = lambda asked: None
        assert tensorloupe.compare(snapshot, {"w": VALUES}).verdict == "identical"


def test_a_shard_that_cannot_be_fetched_is_not_called_missing(web, url, tmp_path):
    index = '{"weight_map": {"w": "a.safetensors", "v": "b.safetensors"}}'
    (tmp_path / "index.json").write_text(index)
    web.hook = lambda asked: Answer(500) if "b.safe" in asked.path else None
    with pytest.raises(Unavailable, match=r"b\.safetensors cannot be read: .* 500"):
        open_source(f"{web.url}/index.json")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Answer(404), "does not exist"),
        (Answer(403), "credentials are missing or wrong"),
        (Answer(200, body=bytes(99_999)), "ignores range requests"),
        (Answer(200, {"Content-Type": "text/html"}, bytes(99_999)), "is a web page"),
        (Answer(206, {"Content-Range": "bytes 5-9/99"}, bytes(5)), "the wrong range"),
        (Answer(302, {"Location": "/a.safetensors"}), "redirects in a circle"),
        (Answer(416, {"Content-Range": "bytes */0"}), "is empty"),
    ],
)
def test_each_refusal_has_its_own_message(web, url, answer, words):
    web.hook = lambda asked: answer
    with pytest.raises(Error, match=words):
        open_source(url)


def test_a_small_file_needs_no_ranges(web, tmp_path):
    save_file({"w": VALUES[:9]}, tmp_path / "small.safetensors")
    web.ranges = False
    with tensorloupe.open(f"{web.url}/small.safetensors") as snapshot:
        assert tensorloupe.compare(snapshot, {"w": VALUES[:9]}).verdict == "identical"


def test_no_connection_has_its_own_message(web):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable, match=r"cannot be reached .*Check the network"):
            open_source(f"http://127.0.0.1:{unheard.getsockname()[1]}/a.pt")


@pytest.mark.parametrize(
    ("ending", "words"),
    [("/", "names no file"), ("x/a.pt", "not a valid"), ("/a\n", "not a valid")],
)
def test_a_malformed_url_is_refused_without_a_request(web, ending, words):
    with pytest.raises(Error, match=words):
        open_source(web.url + ending)
    assert not web.asked


@pytest.mark.parametrize(("tag", "other"), [("strong", -VALUES), ("none", VALUES[:9])])
def test_an_object_that_is_replaced_is_never_mixed_with_the_old(web, url, tmp_path, tag, other):
    web.tag = tag
    snapshot = open_source(url)
    save_file({"w": other}, tmp_path / "a.safetensors")
    for look in (snapshot.entry("w").array.values, snapshot.check_unchanged):
        with pytest.raises(SourceChanged, match="was replaced on its server"):
            look()
    (tmp_path / "a.safetensors").unlink()
    with pytest.raises(SourceChanged, match="was deleted"):
        snapshot.entry("w").array.values()


def test_a_redirect_is_followed_once_and_again_when_it_has_expired(web, url, tmp_path):
    with serving(tmp_path) as store:
        web.hook = lambda asked: Answer(
            302, {"Location": f"{store.url}{asked.path}?n={len(web.asked)}"}
        )
        array = open_source(url).entry("w").array
        assert array.value_at((50_000,)) == 50_000
        assert len(web.asked) == 1
        store.hook = lambda asked: Answer(403) if asked.query == "n=1" else None
        assert np.array_equal(array.values(), VALUES)


@pytest.mark.parametrize("home", ["url", "netrc"])
def test_a_login_goes_to_its_server_and_follows_no_redirect(web, url, tmp_path, monkeypatch, home):
    if home == "url":
        url = url.replace("://", "://ann:open%2Fsesame@")
    else:
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login ann password open/sesame")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with serving(tmp_path) as store:
        web.hook = lambda asked: Answer(307, {"Location": store.url + asked.path})
        assert np.array_equal(read(url), VALUES)
    assert web.asked[0].authorization == f"Basic {base64.b64encode(b'ann:open/sesame').decode()}"
    assert [asked.authorization for asked in store.asked] == [None, None]


@pytest.mark.parametrize("status", [302, 403, 404, 500])
def test_no_secret_reaches_a_log_or_a_traceback(web, url, caplog, status):
    caplog.set_level(logging.DEBUG)
    web.hook = lambda asked: Answer(status, {"Location": "/b?signature=SECRET3"}, b"SECRET2")
    source = url.replace("://", "://ann:SECRET1@") + "?token=SECRET2"
    with pytest.raises(Error) as raised:
        open_source(source)
    assert url in str(raised.value) and url in caplog.text
    assert "SECRET" not in caplog.text + "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("source", "public", "prefix"),
    [
        ("https://ann:pw@host:8080/a.pt?sig=x#y::ema", "https://host:8080/a.pt::ema", "ema"),
        ("https://token@host/a@b.pt", "https://host/a@b.pt", ""),
        ("https://host:8080/a@b.pt", "https://host:8080/a@b.pt", ""),
        ("https://ann:p@s::s@host/a.pt", "https://host/a.pt", ""),
        ("s3://KEY:se/c?ret@bucket/a.pt::a::b", "s3://bucket/a.pt::a::b", "a::b"),
        ("http://[::1]:80/a.pt::model", "http://[::1]:80/a.pt::model", "model"),
        ("hf://gpt2@main/a.pt", "hf://gpt2@main/a.pt", ""),
        ("hf://gpt2::h@0", "hf://gpt2::h@0", "h@0"),
        ("hf://owner/model@refs/pr/1::h", "hf://owner/model@refs/pr/1::h", "h"),
    ],
)
def test_a_url_is_shown_without_its_secrets(source, public, prefix):
    assert (str(Source.of(source)), Source.of(source).prefix) == (public, prefix)
