"""What a reader gathers from a file, on its way to a snapshot."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from tensorloupe.formats.common import limits
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.calls import Trace
from tensorloupe.tensor.findings import Finding, FindingKind
from tensorloupe.tensor.snapshot import Entry, Plain, Trait


@dataclass(slots=True)
class Contents:
    source: str
    """The name of the file, for entries and messages."""
    format: str
    traits: Trait = Trait.NONE
    entries: dict[str, Entry] = field(default_factory=dict)
    metadata: dict[str, Plain] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    renamed: dict[str, list[str]] = field(default_factory=dict)
    """For a name that several tensors have, the names under which the later ones are listed."""
    taken: list[str] = field(default_factory=list)
    """Of a folder: the files that were chosen, by relative path."""
    others: list[str] = field(default_factory=list)
    """Of a folder: the versions that were passed over, each by a relative path that opens it."""
    home: str = ""
    """Of a folder: the one in it that holds the tokenizer, if not itself."""
    trace: Trace | None = None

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

    def add_entries(self, entries: Mapping[str, Entry]) -> None:
        if self.entries.keys().isdisjoint(entries.keys()):
            self.entries.update(entries)
            limits.check(self.source, len(self.entries), limits.TENSORS, "tensors")
        else:
            for name, entry in entries.items():
                self.add_entry(name, entry)

    def describe(self, name: str, value: Plain) -> None:
        """Add an item of metadata, unless there is too much of it already."""
        if len(self.metadata) < limits.METADATA_ITEMS:
            self.metadata[name] = value
        else:
            self.metadata["…"] = f"Only the first {limits.METADATA_ITEMS:,} items are shown."

    def inform(self, kind: FindingKind, message: str) -> None:
        self.findings.append(Finding(kind, "info", (), message))

    def refuse_if_all_is_lost(self) -> None:
        if self.damage and not self.entries:
            raise Error(self.damage[0])

    def sum_up_damage(self) -> None:
        """Leave one sentence, for a format whose every tensor may have its own."""
        if more := len(set(self.damage[1:]) - set(self.damage[:1])):
            self.damage[0] = f"{self.damage[0][:-1]} (and {more:,} more like it)."
        del self.damage[1:]

    def all_findings(self) -> tuple[Finding, ...]:
        if not self.renamed:
            return tuple(self.findings)
        names = tuple(name for others in self.renamed.values() for name in others)
        message = (
            f"Several tensors are named {next(iter(self.renamed))!r}; "
            "a name that repeats is listed with #2, #3 and so on."
        )
        return (*self.findings, Finding("duplicate_name", "info", names, message))


class Visits:
    """Keeps a walk over containers finite, when they form cycles or are shared many times over.

    Every container is entered at least once, so no tensor is lost.
    """

    def __init__(self, contents: Contents) -> None:
        self.seen: set[Hashable] = set()
        self._contents = contents
        self._path: set[Hashable] = set()
        self._allowance = limits.REPEATED_ITEMS

    def enter(self, key: Hashable, size: int) -> bool:
        """Whether to list the `size` items of a container. If so, `leave` it afterwards."""
        if key in self._path:
            return False
        if key in self.seen:
            if self._allowance < 0:
                return False
            self._allowance -= size
            if self._allowance < 0:
                self._contents.inform(
                    "repeats",
                    f"{self._contents.source} reaches the same data by very many paths; "
                    "all of it is listed, but not under every path.",
                )
                return False
        limits.check(self._contents.source, len(self._path), limits.NESTING, "levels of nesting")
        self.seen.add(key)
        self._path.add(key)
        return True

    def leave(self, key: Hashable) -> None:
        self._path.remove(key)


@contextmanager
def surviving(damage: list[str]) -> Iterator[None]:
    """One part that is broken adds a sentence, and hides no other."""
    try:
        yield
    except limits.FATAL:
        raise
    except Error as error:
        damage.append(str(error))


def joined(prefix: str, key: str, separator: str = ".") -> str:
    name = f"{prefix}{separator}{key}" if prefix else key
    return name if len(name) <= limits.NAME_LENGTH else f"{name[: limits.NAME_LENGTH]}…"


def count_in(contents: Contents, key: str, default: int = 0) -> int:
    """The largest, where there is one for each group of parameters."""
    value = contents.metadata.get(key)
    values = value if isinstance(value, list) else [value]
    return max((each for each in values if type(each) is int and each > 0), default=default)
