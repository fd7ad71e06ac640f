"""From whatever a user names as a run to its history."""

from collections.abc import Sequence

from tensorloupe.api.sources import open_source
from tensorloupe.history.feed import Feed
from tensorloupe.history.run import Run
from tensorloupe.live.recording.schema import SUFFIX, version_of
from tensorloupe.live.viewer.recording_feed import RecordingFeed
from tensorloupe.live.wire.names import is_live
from tensorloupe.system.errors import Error
from tensorloupe.system.paths import path_of


def feed_of(sources: Sequence[str], filters: Sequence[str] = ()) -> Feed:
    """A run's folder, checkpoints, a recording or `live:NAME`."""
    if (source := next(filter(is_series, sources), None)) is None:
        return Run(sources, open_source, filters)
    if len(sources) > 1:
        raise Error(f"{source} is a whole run; give it alone.")
    if is_live(source):
        from tensorloupe.live.viewer.process_feed import ProcessFeed

        return ProcessFeed(source, filters)
    return RecordingFeed(source, path_of(source), filters)


def is_series(source: str) -> bool:
    return is_live(source) or is_recording(source)


def is_recording(source: str) -> bool:
    """By its first bytes. Only a file that has none to read goes by its name."""
    path = path_of(source)
    try:
        if path.is_dir() or path.stat().st_size:
            return version_of(path) is not None
    except (OSError, ValueError):
        pass
    return path.suffix == SUFFIX
