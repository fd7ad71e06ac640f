"""One model in several files, and the JSON index that names them."""

from collections.abc import Mapping, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple, Self

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.documents import flattened, read_json
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.readers import is_index, read_file
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import natural_key
from tensorloupe.tensor.text import counted, listed


class Index(NamedTuple):
    document: dict[str, Any]
    findings: list[Finding]
    identity: str | None
    """Of the file, as it was read."""

    @classmethod
    def of(cls, storage: Storage) -> Self:
        findings: list[Finding] = []
        return cls(read_json(storage, findings), findings, getattr(storage, "identity", None))


def read(storage: Storage, folder: Folder, parsed: Index | None = None) -> Contents:
    if parsed is None or parsed.identity != getattr(storage, "identity", None):
        parsed = Index.of(storage)
    index, findings, _ = parsed
    about = flattened(index.get("metadata") or {}, "index")
    total = about.get("index.total_size")
    shards = shards_of(storage.name, index, folder)
    contents = read_shards(storage.name, folder, shards, total if type(total) is int else 0)
    contents.metadata.update(about)
    contents.findings += findings
    return contents


def shards_of(source: str, index: Mapping[str, object], folder: Folder) -> dict[str, list[str]]:
    """The files that an index names, in order, each with the names of its tensors."""
    homes: Any = index.get("weight_map")
    files = files_of(source, index, folder)
    shards: dict[str, list[str]] = {file: [] for file in files.values()}
    for name, home in homes.items():
        shards[files[home]].append(name)
    return shards


def files_of(source: str, index: Mapping[str, object], folder: Folder) -> dict[str, str]:
    """In order, and each by what the index calls it."""
    homes = index.get("weight_map")
    if not isinstance(homes, dict) or {*map(type, homes.values())} - {str}:
        raise Error(f"{source} is damaged: its weight_map does not map tensors to files.")
    if not homes:
        raise Error(f"{source} is an index that names no tensors.")
    limits.check(source, len(homes), limits.TENSORS, "tensors")
    files = {home: folder.find(home) for home in dict.fromkeys(homes.values())}
    return dict(sorted(files.items(), key=lambda each: natural_key(each[1])))


def read_shards(
    source: str, folder: Folder, shards: Mapping[str, Sequence[str]], total_bytes: int = 0
) -> Contents:
    """Join the files, each given with the tensors that it is known to hold, if any are.

    A shard that cannot be read is damage, so long as another one can. `total_bytes` is what all
    the tensors take, if that is known.
    """
    contents = Contents(source, "")
    folder.expect(shards)
    missing = [file for file in shards if not folder.has(file)]
    absent = set(missing)
    parts, broken = {}, []
    for file in (file for file in shards if file not in absent):
        try:
            parts[file] = _read_shard(folder, file)
        except Error as error:
            broken.append((str(error), len(shards[file])))
    for cause, lost in broken:
        without = f" That leaves out {counted(lost, 'tensor')}." if lost and parts else ""
        contents.damage.append(cause + without)
    if missing:
        arrays = (entry.array for part in parts.values() for entry in part.entries.values())
        # What a broken shard holds is unknown, and so then is the share of the missing ones.
        size = 0 if contents.damage else total_bytes - sum(a.backing.nbytes for a in arrays)
        lost = sum(len(shards[file]) for file in missing)
        contents.damage.insert(
            0,
            f"{source} is missing {len(missing):,} of its {counted(len(shards), 'shard')}"
            f"{_holding(lost, size)}: {listed(missing, 3)}.",
        )
    if not parts:
        raise Error(contents.damage[0])

    homes: dict[str, str] = {}
    strays = []
    for file, part in parts.items():
        entries = dict(part.entries)
        # The copy that the index means keeps the name.
        if unlisted := entries.keys() - shards[file]:
            homes = homes or {name: home for home, names in shards.items() for name in names}
            for name in [name for name in entries if name in unlisted]:
                if (home := homes.get(name, "")) in parts and name in parts[home].entries:
                    strays.append((name, entries.pop(name)))
        contents.add_entries(entries)
        contents.metadata = part.metadata | contents.metadata
        contents.findings += (f for f in part.all_findings() if f not in contents.findings)
        contents.damage += part.damage
        contents.traits |= part.traits
    for name, entry in strays:
        contents.add_entry(name, entry)
    for file, part in parts.items():
        others = filterfalse(part.entries.__contains__, shards[file])
        lacking = [
            name for name in others if name not in contents.entries and name not in part.metadata
        ]
        if lacking and not part.damage:
            contents.damage.append(
                f"{part.source} lacks {counted(len(lacking), 'tensor')} "
                f"that the index places there: {listed(lacking, 3)}."
            )
    if len(shards) == 1:
        contents.trace = next(iter(parts.values())).trace
    formats = " and ".join(dict.fromkeys(part.format for part in parts.values()))
    contents.format = f"{formats}, {len(shards):,} shards" if len(shards) > 1 else formats
    return contents


def _holding(count: int, size: int) -> str:
    and_bytes = f" and {counted(size, 'byte')} by the index's total" if size > 0 else ""
    return f", with {counted(count, 'tensor')}{and_bytes}" if count else ""


def _read_shard(folder: Folder, file: str) -> Contents:
    storage = folder.open(file)
    if is_index(storage):
        raise Error(f"{storage.name} is named as a shard, but is itself an index.")
    return read_file(storage, folder)
