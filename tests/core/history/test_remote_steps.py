from types import SimpleNamespace

import numpy as np
import pytest

from tensorloupe.storage.remote import pieces, spill


@pytest.fixture
def measured(web, tmp_path, write_step, history_of, monkeypatch):
    """Of steps that are larger than the memory for fetched pieces: the share of bytes fetched."""
    monkeypatch.setattr(pieces, "KEPT_BYTES", 400_000)
    random = np.random.default_rng(0)
    paths = [
        write_step(step, {f"w{n}": random.standard_normal(20_000) for n in range(12)})
        for step in range(4)
    ]

    def measure(cache):
        monkeypatch.setattr(spill, "user_cache_path", lambda *_, **__: cache)
        remote = history_of(*(f"{web.url}/{path.name}" for path in paths))
        for key, values in history_of(*paths).figures.items():
            np.testing.assert_array_equal(remote.figures[key], values)
        return web.moved / sum(path.stat().st_size for path in paths)

    return measure


def test_each_step_is_fetched_once_and_nothing_stays_on_disk(measured, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    assert measured(cache) < 1.05
    assert not list(cache.iterdir())


def test_without_a_place_on_disk_steps_are_fetched_again(measured, tmp_path):
    assert measured(tmp_path / "nowhere") > 1.5


def test_the_shards_of_a_step_share_the_room_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(spill.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    for _ in range(2):
        shards = [spill.Spill(100) for _ in range(12)]
        for shard in shards:
            shard.put(0, bytes(100))
        assert sum(shard.get(0, 100) is not None for shard in shards) == 2
        for shard in shards:
            shard.close()


def test_a_range_is_given_back_only_if_all_of_it_was_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "user_cache_path", lambda *_, **__: tmp_path)
    data, kept = bytes(range(100)), spill.Spill(100)
    for start, stop in ((40, 50), (10, 20), (70, 80), (20, 30), (45, 75)):
        kept.put(start, data[start:stop])
    asked = (10, 30), (41, 80), (29, 41), (5, 12), (79, 81)
    assert [kept.get(*each) for each in asked] == [data[10:30], data[41:80], None, None, None]
    kept.close()
    assert kept.get(10, 30) is None
