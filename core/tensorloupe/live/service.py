"""What a started Inspector runs: the server with its entry in the registry, and the recorder."""

from contextlib import ExitStack
from pathlib import Path

from tensorloupe.live.inspector.shelf import Shelf
from tensorloupe.live.inspector.store import Store
from tensorloupe.live.process.exhibit import Exhibit
from tensorloupe.live.process.gate import Gate
from tensorloupe.live.process.ranks import own_rank
from tensorloupe.live.process.trouble import Trouble
from tensorloupe.live.wire import registry
from tensorloupe.live.wire.answers import Answers
from tensorloupe.live.wire.server import Server


def serve(
    name: str,
    store: Store,
    gate: Gate,
    shelf: Shelf,
    exhibit: Exhibit | None,
    trouble: Trouble,
    closing: ExitStack,
) -> str | None:
    """The name that viewers find it by, or None if none can."""
    answers = Answers(store, gate, shelf, exhibit, trouble)
    consequence = "No viewer can attach (TENSORLOUPE_LIVE_DIR names the folder for its token)"
    with trouble.guard(consequence), ExitStack() as started:
        server = Server(answers, trouble)
        started.callback(gate.release)
        started.callback(server.close)
        process = registry.enter(name, own_rank(), server.port, server.token)
        started.callback(registry.withdraw, process)
        answers.name, answers.rank = process.name, process.rank
        closing.enter_context(started.pop_all())
        return process.name
    return None


def record(
    path: Path, store: Store, exhibit: Exhibit | None, trouble: Trouble, closing: ExitStack
) -> None:
    with trouble.guard("Nothing is recorded"):
        from tensorloupe.live.recording.writer import Recorder  # Some builds lack sqlite3.

        recorder = Recorder(store, path, trouble, own_rank())
        closing.callback(recorder.close)
        if exhibit:
            exhibit.keep_evidence = recorder.keep
