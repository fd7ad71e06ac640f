from tensorloupe.engine import tasks
from tests.caching import aged, compared, scanned


def test_the_window_takes_what_the_commands_measured(user, cache, save, weights, monkeypatch):
    a, b = (
        save(weights),
        aged(save({k: v + v * v / 99 for k, v in weights.items()}, "b.safetensors")),
    )
    scanned(a), compared(a, b)
    measured, cut = [], tasks.Chunks
    monkeypatch.setattr(tasks, "Chunks", lambda *given: measured.append(1) or cut(*given))
    for sources in ((a,), (a, b)):
        user.open(*sources)
        results = user.workspace.page.session.sheet.results
        assert len(results) == len(weights) and all(results)
    assert not measured
