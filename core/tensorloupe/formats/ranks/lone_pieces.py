"""Telling that what was opened is one piece of a model, such as one rank's file.

A rank in a name is no proof: replicas are whole, and LoRA has ranks too. So each sign is either
in the file, or is the naming of a writer that splits models.
"""

import re
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import NamedTuple, TypeAlias

from tensorloupe.formats.common.contents import Contents, count_in
from tensorloupe.storage.base import SourceFile
from tensorloupe.system.errors import Disconnected, Error
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Trait
from tensorloupe.tensor.text import counted

Beside: TypeAlias = Callable[[str], SourceFile | None]

_MEGATRON_SIZES = ("tensor", "pipeline", "expert")
_SHARD = re.compile(r".+[-_.][0-9]{5}-of-0+([2-9]|[1-9][0-9]{1,4})\..+")
# Each group is a number that counts the pieces, and the value is the first of those numbers.
_NUMBERED = {
    r"consolidated\.([0-9]{2})\.(?:pth|pt|safetensors)": 0,  # Meta
    r"mp_rank_([0-9]{2})_model_states\.pt": 0,  # DeepSpeed
    r"(?:\w+_)?zero_pp_rank_([0-9]+)_mp_rank_([0-9]{2})_\w+\.pt": 0,
    r"model-rank-([0-9]+)-part-([0-9]+)\.safetensors": 0,  # vLLM
    r"shard-([0-9]{5})-model-[0-9]{5}-of-[0-9]{5}\.safetensors": 1,  # torch, not consolidated
}
_ALWAYS_PIECES = re.compile(
    r"\w+_world_size_(?!1_)[0-9]+_rank_[0-9]+\.pt"  # verl
    r"|model[0-9]+-mp(?!1\.)[0-9]+\.safetensors"  # DeepSeek
    r"|layer_[0-9]+(-model_[0-9]+-|_expert_[0-9]+_mp_rank_[0-9]+_)model_states\.pt"  # DeepSpeed
    r"|__[0-9]+_[0-9]+\.distcp"
)


class _Opened(NamedTuple):
    contents: Contents
    path: PureWindowsPath
    """Of this kind, since it splits at either slash."""
    beside: Beside | None


def mark_piece(contents: Contents, beside: Beside | None) -> None:
    files = {entry.file for entry in contents.entries.values()}
    if len(files) != 1 or Trait.JOINED in contents.traits:
        return
    opened = _Opened(contents, PureWindowsPath(files.pop()), beside)
    name = opened.path.name
    if sign := next(filter(None, (sign_of(opened) for sign_of in _SIGNS)), None):
        message = (
            f"{name} is one rank's piece of a checkpoint: {sign}. "
            "Open its folder for the whole model."
        )
        contents.findings.append(Finding("piece", "warning", (), message))
    elif (shard := _SHARD.fullmatch(name)) and not contents.damage:
        contents.inform("piece", f"{name} is one of {shard[1]} shards. Its folder opens them all.")


def _distributed_tensors(opened: _Opened) -> str:
    count = sum(entry.is_share for entry in opened.contents.entries.values())
    return f"other ranks hold the rest of {counted(count, 'tensor')}" if count else ""


def _megatron(opened: _Opened) -> str:
    folder = re.fullmatch(r"mp_rank((_[0-9]+)+)", opened.path.parent.name)
    if not (folder or re.fullmatch(r"model(_optim)?_rng\.pt", opened.path.name)):
        return ""  # A merged copy may have kept the arguments.
    for way in _MEGATRON_SIZES:
        if (size := count_in(opened.contents, f"args.{way}_model_parallel_size")) > 1:
            return f"its {way}_model_parallel_size is {size:,}"
    return f"it lies in {folder[0]}" if folder and folder[1].strip("_0") else ""


def _deepspeed(opened: _Opened) -> str:
    contents = opened.contents
    for key in ("mp_world_size", "optimizer_state_dict.partition_count"):
        if (size := count_in(opened.contents, key)) > 1:
            return f"its {key.rpartition('.')[2]} is {size:,}"
    empty = (n.removeprefix("module.") for n, e in contents.entries.items() if not e.array.size)
    is_hollow = any(f"param_shapes.0.{name}" in contents.metadata for name in empty)
    return "under ZeRO 3 its weights are empty, and lie in the optimizer's files" * is_hollow


def _meta(opened: _Opened) -> str:
    """Llama's whole query matrix is square, and each rank has an equal share of its rows."""
    query = opened.contents.entries.get("layers.0.attention.wq.weight")
    if query and len(query.array.shape) == 2 and re.match(r"consolidated\.[0-9]", opened.path.name):
        rows, columns = query.array.shape
        if 0 < rows < columns and not columns % rows:
            return f"its query matrices have {rows:,} of their {columns:,} rows"
    return ""


def _naming(opened: _Opened) -> str:
    name = opened.path.name
    if _ALWAYS_PIECES.fullmatch(name):
        return "it is named as one of several"
    for pattern, first in _NUMBERED.items():
        if found := re.fullmatch(pattern, name):
            if any(int(number) > first for number in found.groups()):
                return "it is named as one of several"
            for at in range(1, len(found.groups()) + 1):
                second = f"{name[: found.end(at) - 1]}{first + 1}{name[found.end(at) :]}"
                if _lies_beside(opened, second):
                    return f"{second} lies beside it"
    return ""


def _lies_beside(opened: _Opened, name: str) -> bool:
    try:
        if opened.beside and (file := opened.beside(name)):
            file.close()
            return True
    except Disconnected:
        raise
    except Error:
        pass
    return False


_SIGNS = (_distributed_tensors, _megatron, _deepspeed, _meta, _naming)
