"""Files of DTensors or ShardedTensors, as FSDP leaves them under verl, accelerate or torch.save."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import accumulate
from math import prod

from tensorloupe.formats.common.configs import add_configs
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.pytorch.optimizers import names_in_order
from tensorloupe.formats.ranks.assembly import Assembly, by_name, whole_piece
from tensorloupe.formats.ranks.layouts import TORCH
from tensorloupe.formats.readers import read_file
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.views import reshape
from tensorloupe.tensor.pieces import Piece
from tensorloupe.tensor.snapshot import Entry

_OPTIMIZER = re.compile(r"(?i)(?<![a-z])opt(im(izer)?)?(?![a-z])")
_OWN_STATE = re.compile(r"(?i)extra_state|rng|random|sampler|dataloader|scheduler")
_NUMBERED_STATE = re.compile(r"(.*?)state\.([0-9]{1,9})\.(\w+)")
_CONFIGS = "huggingface"


def _sets(folder: Folder) -> tuple[list[dict[int, str]], list[dict[int, str]]]:
    """The files by rank, of models and of optimizers."""
    sets: dict[str, dict[int, str]] = defaultdict(dict)
    found = filter(None, map(TORCH.fullmatch, folder.files()))
    for each in sorted(found, key=lambda each: int(each[2])):
        if not _OWN_STATE.search(each[0]):
            sets[f"{each[1]}#{each[3]}"][int(each[2])] = each[0]
    models = [files for form, files in sets.items() if not _OPTIMIZER.search(form)]
    return models, [files for files in sets.values() if files not in models]


def _stated_ranks(files: Mapping[int, str]) -> int:
    stated = re.search(r"world_size_([0-9]{1,6})", files[min(files)])
    return int(stated[1]) if stated else 0


def is_joinable(folder: Folder) -> bool:
    """A rank in a name is no proof: LoRA has ranks too."""
    models, _ = _sets(folder)
    return len(models) == 1 and bool(_stated_ranks(models[0]) or _holds_shares(folder, models[0]))


def read(folder: Folder) -> Contents | None:
    if not is_joinable(folder):
        return None
    (files,), optimizers = _sets(folder)
    assembly = Assembly(folder, "FSDP")
    parts = assembly.read(files)
    told = (
        entry.share.ranks for p in parts.values() for entry in p.entries.values() if entry.share
    )
    ranks = max(_stated_ranks(files), max(files) + 1, *told)
    assembly.expect(ranks, files)
    contents, first = assembly.contents, next(iter(parts.values()))
    contents.metadata |= first.metadata
    _add(assembly, _gathered(parts))
    if len(optimizers) == 1:
        _add_optimizer(assembly, optimizers[0], ranks)
    if folder.has(_CONFIGS):
        add_configs(contents, folder.below(_CONFIGS))
        contents.home = _CONFIGS
    return assembly.finish(ranks)


def _holds_shares(folder: Folder, files: Mapping[int, str]) -> bool:
    for file in files.values():
        try:
            with folder.peek(file) as storage:
                return any(entry.share for entry in read_file(storage, folder).entries.values())
        except Error:
            continue
    return False


def _gathered(parts: Mapping[int, Contents]) -> dict[str, list[tuple[str, Entry]]]:
    found = defaultdict(list)
    for name, held in by_name(parts).items():
        for rank, entry in held.items():
            is_numbered = entry.share and entry.share.is_numbered
            found[name.rpartition(".")[0] if is_numbered else name].append((f"rank {rank}", entry))
    return found


def _add(assembly: Assembly, tensors: Mapping[str, list[tuple[str, Entry]]]) -> None:
    renamed = _with_parameter_names(assembly, tensors)
    for name, held in tensors.items():
        shapes = {entry.share.whole if entry.share else entry.array.shape for _, entry in held}
        if len(shapes) > 1 or any(entry.share and entry.share.start is None for _, entry in held):
            assembly.add_apart(name, {rank: entry.array for rank, entry in held})
        else:
            assembly.add(renamed.get(name, name), shapes.pop(), [_piece(*each) for each in held])


def _piece(rank: str, entry: Entry) -> Piece:
    piece = whole_piece(rank, entry.array)
    if entry.share is None or entry.share.start is None:
        return piece
    if not entry.array.size:  # It may have any number of axes.
        nothing = (0,) * len(entry.share.whole)
        return Piece(rank, entry.share.start, nothing, reshape(entry.array, nothing))
    return piece._replace(start=entry.share.start)


def _with_parameter_names(
    assembly: Assembly, tensors: Mapping[str, list[tuple[str, Entry]]]
) -> dict[str, str]:
    """An optimizer numbers its parameters, in the order of the model."""
    shapes = {
        name: entry.share.whole if entry.share else entry.array.shape
        for name, held in tensors.items()
        for entry in [held[0][1]]
    }
    states = {name: found for name in tensors if (found := _NUMBERED_STATE.fullmatch(name))}
    if not states:
        return {}
    model = {
        name: entry.pieces[0].array or entry.array
        for name, entry in assembly.contents.entries.items()
        if entry.pieces
    }
    whole = {name: entry.array.shape for name, entry in assembly.contents.entries.items()}
    for name, held in tensors.items():
        if name not in states:
            model[name], whole[name] = held[0][1].array, shapes[name]
    numbered = {int(found[2]): shapes[name] for name, found in states.items() if shapes[name]}
    prefix = next(iter(states.values()))[1]
    groups = [
        value
        for key, value in assembly.contents.metadata.items()
        if re.fullmatch(rf"{re.escape(prefix)}param_groups\.[0-9]+\.params", key)
        and isinstance(value, list)
    ]
    firsts = sorted(each[0] for each in groups if each and type(each[0]) is int)
    names = names_in_order(numbered, firsts, [(n, array, whole[n]) for n, array in model.items()])
    return {
        name: f"{found[1]}state.{names[int(found[2])]}.{found[3]}"
        for name, found in states.items()
        if int(found[2]) in names
    }


def _add_optimizer(assembly: Assembly, files: Mapping[int, str], ranks: int) -> None:
    assembly.expect(ranks, files, of=" among the optimizer's files")
    parts = assembly.read(files)
    for key, value in next(iter(parts.values())).metadata.items() if parts else ():
        assembly.contents.describe(f"optimizer.{key}", value)
    tensors = {f"optimizer.{name}": held for name, held in _gathered(parts).items()}
    if any(entry.share for held in tensors.values() for _, entry in held) or ranks == 1:
        _add(assembly, tensors)
        return
    # FSDP 1 gives its optimizer flat pieces, and no word of where they lie.
    for name, held in tensors.items():
        if all(len(entry.array.shape) == 1 for _, entry in held) and len(parts) == ranks:
            lengths = [prod(entry.array.shape) for _, entry in held]
            starts = accumulate(lengths, initial=0)
            pieces = [
                whole_piece(rank, entry.array)._replace(start=(at,))
                for (rank, entry), at in zip(held, starts, strict=False)
            ]
            assembly.add(name, (sum(lengths),), pieces, "the ranks' flat pieces, end to end")
        else:
            _add(assembly, {name: held})
