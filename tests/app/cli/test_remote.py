import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.servers import COMMIT


@pytest.fixture
def steps(web, tmp_path):
    """URLs with a login and a signature."""
    for step in (1, 2):
        values = np.arange(90_000, dtype=np.float32) * step
        save_file({"w": values, "v": -values}, tmp_path / f"step_{step}.safetensors")
    server = web.url.replace("://", "://ann:SECRET1@")
    return [f"{server}/step_{step}.safetensors?sig=SECRET2" for step in (1, 2)]


def test_no_command_shows_or_stores_a_secret(cli, web, steps, tmp_path, cache):
    a, b = steps
    report, exported = tmp_path / "report.html", tmp_path / "out.safetensors"
    told = ""
    for status, *command in (
        (0, "ls", a),
        (0, "stats", a),
        (0, "check", a),
        (0, "show", a, "w"),
        (1, "diff", a, b, "--html", report),
        (0, "history", a, b),
        (0, "export", a, exported, "--force"),
        (2, "show", a, "absent"),
        (2, "ls", f"{a}::absent"),
        (2, "ls", a, b),
        (2, "history", a),
    ):
        for flags in ((), ("--json",)):
            outcome = cli(*command, *flags)
            assert outcome.status == status, outcome
            told += outcome.out + outcome.err
    assert f"{web.url}/step_1.safetensors" in told
    assert "SECRET" not in told
    stored = [report, exported, *(p for p in cache.folder.rglob("*") if p.is_file())]
    assert len(stored) > 2
    assert not any(b"SECRET" in path.read_bytes() for path in stored)


def test_a_url_in_place_of_a_local_file_is_refused_before_any_request(cli, web, steps):
    a, b = steps
    for command in (
        ("export", a),
        ("diff", a, b, "--html"),
        ("diff", a, b, "--rules"),
        (a, "--screenshot"),
    ):
        outcome = cli(*command, b)
        assert outcome.status == 2 and "step_2.safetensors is a URL" in outcome.err
        assert "SECRET" not in outcome.err
    assert not web.asked


def test_statistics_seen_before_fetch_no_weights(cli, web, steps, cache):
    first = cli("stats", steps[0], "--json").document
    web.forget()
    assert cli("stats", steps[0], "--json").document == first
    assert web.moved < 20_000


def test_the_hub_is_found_through_its_variable(spawn, web, tmp_path):
    (home := tmp_path / "ann" / "tiny" / COMMIT).mkdir(parents=True)
    save_file({"w": np.zeros((1000, 1000), np.float32)}, home / "model.safetensors")
    out, err = spawn("ls", "hf://ann/tiny").communicate()
    assert ("1,000 × 1,000" in out.decode(), err) == (True, b"")
    assert web.moved < 20_000


def test_a_local_source_imports_nothing_remote(spawn, steps, tmp_path):
    process = spawn("ls", tmp_path / "step_1.safetensors", python=("-X", "importtime"))
    imports = process.communicate()[1].decode()
    assert "formats.local" in imports
    assert not any(
        name in imports
        for name in ("formats.remote", "storage.remote", "httpx", "fsspec", "huggingface")
    )


@pytest.mark.parametrize("protocol", ["hf", "http", "s3"])
def test_the_missing_extra_comes_with_its_command(cli, web, monkeypatch, protocol):
    for library in ("httpx2", "fsspec", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, library, None)
    for module in ("hub", "web", "buckets"):
        monkeypatch.delitem(sys.modules, f"tensorloupe.storage.remote.{module}", raising=False)
    outcome = cli("ls", web.url.replace("http", protocol) + "/a.pt")
    assert outcome.status == 2
    assert 'pip install "fsspec>=' in outcome.err
