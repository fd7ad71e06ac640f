"""DeepSpeed's ZeRO. The float32 weights and their moments lie in flat buffers, cut among the ranks.

Stages 1 and 2 cut each group's buffer into one run for each rank. Stage 3 cuts each parameter.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, count_in
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.ranks.assembly import Assembly, part_of, whole_piece
from tensorloupe.formats.ranks.layouts import DEEPSPEED
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.joined import Joined
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.dtypes import as_dtype
from tensorloupe.tensor.pieces import Piece
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry

_OPTIMIZER = re.compile(r"(?:\w+_)?zero_pp_rank_([0-9]{1,6})_?mp_rank_00_optim_states\.pt")
_OTHER_PIECES = re.compile(
    r"layer_[0-9]+[-_].*model_states\.pt|mp_rank_(?!00).*|.*_mp_rank_(?!00).*"
)
_STATE = "optimizer_state_dict."
_WEIGHTS = re.compile(rf"{_STATE}(?:single_partition_of_fp32_groups|fp32_flat_groups)\.([0-9]+)")
_MOMENT = re.compile(
    rf"{_STATE}(?:base_optimizer_state|optimizer_state_dict)\.(?:state\.)?([0-9]+)\.(\w+)"
)
_NOT_SHOWN = ("param_shapes.", "frozen_param_", "buffer_names", "shared_params.", "module.")


class _Parameter(NamedTuple):
    group: int
    name: str
    shape: Shape


_Buffers = dict[int, dict[int, LazyArray]]
"""By rank and group."""
_Cutter = Callable[[_Buffers], Iterator[tuple[_Parameter, list[Piece]]]]


def is_joinable(folder: Folder) -> bool:
    """Not with tensor, pipeline or expert ranks: only the trainer knows how they were cut."""
    return not any(map(_OTHER_PIECES.fullmatch, folder.files()))


def read(folder: Folder) -> Contents | None:
    if not is_joinable(folder):
        return None
    states = {int(m[1] or 0): m[0] for m in map(DEEPSPEED.fullmatch, folder.files()) if m}
    files = {int(m[1]): m[0] for m in map(_OPTIMIZER.fullmatch, folder.files()) if m}
    assembly = Assembly(folder, "DeepSpeed")
    (model,) = assembly.read({0: states[min(states)]}).values()
    if count_in(model, "mp_world_size") > 1:
        return None
    contents = assembly.contents
    contents.metadata |= {k: v for k, v in model.metadata.items() if not k.startswith(_NOT_SHOWN)}
    is_third = "zero_pp" in states[min(states)]
    parameters = list(_listed(model, r"param_shapes\.([0-9]+)\.(.+)"))
    parts = assembly.read(dict(sorted(files.items()))) if files else {}
    counts = (count_in(part, f"{_STATE}partition_count") for part in parts.values())
    ranks = max(counts, default=0) or count_in(model, "dp_world_size", 1)
    if files or is_third:
        assembly.expect(ranks, files, of=" among the optimizer's files, which hold the weights")
    if not parts and is_third:
        raise Error(contents.damage[0])
    if is_third:
        parts = _of_this_model(assembly, parts, parameters, ranks)
    cutter = _by_parameter(parameters, ranks) if is_third else _by_group(parameters, parts)
    joined = dict(_entries(assembly, cutter, _buffers(parts, _WEIGHTS)[""])) if parts else {}
    if is_third:
        joined |= _frozen(assembly, model, states, ranks)
    for name, entry in model.entries.items():
        if (own := name.removeprefix("module.")) != name:
            source = str(model.metadata.get(f"shared_params.{own}", own))
            plain = Entry(
                entry.array, contents.source, pieces=(whole_piece("rank 0", entry.array),)
            )
            contents.add_entry(own, joined.get(source, plain))
        elif not name.startswith(_NOT_SHOWN):
            contents.add_entry(name, entry)
    for name in (name for name in joined if name not in contents.entries):
        contents.add_entry(name, joined[name])
    for slot, buffers in _buffers(parts, _MOMENT).items():
        for name, entry in _entries(assembly, cutter, buffers):
            contents.add_entry(f"optimizer.state.{name}.{slot}", entry)
    return assembly.finish(ranks)


def _of_this_model(
    assembly: Assembly, parts: Mapping[int, Contents], parameters: Sequence[_Parameter], ranks: int
) -> dict[int, Contents]:
    """Any buffer that is long enough could be cut, so its length is all that tells."""
    wanted = sum(-(-prod(each.shape) // ranks) for each in parameters)
    sizes = {
        r: sum(a.size for a in own.values()) for r, own in _buffers(parts, _WEIGHTS)[""].items()
    }
    foreign = [rank for rank, size in sizes.items() if size > wanted and wanted in sizes.values()]
    assembly.contents.damage += (
        f"{parts[rank].source} is of another model: it holds {sizes[rank]:,} weights, "
        f"where each rank has {wanted:,}."
        for rank in foreign
    )
    return {rank: part for rank, part in parts.items() if rank not in foreign}


def _listed(model: Contents, pattern: str) -> Iterator[_Parameter]:
    for key, lengths in model.metadata.items():
        if found := re.fullmatch(pattern, key):
            shape = limits.checked_shape(model.source, found[2], lengths)
            yield _Parameter(int(found[1] or 0), found[2], shape)


def _buffers(parts: Mapping[int, Contents], pattern: re.Pattern[str]) -> dict[str, _Buffers]:
    """For each slot of the optimizer's state, if the pattern names one."""
    slots: dict[str, _Buffers] = defaultdict(lambda: defaultdict(dict))
    for rank, part in parts.items():
        for name, entry in part.entries.items():
            found = pattern.fullmatch(name)
            if found and len(entry.array.shape) == 1 and found[pattern.groups] != "step":
                slots[found[2] if pattern.groups > 1 else ""][rank][int(found[1])] = entry.array
    return slots


def _entries(assembly: Assembly, cutter: _Cutter, buffers: _Buffers) -> Iterator[tuple[str, Entry]]:
    for (_, name, shape), pieces in cutter(buffers):
        if pieces:
            yield name, assembly.entry(name, shape, pieces)
        elif prod(shape):
            assembly.lacks(name)
            lost = Unreadable(as_dtype("float32"), shape, assembly.gap(name))
            yield name, Entry(lost, assembly.contents.source)


def _piece(rank: int, buffer: LazyArray, at: int, start: int, length: int) -> list[Piece]:
    """The run at `at` in a rank's buffer, as the values from `start` on."""
    if length <= 0 or at + length > buffer.size:
        return []
    return [Piece(f"rank {rank}", (start,), (length,), part_of(buffer, 0, at, length))]


def _by_parameter(parameters: Sequence[_Parameter], ranks: int) -> _Cutter:
    def cut(buffers: _Buffers) -> Iterator[tuple[_Parameter, list[Piece]]]:
        flat = {r: Joined([own[g] for g in sorted(own)], 0) for r, own in buffers.items()}
        groups = {r: [own[g] for g in sorted(own)] for r, own in buffers.items()}
        at = 0
        for parameter in parameters:
            size = prod(parameter.shape)
            each, pieces = -(-size // ranks), []
            for rank, own in groups.items():
                buffer, offset = _holder(own, at, each) or (flat[rank], at)
                pieces += _piece(rank, buffer, offset, rank * each, min(each, size - rank * each))
            at += each
            yield parameter, pieces

    return cut


def _holder(buffers: Sequence[LazyArray], at: int, length: int) -> tuple[LazyArray, int] | None:
    for buffer in buffers:
        if at + length <= buffer.size:
            return (buffer, at) if at >= 0 else None
        at -= buffer.size
    return None


def _by_group(parameters: Sequence[_Parameter], parts: Mapping[int, Contents]) -> _Cutter:
    weights = _buffers(parts, _WEIGHTS)[""]

    def cut(buffers: _Buffers) -> Iterator[tuple[_Parameter, list[Piece]]]:
        reach: dict[int, int] = defaultdict(int)
        for parameter in parameters:
            group, name, shape = parameter
            # The last ranks leave their padding out, so the longest buffer tells the share.
            share = max((own[group].size for own in weights.values() if group in own), default=0)
            at = _aligned_start(parts, group, name, share) or reach[group]
            reach[group] = end = at + prod(shape)
            pieces = []
            for rank in range(at // share, -(-end // share)) if share else ():
                if (buffer := buffers.get(rank, {}).get(group)) is not None:
                    first, last = max(at, rank * share), min(end, (rank + 1) * share)
                    pieces += _piece(rank, buffer, first - rank * share, first - at, last - first)
            yield parameter, pieces

    return cut


def _aligned_start(parts: Mapping[int, Contents], group: int, name: str, share: int) -> int:
    """Newer versions may pad each parameter. Then the first rank that has it says where it is."""
    for rank, part in parts.items():
        if f"{_STATE}param_alignment_paddings.{group}" not in part.metadata:
            break
        start = part.metadata.get(f"{_STATE}param_slice_mappings.{group}.{name}.start")
        if type(start) is int and start >= 0 and (start or not rank or rank - 1 in parts):
            return rank * share + start
        if start is not None:
            break
    return 0


def _frozen(
    assembly: Assembly, model: Contents, states: Mapping[int, str], ranks: int
) -> dict[str, Entry]:
    """Stage 3 keeps its pieces of weights that are not trained in the model's files."""
    if not (parameters := list(_listed(model, r"frozen_param_shapes()\.(.+)"))):
        return {}
    assembly.expect(ranks, states, of=" among the model's files")
    parts = {min(states): model} | assembly.read({r: states[r] for r in sorted(states)[1:]})

    def cut(_: _Buffers) -> Iterator[tuple[_Parameter, list[Piece]]]:
        for parameter in parameters:
            size = prod(parameter.shape)
            each, pieces = -(-size // ranks), []
            for rank, part in parts.items():
                entry = part.entries.get(f"frozen_param_fragments.{parameter.name}")
                if entry and len(entry.array.shape) == 1:
                    pieces += _piece(
                        rank, entry.array, 0, rank * each, min(each, size - rank * each)
                    )
            yield parameter, pieces

    return dict(_entries(assembly, cut, {}))
