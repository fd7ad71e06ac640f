"""What the rules about a whole comparison have to go by."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tensorloupe.anatomy.names.patterns import pattern_of
from tensorloupe.comparison.pairs.pair import Pair
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.engine.job import Job
from tensorloupe.tensor.findings import Finding, FindingKind

SAME = ("identical", "rounding", "close")


@dataclass(frozen=True)
class Dossier:
    first: Pairing
    """What the names said."""
    pairing: Pairing
    pairs: Sequence[Pair]
    job: Job

    @cached_property
    def patterns(self) -> dict[str, list[Pair]]:
        patterns = defaultdict(list)
        for pair in self.pairs:
            patterns[pattern_of(pair.match.a)].append(pair)
        return patterns

    @cached_property
    def unplanned(self) -> list[Pair]:
        """The pairs whose right layout no recipe gives, so that only their like can tell."""
        planned = {(match.a, match.b) for match in self.first.matches if match.planned}
        return [pair for pair in self.pairs if (pair.match.a, pair.match.b) not in planned]

    @cached_property
    def is_conversion(self) -> bool:
        """Whether most tensors are the same on both sides. If not, B may have been trained."""
        return 2 * sum(pair.status in SAME for pair in self.pairs) > len(self.pairs)


def critical(kind: FindingKind, name: str, message: str) -> Finding:
    return Finding(kind, "critical", (name,), message)
