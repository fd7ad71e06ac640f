"""From a local path to a snapshot."""

import os
import posixpath
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tensorloupe.formats.common.configs import add_adapter_config, add_configs
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.diagnosis import text_of
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery import ollama
from tensorloupe.formats.discovery.candidates import has_usual_name
from tensorloupe.formats.discovery.local_folder import LocalFolder
from tensorloupe.formats.discovery.parts import head_of
from tensorloupe.formats.discovery.versions import holds_weights, read_model
from tensorloupe.formats.dumps.signs import is_logits, read_dump
from tensorloupe.formats.ranks.lone_pieces import mark_piece
from tensorloupe.formats.readers import is_index, is_known, read_file
from tensorloupe.formats.shards import read_shards
from tensorloupe.formats.trace.lone_values import as_activations
from tensorloupe.storage.base import Storage
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Ambiguous, Error
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import natural_key
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tensor.text import listed

_FOLDERS_TO_SEARCH = 200


def open_path(path: Path) -> Snapshot:
    """Open a file, an index or a folder, reading headers only. Raises `Error` and nothing else."""
    if "\0" in str(path):
        raise Error(f"{str(path)!r} is not a valid path.")
    if not os.path.lexists(path) and os.path.lexists(f"{path}.index"):
        path = Path(f"{path}.index")  # TensorFlow calls a checkpoint by what its files begin with.
    is_folder = os.path.isdir(path)  # noqa: PTH112  Path.is_dir raises some of the system's errors.
    folder = LocalFolder(_hub_revision(LocalFolder(path)) if is_folder else path.parent)
    try:
        if is_folder:
            contents, home = read_chosen_folder(folder)
        else:
            contents, home = read_chosen_file(folder.open_path(path), path.name, folder), ""
    except BaseException as error:
        folder.close()
        if isinstance(error, MemoryError):
            raise Error(f"{path} cannot be opened: there is not enough memory.") from None
        raise
    # aria2 writes all over a file of the full size, and deletes its own once nothing is missing.
    if unfinished := [f.name for f in folder.opened.values() if os.path.lexists(f"{f.path}.aria2")]:
        message = (
            f"The download of {listed(unfinished, 3)} is unfinished, by the .aria2 file beside it. "
            "What has not arrived reads as zeros."
        )
        contents.findings.append(Finding("unfinished", "warning", (), message))
        contents.damage.append(f"{path} is still being downloaded, so any value may be wrong.")
    files = tuple(folder.opened.values())
    return snapshot_from(
        contents,
        str(path),
        files=files,
        beside=partial(_companion, folder.path / home, (folder.path / home).absolute(), files),
        alternatives=tuple(str(folder.path / other) for other in contents.others),
    )


def open_ollama(name: str) -> Snapshot:
    blobs = ollama.blobs_of(ollama.manifest_of(name))
    files = blobs["model"] or blobs["tensor"]
    if not files:
        raise Error(f"Ollama keeps no weights of {name!r} on this machine: it runs elsewhere.")
    folder = LocalFolder(files[0].parent)
    try:
        contents = read_shards(f"ollama:{name}", folder, dict.fromkeys((f.name for f in files), ()))
    except BaseException:
        folder.close()
        raise
    if blobs["adapter"]:
        message = (
            f"Ollama runs {name} with an adapter, which is not among these weights: "
            f"{blobs['adapter'][0]}."
        )
        contents.findings.append(Finding("piece", "warning", (), message))
    others = tuple(map(str, blobs["projector"]))
    opened = tuple(folder.opened.values())
    return snapshot_from(contents, f"ollama:{name}", files=opened, alternatives=others)


def snapshot_from(contents: Contents, name: str, **place: Any) -> Snapshot:
    """`place` has the fields that say where it lies."""
    mark_piece(contents, place.get("beside"))
    return Snapshot(
        name=name,
        format=contents.format,
        traits=contents.traits,
        entries=contents.entries if contents.trace is None else as_activations(contents.entries),
        metadata=contents.metadata,
        findings=contents.all_findings(),
        damage=tuple(contents.damage),
        trace=contents.trace,
        **place,
    )


def read_chosen_file(storage: Storage, file: str, folder: Folder) -> Contents:
    if is_logits(file, folder):
        from tensorloupe.formats.dumps import logits

        return logits.read(file, folder)
    if (head := head_of(file)) and folder.has(head) and is_known(folder, head):
        storage = folder.open(head)
    contents = read_file(storage, folder)
    if has_usual_name(file) or is_index(storage):
        add_configs(contents, folder)
    add_adapter_config(contents, folder)
    return contents


def read_chosen_folder(folder: Folder) -> tuple[Contents, str]:
    if dump := read_dump(folder):
        return dump, ""
    try:
        if found := read_model(folder):
            return found
    except Ambiguous as several:
        from tensorloupe.formats.dumps.numbered import read_numbered

        if dump := read_numbered(folder, several.choices):
            return dump, ""
        raise
    if inner := models_below(folder):
        told = f"{folder.name} holds no weights itself; choose a folder in it: {listed(inner)}."
        raise Ambiguous(told, inner)
    raise Error(_why_no_weights(folder))


def _companion(
    given: Path, path: Path, weights: tuple[FileStorage, ...], name: str
) -> FileStorage | None:
    """Messages name it by the path that the user gave, which a report may carry to others."""
    folder = LocalFolder(path)
    folder.opened = {file.path: file for file in weights}
    if file := folder.open_companion(name):
        file.name = str(given / file.path.relative_to(path))
    return file


def _hub_revision(folder: LocalFolder) -> Path:
    """For a Hub cache's `models--org--name`, the snapshot to open; else the folder itself."""
    if not (folder.has("snapshots") and (folder.has("refs") or folder.has("blobs"))):
        return folder.path
    snapshots = LocalFolder(folder.path / "snapshots")
    revisions = snapshots.folders()
    with suppress(Error), folder.peek("refs/main") as ref:
        main = text_of(ref.read(0, min(ref.size, 256))).strip()
        if main in revisions:
            return snapshots.path / main
    if len(revisions) > 1:
        choices = [f"snapshots/{name}" for name in revisions]
        raise Ambiguous(
            f"{folder.name} holds {len(revisions):,} revisions and none is main; "
            f"choose one of them: {listed(choices)}.",
            choices,
        )
    return snapshots.path / revisions[0] if revisions else folder.path


def _why_no_weights(folder: Folder) -> str:
    if held := [*folder.files(), *(f"{name}/" for name in folder.folders())]:
        return f"{folder.name} holds no weights, only {listed(held)}."
    return f"{folder.name} holds no weights: there are no files in it."


def models_below(folder: Folder) -> list[str]:
    """The nearest folders with weights, such as Lightning's `version_0/checkpoints`."""
    level, allowance = [""], _FOLDERS_TO_SEARCH
    while level:
        inner: list[str] = []
        for parent in level:
            with suppress(Error):
                names = folder.below(parent).folders()
                inner += (posixpath.join(parent, n) for n in names if not n.startswith("."))
        level = sorted(inner, key=natural_key)[:allowance]
        allowance -= len(level)
        if found := [
            name
            for name in level
            if posixpath.basename(name).startswith("models--") or holds_weights(folder.below(name))
        ]:
            return found
    return []
