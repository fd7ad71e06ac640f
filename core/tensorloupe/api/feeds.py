"""From whatever a user names as a run to its history."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from tensorloupe.api.sources import open_source
from tensorloupe.history.feed import Feed
from tensorloupe.history.run import Run
from tensorloupe.history.saves.local import Save
from tensorloupe.history.saves.search import give_steps, opens_as_run
from tensorloupe.live.recording.schema import SUFFIX, version_of
from tensorloupe.live.viewer.recording_feed import RecordingFeed
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error, Unavailable

Content = Literal["snapshot", "checkpoints", "series"]
"""What one source holds: a model, a run's checkpoints, or the series of a process."""


def feed_of(given: Sequence[str | Source], filters: Sequence[str] = ()) -> Feed:
    """A run's folder, checkpoints, a recording or `live:NAME`."""
    sources = [Source.of(each) for each in given]
    series = (source for source in sources if source.is_live or is_recording(source))
    if (source := next(series, None)) is None:
        return Run(sources, open_source, filters)
    if len(sources) > 1:
        raise Error(f"{source} is a whole run; give it alone.")
    if source.is_live:
        from tensorloupe.live.viewer.process_feed import ProcessFeed

        return ProcessFeed(source, filters)
    return RecordingFeed(str(source), Path(source.place), filters)


def content_of(source: Source) -> Content:
    """Of a path or a URL. It lists folders, and opens no checkpoint."""
    if opens_as_run(source):
        return "checkpoints"
    return "series" if is_recording(source) else "snapshot"


def have_steps(sources: Sequence[Source]) -> bool:
    """Whether their names or contents make several sources one run, and not several models."""

    def stored(save: Save) -> dict[str, int]:
        try:
            return save.stored_steps(open_source)
        except Unavailable:
            raise
        except Error:
            return {}

    are_files = all(source.kind in ("path", "url", "merged") for source in sources)
    return are_files and give_steps(sources, cache(stored))


def is_recording(source: Source) -> bool:
    """By its first bytes. Only a file that has none to read goes by its name."""
    if source.prefix or source.kind not in ("path", "url"):
        return False
    path = Path(source.place)
    try:
        if path.is_dir() or path.stat().st_size:
            return version_of(path) is not None
    except (OSError, ValueError):
        pass
    return path.suffix == SUFFIX
