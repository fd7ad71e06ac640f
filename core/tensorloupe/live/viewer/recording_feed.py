"""The history of a recording, in which each start of the job is a session."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tensorloupe.engine.job import Job
from tensorloupe.live.recording.reader import Place, read_piece
from tensorloupe.live.rows.batch import Batch
from tensorloupe.live.viewer.accumulator import Accumulator
from tensorloupe.live.viewer.feed import SeriesFeed
from tensorloupe.tensor.findings import Facts, Finding, facts_of, renumbered, stated

_MOST_FAULTS = 3


class RecordingFeed(SeriesFeed):
    def __init__(self, name: str, path: Path, filters: Sequence[str] = ()) -> None:
        super().__init__(name, filters)
        self._path, self._filters = path, filters
        self._place = Place()
        self._shifts: dict[int, int] = {}

    def _catch_up(self, job: Job) -> Iterator[bool]:
        if self._place.stretch and not self._path.exists():
            self.ended = f"{self._path} has been deleted."
            return
        more, self.ended = True, ""
        while more:
            piece = read_piece(self._path, self._place)
            if piece.is_replaced:
                self._series, self._shifts = Accumulator(self.history.name, self._filters), {}
            for session, batch in piece.batches:
                if session not in self._shifts and len(batch.rows):
                    self._shifts[session] = self._begin(int(batch.rows["step"].min()))
                self._series.add(_shifted(batch, self._shifts.get(session, 0)))
            is_news = piece.is_damaged and self._note_damage()
            self._place, more = piece.place, piece.more
            job.done, job.total = piece.place.stretch, piece.last_stretch
            yield bool(piece.batches) or piece.is_replaced or is_news

    def _note_damage(self) -> bool:
        message = (
            f"{self._path} is damaged or cut off. What is shown is whole, but some is missing."
        )
        finding = Finding("unreadable", "warning", (), message)
        self._series.note(finding)
        return finding not in self.history.findings

    def _begin(self, first: int) -> int:
        """What to add to the steps of a session that begins at `first`."""
        if (last := self._series.last_step) is None:
            return 0
        if first <= 1:
            shift = last + 1 - first
            message = f"The job started again, and its step {first} is shown as step {last + 1:,}."
            self._series.note(Finding("restart", "info", (), message, last + 1))
            return shift
        facts = Facts(("The job was resumed at step ", first))
        if first < last:
            lost = " What it had recorded from there to step ", last, " is no longer shown."
            facts = replace(facts, detail=facts.detail + lost)
        if faults := self._series.go_back(first) if first <= last else []:
            clause = f"the job went back to step {first:,} after a fault at step {faults[0].step:,}"
            facts = _quoting(facts, faults[:_MOST_FAULTS])
            self._series.note(stated("restart", "warning", (), facts, first), clause)
        else:
            self._series.note(stated("restart", "info", (), facts, first))
        return 0


def _quoting(facts: Facts, faults: Sequence[Finding]) -> Facts:
    """They leave the history, so their evidence can be reached only from here."""
    quoted = [facts_of(fault) for fault in faults]
    words = (part for each in quoted for part in (" ", *each.words))
    evidence = next((each.evidence for each in quoted if each.evidence), None)
    return replace(facts, detail=(*facts.detail, " It held:", *words), evidence=evidence)


def _shifted(batch: Batch, shift: int) -> Batch:
    if not shift:
        return batch
    batch.rows["step"] += shift
    return replace(batch, alerts=tuple(renumbered(alert, shift) for alert in batch.alerts))
