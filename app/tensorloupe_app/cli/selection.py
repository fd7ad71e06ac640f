"""Opening a command's sources and applying `--filter` to them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tensorloupe.api.sources import opened
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.names import glob_matcher
from tensorloupe.tensor.snapshot import Snapshot


@contextmanager
def selected(sources: Sequence[str], filters: Sequence[str]) -> Iterator[list[Snapshot]]:
    with ExitStack() as stack:
        snapshots = [stack.enter_context(opened(source)) for source in sources]
        check_filters(filters, snapshots)
        yield [snapshot.matching(filters) for snapshot in snapshots]


def check_filters(filters: Sequence[str], snapshots: Sequence[Snapshot]) -> None:
    """A filter that matches nothing is an error, or a gate with a typo would always pass."""
    for pattern in filters:
        if not _matches_any(pattern, snapshots):
            raise Error(_why_no_match(pattern, snapshots))


def _matches_any(pattern: str, snapshots: Sequence[Snapshot]) -> bool:
    matches = glob_matcher([pattern])
    return any(matches(name) for snapshot in snapshots for name in snapshot.entries)


def _why_no_match(pattern: str, snapshots: Sequence[Snapshot]) -> str:
    names = " or ".join(snapshot.name for snapshot in snapshots)
    sentences = [f"No tensor of {names} matches {pattern!r}."]
    if _matches_any(wider := f"*{pattern.strip('*')}*", snapshots):
        sentences.append(f"Did you mean {wider!r}?")
    return " ".join(sentences + [part for snapshot in snapshots for part in snapshot.damage])
