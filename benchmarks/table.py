"""The table of results."""

from dataclasses import astuple, dataclass

HEADER = "| Job | Ours | Peer | Ratio | Target | Result |\n|---|--:|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    job: str
    ours: str
    peer: str
    ratio: str
    target: str = ""
    met: bool | None = None
    """None for a figure that has no target."""

    def __str__(self) -> str:
        result = "" if self.met is None else "met" if self.met else "**missed**"
        return f"| {' | '.join(astuple(self)[:-1])} | {result} |"


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.0f} ms"


def faster(job: str, ours: float, peer: str, theirs: float, *, at_least: float) -> Row:
    """Two times in seconds, of which ours should be the shorter by a factor."""
    ratio = theirs / ours
    cells = milliseconds(ours), f"{peer}: {milliseconds(theirs)}", f"{ratio:.1f}× as fast"
    return Row(job, *cells, f"at least {at_least:g}×", ratio >= at_least)


def slower(job: str, ours: float, peer: str, theirs: float, *, at_most: float | None = None) -> Row:
    """Two times in seconds, of which theirs is a floor that ours should stay near."""
    ratio = ours / theirs
    cells = milliseconds(ours), f"{peer}: {milliseconds(theirs)}", f"{ratio:.2f}× the time"
    if at_most is None:
        return Row(job, *cells)
    return Row(job, *cells, f"at most {at_most:g}×", ratio <= at_most)
