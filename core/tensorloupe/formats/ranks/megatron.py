"""Megatron's `mp_rank_…` folders, of tensor ranks, pipeline stages and expert ranks."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from tensorloupe.formats.common.contents import Contents, count_in
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.ranks.assembly import Assembly
from tensorloupe.formats.ranks.cuts import COLUMNS, COPIED, NORMS, ROWS, Cut, add_cut, cut_for
from tensorloupe.formats.ranks.layouts import MEGATRON
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.names import natural_key

_FILES = ("model_optim_rng.pt", "model_rng.pt")
_MODEL = re.compile(r"model([0-9]{0,3})\.(.+)")
_LAYER = re.compile(r"((?:^|\.)(?:decoder|encoder|transformer)\.layers\.)([0-9]{1,6})(?=\.)")
_EXPERT = re.compile(r"(\.local_experts\.|\.experts\.linear_fc[12]\.(?:weight|bias))([0-9]{1,6})")
_MOMENT = re.compile(r"optimizer\.(?:optimizer\.)?state\.[0-9]+\.(\w+)")
_EMBEDDING = re.compile(r"embedding\.word_embeddings\.weight$")
_LEAF = r"\.(weight|bias)[0-9]*$"
_FIRST = rf"(linear_fc1|dense_h_to_4h){_LEAF}"
_CUTS = {
    NORMS: COPIED,
    r"(position|tokentype)_embeddings\.|router\.|gate_weight$|inv_freq$": COPIED,
    rf"(word_embeddings|output_layer|word_embeddings_for_head){_LEAF}": ROWS,
    rf"linear_(qkv|q|kv|q_proj|q_up_proj|kv_up_proj){_LEAF}": ROWS,
    rf"(query_key_value|query|key_value){_LEAF}": ROWS,
    r"(linear_proj|linear_fc2|attention\.dense|dense_4h_to_h)\.weight[0-9]*$": COLUMNS,
    r"(linear_proj|linear_fc2|attention\.dense|dense_4h_to_h)\.bias[0-9]*$": COPIED,
    r"eh_proj\.weight$": ROWS,
}


class _Rank(NamedTuple):
    tensor: int
    stage: int
    expert: int


def read(folder: Folder) -> Contents | None:
    files = {
        found: f"{found[0]}/{name}"
        for found in filter(None, map(MEGATRON.fullmatch, folder.folders()))
        for name in reversed(_FILES)
        if folder.has(f"{found[0]}/{name}")
    }
    if not files:
        return None
    assembly = Assembly(folder, "Megatron")
    named = assembly.read(files)
    first = next(iter(named.values()))
    stated = [
        count_in(first, f"args.{way}_model_parallel_size")
        for way in ("tensor", "pipeline", "expert")
    ]
    present = {found: _rank_of(found, stated) for found in files}
    sizes = _Rank(
        *(max(size, 1 + max(r[n] for r in present.values())) for n, size in enumerate(stated))
    )
    if sizes == (1, 1, 1):
        return first
    # Experts may be cut among fewer ranks than the rest, and then not every pair has a file.
    for_experts = count_in(first, "args.expert_tensor_parallel_size", sizes.tensor)
    _expect(assembly, sizes, set(present.values()), is_grid=for_experts == sizes.tensor)
    parts = {present[found]: part for found, part in named.items()}
    own = (k for k in first.metadata if not k.startswith(("model.", "model0.", "rng_state")))
    assembly.contents.metadata |= {key: first.metadata[key] for key in own}
    gated = any(
        first.metadata.get(f"args.{key}") is True
        for key in ("swiglu", "quick_geglu", "gated_linear_unit")
    )
    table = {**_CUTS, _FIRST: Cut(0, sections=2 if gated else 1)}
    for (name, slot), held in _gathered(parts, sizes).items():
        ranks = for_experts if _EXPERT.search(name) else sizes.tensor
        cut = cut_for(name, table) or _latent_cut(name, held[0][2], first)
        own_name = f"optimizer.state.{name}.{slot}" if slot else name
        add_cut(assembly, own_name, held, cut if ranks in (1, sizes.tensor) else None, ranks)
    unnamed = (n.startswith("optimizer.") and not e.state_of for n, e in first.entries.items())
    if any(unnamed) or folder.has(f"{next(iter(files))[0]}/distrib_optim.pt"):
        message = (
            "Some of the optimizer's state was left out, since the files do not say which weight "
            "it belongs to. A rank's own file shows it."
        )
        assembly.contents.inform("left_out", message)
    return assembly.finish(len(files))


def _rank_of(found: re.Match[str], stated: list[int]) -> _Rank:
    """A folder's name leaves out what there is only one of."""
    tensor, second, third = (int(number or 0) for number in found.groups())
    if found[3] is None and stated[1] <= 1 < stated[2]:
        return _Rank(tensor, 0, second)
    return _Rank(tensor, second, third)


def _label(rank: _Rank, sizes: _Rank) -> str:
    ways = zip(("tensor rank", "pipeline rank", "expert rank"), rank, sizes, strict=True)
    return ", ".join(f"{way} {number}" for way, number, size in ways if size > 1) or "rank 0"


def _expect(assembly: Assembly, sizes: _Rank, present: set[_Rank], *, is_grid: bool) -> None:
    for stage in range(min(sizes.stage, 1024)):
        own = [rank for rank in present if rank.stage == stage]
        of = f" in pipeline rank {stage}" * (sizes.stage > 1)
        if not own:
            continue
        experts = {rank.expert for rank in own}
        assembly.expect(sizes.expert, experts, "expert rank", of)
        for expert in experts if is_grid else [None]:
            tensors = (rank.tensor for rank in own if expert in (None, rank.expert))
            within = f" in expert rank {expert}" * (is_grid and sizes.expert > 1)
            assembly.expect(sizes.tensor, tensors, "tensor rank", of + within)
    assembly.expect(sizes.stage, (rank.stage for rank in present), "pipeline rank")


def _latent_cut(name: str, array: LazyArray, first: Contents) -> Cut | None:
    """Latent attention's first projections are cut by some builds, and copied by others."""
    rotary = count_in(first, "args.qk_pos_emb_head_dim")
    for kind, more in (("q", 0), ("kv", rotary)):
        rows = count_in(first, f"args.{kind}_lora_rank")
        if rows and name.endswith(f"linear_{kind}_down_proj.weight"):
            return COPIED if array.shape[:1] == (rows + more,) else ROWS
    return None


def _gathered(
    parts: Mapping[_Rank, Contents], sizes: _Rank
) -> dict[tuple[str, str], list[tuple[int, str, LazyArray]]]:
    """By the whole model's name for a weight, and the optimizer's slot if it is of its state."""
    first = next(iter(parts.values()))
    starts = _first_layers(parts, sizes)
    local_experts = count_in(first, "args.num_experts") // sizes.expert
    embedding = next((n for p in parts.values() for n in p.entries if _EMBEDDING.search(n)), "")
    is_tied = first.metadata.get("args.untie_embeddings_and_output_weights") is False
    found = defaultdict(list)
    for rank, part in sorted(
        parts.items(), key=lambda it: (it[0].stage, it[0].expert, it[0].tensor)
    ):
        for stored, entry in part.entries.items():
            slot = moment[1] if (moment := _MOMENT.fullmatch(stored)) else ""
            owner = (entry.state_of and f"model.{entry.state_of}") if slot else stored
            if not (model := _MODEL.fullmatch(owner)) or "_extra_state" in owner:
                continue
            start, name = starts[int(model[1] or 0), rank.stage], model[2]
            name = _shifted(_LAYER, name, start)
            name = _shifted(_EXPERT, name, rank.expert * local_experts)
            is_head = name == "output_layer.weight" or name.startswith("word_embeddings_for_head")
            if is_head and embedding and (is_tied or "for_head" in name):
                name = embedding.partition(".")[2]  # The last stage has a copy.
            found[name, slot].append((rank.tensor, _label(rank, sizes), entry.array))
    return dict(sorted(found.items(), key=lambda it: (bool(it[0][1]), _place(it[0][0]))))


def _shifted(pattern: re.Pattern[str], name: str, by: int) -> str:
    if name.startswith("mtp."):
        by *= pattern is not _LAYER
    return pattern.sub(lambda found: f"{found[1]}{int(found[2]) + by}", name, 1)


def _place(name: str) -> tuple[int, str]:
    layer = _LAYER.search(name)
    if not layer:
        return -1 if "embedding" in name else 2**31, ""
    expert = _EXPERT.search(name)
    return int(layer[2]), natural_key(expert[2]) if expert else ""


def _first_layers(parts: Mapping[_Rank, Contents], sizes: _Rank) -> dict[tuple[int, int], int]:
    """Each stage counts its layers from 0. With several chunks, the stages take turns."""
    counts: dict[tuple[int, int], int] = {}
    for rank, part in parts.items():
        for model in filter(None, map(_MODEL.fullmatch, part.entries)):
            layer = None if model[2].startswith("mtp.") else _LAYER.search(model[2])
            key = int(model[1] or 0), rank.stage
            counts[key] = max(counts.get(key, 0), int(layer[2]) + 1 if layer else 0)
    starts: dict[tuple[int, int], int] = defaultdict(int)
    usual, total = max(counts.values(), default=0), 0
    chunks = 1 + max((chunk for chunk, _ in counts), default=0)
    for key in product(range(chunks), range(min(sizes.stage, 1024))):
        starts[key] = total
        total += counts.get(key, usual)
    return starts
