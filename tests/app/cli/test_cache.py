import pytest

from tests.caching import aged


def test_it_shows_and_clears_the_cache(cli, cache, model, weights):
    assert cli("cache", "--json").document["results"] == 0
    assert not any(cache.folder.iterdir())
    cli("stats", aged(model))
    assert cli("cache", "--json").document == {
        "schema": 1,
        "path": str(cache.file),
        "enabled": True,
        "results": len(weights),
        "bytes": cache.file.stat().st_size,
        "limit_bytes": 512 * 2**20,
    }
    assert "4 results in " in cli("cache").out
    (neighbour := cache.folder / "notes.txt").touch()
    assert cli("cache", "clear").out.startswith("Cleared ")
    assert list(cache.folder.iterdir()) == [neighbour]
    assert cli("cache", "clear", "--json").document["bytes"] == 0


def test_off_keeps_nothing(cli, model, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorloupe.engine.cache.database.user_cache_path", lambda *_: home)
    home = tmp_path / "home"
    monkeypatch.setenv("TENSORLOUPE_CACHE", "off")
    assert cli("stats", aged(model)).status == 0
    assert "off" in cli("cache").out and not home.exists()
    monkeypatch.delenv("TENSORLOUPE_CACHE")
    cli("stats", model)
    assert any(home.iterdir())


@pytest.mark.parametrize("command", ["stats", "check", "diff", "history"])
def test_a_hit_does_not_import_numba(cli, spawn, cache, save, weights, command):
    paths = [save({k: v + v * v * n for k, v in weights.items()}, f"step_{n}") for n in (1, 2)]
    arguments = command, *paths[: 1 if command in ("stats", "check") else 2], "--json"
    aged(paths[1])
    # Two processes, since the code that this one runs may be older than that on disk.
    (first, loud), (second, quiet) = (
        spawn(*arguments, python=("-X", "importtime")).communicate() for _ in range(2)
    )
    assert first == second and b'"schema"' in first
    assert b" numba" in loud and b" numba" not in quiet


def test_a_user_who_has_no_home_works_without_it(cli, model, monkeypatch):
    pwd = pytest.importorskip("pwd")
    expected = cli("stats", aged(model), "--json").document
    for name in ("HOME", "XDG_CACHE_HOME", "TENSORLOUPE_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert cli("stats", model, "--json").document == expected
    assert cli("diff", model, model).status == 0
    for action in ("show", "clear"):
        done = cli("cache", action)
        assert done.status == 2 and "no home folder. Set TENSORLOUPE_CACHE" in done.err
