"""Opening a command's sources and applying `--filter` to them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import filterfalse

from tensorloupe.api.sources import opened
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.names import glob_matcher
from tensorloupe.tensor.snapshot import Snapshot, travelling
from tensorloupe_app.cli import streams


@contextmanager
def selected(
    sources: Sequence[str], filters: Sequence[str], *, decoded: bool = False
) -> Iterator[list[Snapshot]]:
    with ExitStack() as stack:
        snapshots = [stack.enter_context(opened(source)) for source in sources]
        if decoded:
            from tensorloupe.anatomy.decoding import weights_only

            snapshots = list(map(weights_only, snapshots))
        check_filters(filters, snapshots)
        snapshots = [snapshot.matching(filters) for snapshot in snapshots]
        with read_through(snapshots):
            yield snapshots


def read_through(snapshots: Sequence[Snapshot]) -> AbstractContextManager[None]:
    """A command goes over its tensors once, so little of what it fetches is worth keeping."""
    if not (remote := [each for each in snapshots if each.remote]):
        return nullcontext()
    from tensorloupe.storage.remote.pieces import passing_over

    return passing_over(sum(e.array.nbytes for each in remote for e in each.entries.values()))


def check_filters(
    filters: Sequence[str], snapshots: Sequence[Snapshot], also: Sequence[Snapshot] = ()
) -> None:
    """`also` are other views of the same sources, whose names count too."""

    def is_matched(pattern: str) -> bool:
        matches = glob_matcher([pattern])
        return any(matches(name) for snapshot in (*snapshots, *also) for name in snapshot.entries)

    source = " or ".join(snapshot.name for snapshot in snapshots)
    refuse_unmatched(filters, is_matched, source, [s for each in snapshots for s in each.damage])


def refuse_unmatched(
    filters: Sequence[str], is_matched: Callable[[str], bool], source: str, damage: Sequence[str]
) -> None:
    """A filter that matches nothing is an error, or a gate with a typo would always pass."""
    for pattern in filterfalse(is_matched, filters):
        wider = f"*{pattern.strip('*')}*"
        hint = [f"Did you mean {wider!r}?"] if is_matched(wider) else []
        raise Error(" ".join([f"No tensor of {source} matches {pattern!r}.", *hint, *damage]))


def announce_travel(snapshots: Sequence[Snapshot]) -> None:
    """Sources on one host are measured there. With any other, their values must come here."""
    for each in travelling(*snapshots):
        if each.host:
            size = text.byte_size(sum(entry.array.nbytes for entry in each.entries.values()))
            streams.complain(f"About {size} must travel from {each.host}, as not all lies there.")
