"""What a reader gathers from a file, on its way to a snapshot."""

from dataclasses import dataclass, field

from tensorloupe.formats import limits
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.lazy import LazyArray
from tensorloupe.tensor.snapshot import Entry, Plain


@dataclass(slots=True)
class Contents:
    source: str
    """The name of the file, for entries and messages."""
    format: str
    entries: dict[str, Entry] = field(default_factory=dict)
    metadata: dict[str, Plain] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    renamed: dict[str, list[str]] = field(default_factory=dict)
    """For a name that several tensors have, the names under which the later ones are listed."""

    def add(self, name: str, array: LazyArray, note: str = "") -> None:
        self.add_entry(name, Entry(array, self.source, note))

    def add_entry(self, name: str, entry: Entry) -> None:
        """List a tensor. If its name is taken, it becomes `name#2`, and so on."""
        if name in self.entries:
            others = self.renamed.setdefault(name, [])
            number = len(others) + 2
            while f"{name}#{number}" in self.entries:
                number += 1
            name = f"{name}#{number}"
            others.append(name)
        self.entries[name] = entry
        limits.check(self.source, len(self.entries), limits.TENSORS, "tensors")

    def inform(self, kind: str, message: str) -> None:
        self.findings.append(Finding(kind, "info", (), message))

    def all_findings(self) -> tuple[Finding, ...]:
        if not self.renamed:
            return tuple(self.findings)
        names = tuple(name for others in self.renamed.values() for name in others)
        message = (
            f"Several tensors are named {next(iter(self.renamed))!r}; "
            "a name that repeats is listed with #2, #3 and so on."
        )
        return (*self.findings, Finding("duplicate_name", "info", names, message))
