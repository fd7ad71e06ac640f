"""What a scan keeps in the cache of results."""

from typing import Any, TypeAlias

from tensorloupe.engine.cache.origins import Origin, Origins
from tensorloupe.engine.cache.recall import Kind
from tensorloupe.formats.zipped.checksums import is_verifying
from tensorloupe.measure.packing import pack_summary, unpack_summary
from tensorloupe.measure.statistics.rows import OddRows
from tensorloupe.measure.statistics.summary import Summary
from tensorloupe.measure.statistics.table import Row
from tensorloupe.measure.statistics.zero_lines import ZeroLines
from tensorloupe.tensor.snapshot import Snapshot, Trait

Figures: TypeAlias = Row | tuple[Summary, tuple[ZeroLines, ...], OddRows | None]
"""A mere row, where there is no more to say."""

VERIFIED = "verified"


def _pack(figures: Figures) -> object:
    return figures if isinstance(figures, bytes) else (pack_summary(figures[0]), *figures[1:])


def _unpack(data: Any) -> Figures:
    if isinstance(data, bytes):
        return Row(data)
    odd = data[2] and OddRows._make((*map(tuple, data[2][:3]), tuple(map(tuple, data[2][3]))))
    return unpack_summary(data[0]), tuple(map(ZeroLines._make, data[1])), odd


FIGURES = Kind[Figures]("scan", _pack, _unpack)
DIGEST = Kind[str]("digest", str, str)


def proof_of_checksums(snapshot: Snapshot) -> Origin | None:
    """What must be `VERIFIED` before cached figures may stand in for a scan that verifies.

    Scans of parts may never complete a checksum that several tensors share.
    """
    if not is_verifying() or Trait.ZIPPED not in snapshot.traits:
        return None
    return Origins(snapshot).of_all(snapshot.entries)
