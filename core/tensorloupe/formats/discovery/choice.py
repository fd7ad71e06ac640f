"""Which of a folder's files are the model.

Names only choose among the files. What a chosen file is, its content decides.
"""

import re
from contextlib import suppress
from math import inf

from tensorloupe.formats import shards
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.diagnosis import why_unknown
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery.candidates import (
    Candidate,
    find_candidates,
    suffix_rank,
    usual_rank,
)
from tensorloupe.formats.discovery.tags import has_precision, step_of, untagged
from tensorloupe.formats.ranks.layouts import read_ranks
from tensorloupe.formats.readers import (
    folder_reader_for,
    is_known,
    is_plain_index,
    read_file,
    read_whole_folder,
)
from tensorloupe.system.errors import Ambiguous, Error
from tensorloupe.tensor.text import listed


def read_folder(folder: Folder) -> Contents | None:
    """The model in a folder, or None if it holds no weights."""
    if reader := folder_reader_for(folder):
        return read_whole_folder(reader, folder)
    if joined := read_ranks(folder):
        return joined
    candidates = find_candidates(folder)
    if not candidates:
        return None
    chosen = _choose(folder, candidates)
    if chosen.parsed and is_plain_index(index := folder.open(chosen.file)):
        contents = shards.read(index, folder, chosen.parsed)
    elif chosen.opens_whole:
        parts = () if chosen.indexed else chosen.shards
        first = next((part for part in parts if is_known(folder, part)), chosen.file)
        contents = read_file(folder.open(first), folder)
    else:
        contents = shards.read_shards(folder.name, folder, dict.fromkeys(chosen.shards, ()))
    rest = [candidate for candidate in candidates if candidate is not chosen]
    for fault in filter(None, (candidate.fault for candidate in rest)):
        contents.inform("unreadable", f"{fault} The folder was read without it.")
    model, step = untagged(chosen.stem), step_of(chosen.stem)
    later = {c for c in rest if untagged(c.stem) == model and step_of(c.stem) > step}
    if broken := [c.file for c in rest if c in later and not _is_readable(folder, c)]:
        contents.inform(
            "unreadable", f"{folder.name} holds a later step that cannot be read: {listed(broken)}."
        )
    preferred = [c for c in rest if _rank(c) <= _rank(chosen) and not c.fault and c not in later]
    if unread := [c for c in preferred if not _is_readable(folder, c)]:
        others = listed([candidate.file for candidate in unread[1:]])
        cause = _why_unreadable(folder, unread[0].parts[0])
        also = f" Nor can {others} be read." if others else ""
        contents.inform("unreadable", f"{cause}{also} {chosen.file} was opened instead.")
    contents.taken, contents.others = [chosen.file], _sources_among(folder, rest)
    return contents


def sources_in(folder: Folder) -> list[str]:
    """The files that each open one of the folder's checkpoints."""
    return _sources_among(folder, find_candidates(folder))


def _sources_among(folder: Folder, candidates: list[Candidate]) -> list[str]:
    folder.expect(c.parts[0] for c in candidates)
    return [c.file for c in candidates if c.opens_whole and not c.fault and _is_readable(folder, c)]


def _choose(folder: Folder, candidates: list[Candidate]) -> Candidate:
    """The best form of the model, or an `Error` if the candidates may be different models."""
    usual = [(rank, c) for c in candidates if (rank := usual_rank(c.plain_name)) is not None]
    if usual:
        best = min(rank for rank, _ in usual)
        forms = [candidate for rank, candidate in usual if rank == best]
    else:
        forms = [c for c in candidates if _is_readable(folder, c)] or candidates[:1]
        # llama.cpp keeps a model's vision projector and importance matrix beside it.
        forms = [c for c in forms if not re.search("(?i)mmproj|^imatrix", c.file)] or forms
        if len({untagged(candidate.stem) for candidate in forms}) > 1:
            files = [candidate.file for candidate in forms]
            raise Ambiguous(
                f"{folder.name} holds {len(forms):,} separate checkpoints; "
                f"choose one of them: {listed(files)}.",
                files,
            )
        latest = max(step_of(candidate.stem) for candidate in forms)
        forms = [candidate for candidate in forms if step_of(candidate.stem) == latest]
    folder.expect(file for form in forms for file in form.parts)
    return min(
        forms,
        key=lambda candidate: (
            not _is_readable(folder, candidate),
            bool(usual) and "." in candidate.stem,  # A variant, such as model.fp16.safetensors.
            has_precision(candidate.stem),
            suffix_rank(candidate.plain_name),
            candidate.indexed and not candidate.shards,
            -_size(folder, candidate) if len(forms) > 1 else 0,  # The least quantized.
        ),
    )


def _size(folder: Folder, candidate: Candidate) -> int:
    total = 0
    for file in candidate.parts:
        with suppress(Error), folder.peek(file) as storage:
            total += storage.size
    return total


def _is_readable(folder: Folder, candidate: Candidate) -> bool:
    return any(is_known(folder, file) for file in candidate.parts)


def _why_unreadable(folder: Folder, file: str) -> str:
    try:
        with folder.peek(file) as storage:
            return why_unknown(storage)
    except Error as error:
        return str(error)


def _rank(candidate: Candidate) -> tuple[float, int]:
    usual = usual_rank(candidate.plain_name)
    return inf if usual is None else usual, suffix_rank(candidate.plain_name)
