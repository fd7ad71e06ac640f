"""The snapshot: named lazy tensors with their metadata. Everything that can be opened is one."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from tensorloupe.storage.base import SourceFile
from tensorloupe.system.errors import Error, UnknownName
from tensorloupe.system.records import record
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.calls import Trace
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.names import SEPARATORS, glob_matcher, no_such_name, split_name
from tensorloupe.tensor.pieces import Piece, Share
from tensorloupe.tensor.text import listed

Plain: TypeAlias = "bool | int | float | str | list[Plain] | None"
_T = TypeVar("_T")


class Trait(Flag):
    """What code may need to know of a snapshot's format, whose name is only for people."""

    NONE = 0
    GGUF = auto()
    ONNX = auto()
    GRAPH = auto()
    """Its tensors are the constants of an exported graph, and their names may say nothing."""
    PICKLED = auto()
    """As PyTorch's files are, which may hold its quantized tensors."""
    ZIPPED = auto()
    """Its values lie in members that have checksums."""
    JOINED = auto()
    """Its reader has put the pieces of all ranks together."""
    LIVE = auto()
    IN_MEMORY = auto()


class Operation(NamedTuple):
    """A node of a graph."""

    op: str
    """As ONNX calls it, whatever the format."""
    inputs: tuple[str, ...]
    """The names of those that are tensors of the snapshot, and nothing for the others."""
    attributes: Mapping[str, int]
    """Those that are one integer."""


class Step(NamedTuple):
    """One thing that a graph does to stored codes, on the way to a weight."""

    kind: Literal["subtract", "multiply", "add", "look_up", "scatter", "reshape", "unknown"]
    operand: LazyArray | None = None
    """It has the rank of the codes, and each of its values covers an equal block of them. A table
    has one more axis, of its levels. To scatter is to fill the places where it is not 0."""
    name: str = ""
    """Of the operand, if it is listed as a tensor."""
    shape: tuple[int, ...] = ()


@record("array", "file")
class Entry:
    """One tensor of a snapshot."""

    array: LazyArray
    file: str = ""
    """The file that holds it."""
    note: str = ""
    """What its name does not say, in a few words."""
    packed: str = ""
    """The scheme, such as GPTQ, if its values are packed codes and not the weights themselves."""
    labels: tuple[AxisLabels, ...] = ()
    """One for each axis, if it is a labelled block or a gradient of one."""
    feeds: Operation | None = None
    """The first operation of its graph that takes it."""
    is_operand: bool = False
    """Whether a node of its graph takes it, as an input or as an attribute."""
    steps: tuple[Step, ...] = ()
    """If its graph says that it holds codes, how they become the weight."""
    is_share: bool = False
    """Whether it is one rank's share of a larger tensor."""
    is_traced: bool = False
    """Whether it is a value of a trace, and so no weight, whatever it is called."""
    share: Share | None = None
    """Where that lies, if its file says."""
    pieces: tuple[Piece, ...] = ()
    """If it was joined from several ranks' files, what each of them holds."""
    state_of: str = ""
    """If it is of an optimizer's state, its parameter, where that is known."""
    decoded_from: tuple[str, ...] = ()
    """If it is a decoded weight, the stored tensors that it is made of, with its codes first."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    name: str
    """The source as the user gave it."""
    format: str
    """For people. Code goes by `traits`."""
    entries: Mapping[str, Entry]
    """In stored order."""
    metadata: Mapping[str, Plain] = field(default_factory=dict)
    """Flat: nested keys are joined with dots."""
    findings: tuple[Finding, ...] = ()
    """What reading the headers showed."""
    damage: tuple[str, ...] = ()
    """A sentence for each part that is missing or broken. Its tensors are `Unreadable`."""
    files: tuple[SourceFile, ...] = ()
    beside: Callable[[str], SourceFile | None] | None = None
    """Opens a companion such as `tokenizer.json`, if it is there, for the caller to close."""
    alternatives: tuple[str, ...] = ()
    """The other versions of the model in its folder, each as a source that opens it."""
    owns_files: bool = True
    stored_names: Mapping[str, str] = field(default_factory=dict)
    """In a subtree, what each tensor is called in the whole source."""
    traits: Trait = Trait.NONE
    is_whole: bool = True
    """Not if the user has chosen some of its tensors."""
    trace: Trace | None = None
    """If its tensors are the values of a run, the calls that made them."""

    @property
    def remote(self) -> bool:
        """Whether reading its values takes requests over a network."""
        return any(file.remote for file in self.files)

    @property
    def host(self) -> Hashable:
        """The machine that has all its files and measures them, if that is not this one."""
        hosts = {file.host for file in self.files}
        return hosts.pop() if len(hosts) == 1 else None

    def entry(self, name: str) -> Entry:
        if name in self.entries:
            return self.entries[name]
        raise UnknownName(no_such_name(self.name, name, self.entries))

    def subtree(self, prefix: str) -> "Snapshot":
        """The tensors under `prefix`, without it. A tensor's own name takes just that tensor."""
        stem = prefix.rstrip(SEPARATORS)
        starts = tuple(stem + separator for separator in SEPARATORS)

        def strip(named: Mapping[str, _T]) -> dict[str, _T]:
            return {n[len(stem) + 1 :]: item for n, item in named.items() if n.startswith(starts)}

        whole = strip({name: name for name in self.entries})
        if not whole and stem in self.entries:
            whole = {split_name(stem)[-1]: stem}
        entries = {short: self.entries[name] for short, name in whole.items()}
        if not entries:
            tops = list(dict.fromkeys(split_name(n)[0] for n in self.entries))
            raise Error(f"{self.name} has no tensors under {prefix!r}; it has: {listed(tops, 8)}.")
        findings = [
            replace(finding, tensors=tuple(strip(dict.fromkeys(finding.tensors))))
            for finding in self.findings
            if not finding.tensors or any(name.startswith(starts) for name in finding.tensors)
        ]
        name = f"{self.name}::{prefix}"
        stored = {short: self.stored_names.get(long, long) for short, long in whole.items()}
        return replace(
            self,
            name=name,
            entries=entries,
            findings=tuple(findings),
            stored_names=stored,
            is_whole=False,
            trace=None,
        )

    def matching(self, patterns: Sequence[str], also: Container[str] = ()) -> "Snapshot":
        """The tensors whose names match any of the shell globs; all of them, if there is none."""
        if not patterns:
            return self
        is_named = glob_matcher(patterns)

        def matches(name: str) -> bool:
            return bool(is_named(name)) or name in also

        entries = {name: entry for name, entry in self.entries.items() if matches(name)}
        findings = tuple(f for f in self.findings if not f.tensors or any(map(matches, f.tensors)))
        return replace(self, entries=entries, findings=findings, is_whole=False)

    def check_unchanged(self) -> None:
        """Raise `SourceChanged` if one of its files is no longer as it was when opened."""
        for file in self.files:
            file.check_unchanged()

    def span(self, name: str | None = None) -> tuple[int, int] | None:
        """The first and last step that values were read at, if they come from a running process."""
        return None

    def late_findings(self) -> tuple[Finding, ...]:
        """What reading the values showed about the source itself."""
        return ()

    def borrowed(self) -> "Snapshot":
        """The same snapshot, for someone whose `close` must leave it open."""
        return replace(self, owns_files=False)

    def close(self) -> None:
        for file in self.files if self.owns_files else ():
            file.close()


def travelling(*snapshots: Snapshot) -> list[Snapshot]:
    """Those whose values must be fetched, if all are to be measured together."""
    hosts = {each.host for each in snapshots}
    return [] if len(hosts) == 1 and all(hosts) else [each for each in snapshots if each.remote]
